//! `memlens decode`, against what perf printed for the same values.

use memlens_tests::{Run, memlens};

fn decode(value: &str) -> String {
    let output = memlens().args(["decode", value]).run();
    let text = output.success().stdout.split_once('|').unwrap().1;
    text.trim_end().to_owned()
}

/// Versions of perf differ in their spaces, in naming both encodings, and in printing no region.
fn normalised(text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    text.replace("L3 or L3", "L3").replace("|Region N/A", "")
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn agrees_with_published_perf_output() {
    let path = memlens_tests::recordings::path("data-src-values.tsv");
    let table = std::fs::read_to_string(path).unwrap();
    let rows: Vec<Vec<_>> = table
        .lines()
        .skip(1)
        .map(|it| it.split('\t').collect())
        .collect();
    assert!(rows.len() >= 17);
    for row in rows {
        assert_eq!(
            normalised(&decode(row[1])),
            normalised(row[4]),
            "{}",
            row[0]
        );
    }
}

#[test]
fn words_every_field() {
    for (value, expected) in [
        (
            "1e05080021",
            "OP N/A|LVL N/A|SNP N/A|TLB N/A|LCK N/A|BLK  N/A",
        ),
        ("0X60268100142", "|BLK  Data Addr"),
        // Remote with one hop, and both extended snoops.
        (
            "0x8e400000042",
            "LVL Remote core, same node L2 hit|SNP Fwd or Peer|",
        ),
        ("0x382200000042", "(unknown hops 7)"),
        ("0x4400000000000", "|Region  Unknown region 17"),
        ("0x8000000000000000", "|Unknown bits 0x8000000000000000"),
    ] {
        assert!(
            decode(value).contains(expected),
            "{value}: {}",
            decode(value)
        );
    }
}

#[test]
fn refuses_what_is_not_a_value() {
    let output = memlens().args(["decode", "L1"]).run();
    assert!(output.refusal().contains("hexadecimal"));
}
