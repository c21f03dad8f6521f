//! `memlens report` on saved summaries: merging, time ranges, and files as users save them.

use std::fs;
use std::io::Write;
use std::process::Command;

use memlens_tests::programs::memlens_path;
use memlens_tests::saved::{self, Load, lines, random_loads, summary, time};
use memlens_tests::summary::{counter, key, number, rows, totals};
use memlens_tests::{Output, Run, memlens};
use serde_json::{Value, json};

pub fn report(input: impl AsRef<[u8]>, options: &str) -> Output {
    let mut command = memlens();
    command
        .args(["report", "-", "--format=json"])
        .args(options.split_whitespace());
    command.run_with_input(input.as_ref())
}

fn three_intervals() -> Vec<Value> {
    Vec::from_iter((0..3).map(|it| summary("a", it, &random_loads(it, 10 << it, 3))))
}

#[test]
fn merging_gives_what_one_long_interval_would() {
    let loads = random_loads(1, 6000, 5);
    let piece =
        |(index, loads): (usize, &[Load])| summary(["a", "b"][index % 2], index as u64 / 2, loads);
    let pieces = Vec::from_iter(loads.chunks(1000).enumerate().map(piece));
    let merged = report(lines(&pieces), "").json();
    let whole = summary("a", 0, &loads);
    assert_eq!(rows(&merged).len(), rows(&whole).len());
    for expected in rows(&whole) {
        let row = rows(&merged)
            .iter()
            .find(|it| it["key"] == expected["key"])
            .unwrap();
        for name in ["samples", "events", "squared_periods"] {
            assert_eq!(row[name], expected[name]);
        }
        for (name, value) in expected["weight"].as_object().unwrap() {
            assert_eq!(row["weight"][name], *value, "{name}");
        }
    }
    // Two hosts side by side for 30 s.
    assert_eq!(merged["duration_ns"], 30_000_000_000_u64);
    assert_eq!(merged["samples"]["seen"], 6000);

    let by_host = report(lines(&pieces), "--by host").json();
    assert_eq!(
        totals(&[by_host], "host", "/samples"),
        [("a".into(), 3000), ("b".into(), 3000)].into()
    );
    let p99 = rows(&report(lines(&pieces), "--by event").json())[0]["weight"]["p99"]
        .as_f64()
        .unwrap();
    assert!((p99 / saved::percentile(&loads, 0.99) as f64 - 1.0).abs() < 0.04);
}

#[test]
fn unlike_sources_keep_their_own_rows_however_often_they_are_merged() {
    let mut summaries =
        Vec::from_iter((0..5).map(|it| summary("a", it, &random_loads(it, 1 << it, 1))));
    summaries[1]["sources"][0]["threshold"] = json!(100);
    summaries[2]["sources"][0]["kind"] = json!("amd-ibs");
    summaries[3]["sources"][0]["filter"] = json!("mem_lvl == l3");
    let first = report(lines(&summaries[..4]), "").json();
    let merged = report(lines(&[first, summaries[4].clone()]), "--by event").json();
    let samples = |trait_: &str| {
        let row = rows(&merged)
            .iter()
            .find(|row| key(row, "event").contains(trait_));
        number(row.unwrap(), "/samples")
    };
    assert_eq!(rows(&merged).len(), 4);
    assert_eq!(
        ["PEBS, over 30 cycles only]", "100 cycles", "IBS", "filter"].map(samples),
        [17, 2, 4, 8]
    );
}

#[test]
fn more_intervals_than_fit_in_memory_come_out_whole_and_in_order() {
    let directory = tempfile::tempdir().unwrap();
    let mut all = String::new();
    for (host, intervals) in [("a", 30..90), ("b", 0..50), ("c", 500..510)] {
        let interval = |it| summary(host, it, &random_loads(it, 200, 30));
        let text = lines(&Vec::from_iter(intervals.map(interval)));
        fs::write(directory.path().join(format!("{host}.jsonl")), &text).unwrap();
        all += &text;
    }
    // That holds 1,600 rows, of about 7,000. A pipe is read once, whatever it holds.
    let options = format!(
        "-I 20s --max-rows 800 --since {} --until {}",
        time(3),
        time(505)
    );
    let mut command = memlens();
    command
        .args(["report", "--format=json"])
        .arg(directory.path());
    let in_passes = command.args(options.split(' ')).run().json_lines();
    assert_eq!(counter(&in_passes, "seen"), 200 * (60 + 47 + 5));
    assert_eq!(in_passes, report(all, &options).json_lines());
}

#[test]
fn a_range_of_time_selects_intervals() {
    let input = lines(&three_intervals());
    let seen = |options: String| counter(&[report(&input, &options).json()], "seen");
    assert_eq!(seen(format!("--since {}", time(1))), 20 + 40);
    assert_eq!(seen(format!("--since {} --until {}", time(1), time(2))), 20);
    assert_eq!(seen("--until 2026-03-01T01:00:10+01:00".into()), 10);
    assert!(
        report(&input, &format!("--since {}", time(9)))
            .refusal()
            .contains("range")
    );
    assert!(
        report(&input, "--since 2026-03-01T00:00:00")
            .refusal()
            .contains("zone")
    );
}

#[test]
fn a_key_that_is_not_held_is_refused_with_those_that_are() {
    let output = report(lines(&three_intervals()), "--by symbol");
    assert!(
        output.refusal().contains("event, data_src, cgroup"),
        "{output}"
    );
}

#[test]
fn summaries_with_different_keys_merge_by_those_that_they_share() {
    let intervals = three_intervals();
    let by_level = report(lines(&intervals[..1]), "--by level").json();
    let merged = report(
        lines(&[intervals[1].clone(), by_level, intervals[2].clone()]),
        "",
    )
    .json();
    assert_eq!(
        merged["rows"],
        report(lines(&intervals), "--by level").json()["rows"]
    );
}

#[test]
fn edited_files_read_the_same() {
    let intervals = three_intervals();
    let clean = lines(&intervals);
    let pretty: String = intervals.iter().map(|it| format!("{it:#}\n")).collect();
    let expected = report(&clean, "").json();
    for (name, text) in [
        ("CRLF", clean.replace('\n', "\r\n")),
        ("BOM", format!("\u{feff}{clean}")),
        ("joined with BOMs", clean.replace("\n{", "\n\u{feff}{")),
        (
            "blank lines",
            format!("\n \n{}", clean.replace('\n', "\n\n")),
        ),
        ("no final newline", clean.trim_end().to_owned()),
        ("one line", clean.replace('\n', "")),
        ("pretty", pretty.clone()),
        (
            "pretty on Windows",
            format!("\u{feff}{}", pretty.replace('\n', "\r\n")),
        ),
        ("not indented", pretty.replace("  ", "")),
        ("time zones", clean.replace("Z\"", "+00:00\"")),
        (
            "more members",
            clean.replace("\"samples\":", "\"note\":[{}],\"samples\":"),
        ),
    ] {
        assert_eq!(report(text, "").json(), expected, "{name}");
    }
    let compress = |text: &str| zstd::encode_all(text.as_bytes(), 0).unwrap();
    let joined = Vec::from_iter(clean.split_inclusive('\n').flat_map(compress));
    for packed in [compress(&clean), joined] {
        assert_eq!(report(packed, "").json(), expected);
    }
    // These objects have their members in alphabetical order, and memlens writes another.
    let rewritten = report(&clean, "-I 10s").stdout;
    assert_eq!(report(rewritten, "").json(), expected);
}

#[test]
fn files_that_cannot_be_read_say_why() {
    let intervals = three_intervals();
    let clean = lines(&intervals);
    let utf16 = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let edited = |from: &str, to: &str| clean.replacen(from, to, 1).into_bytes();
    let mut latin1 = edited("app", "\u{7f}pp");
    latin1
        .iter_mut()
        .filter(|it| **it == 0x7f)
        .for_each(|it| *it = 0xe4);
    for (text, cause) in [
        (utf16, "UTF-16"),
        (latin1, "not UTF-8"),
        (json!(intervals).to_string().into_bytes(), "JSON array"),
        (b"{\"name\": \"other\"}".to_vec(), "not a summary"),
        (b"{\"format\": 2, \"rows\": {}}".to_vec(), "upgrade memlens"),
        (edited("}\n", "\n"), "line 2"),
        (
            edited("\"squared_periods\":", "\"squared_periods\":1e+"),
            "floating point",
        ),
        (
            edited("\"event\":\"loads\"", "\"event\":\"stores\""),
            "not among the `sources`",
        ),
        (
            clean.as_bytes()[..100].to_vec(),
            "middle of its only summary",
        ),
    ] {
        let output = report(text, "");
        assert!(output.refusal().contains(cause), "{cause}: {output}");
    }
}

#[test]
fn a_file_that_is_cut_short_gives_its_finished_summaries() {
    let clean = lines(&three_intervals());
    let output = report(&clean[..clean.len() - 50], "");
    assert_eq!(
        output.says("line 3 is cut short").json()["samples"]["seen"],
        30
    );
}

#[test]
fn input_without_end_is_refused_under_a_memory_cap() {
    let directory = tempfile::tempdir().unwrap();
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 0).unwrap();
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let capped = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("ulimit -d 150000; {script}")]);
        shell.arg(memlens_path()).current_dir(&directory).run()
    };
    let row = r#"{"key":{},"samples":0,"events":0,"squared_periods":0},"#;
    for (start, filler, mebibytes, cause) in [
        ("{\"host\":\"", "a", 1024, "-fold"),
        ("{\"rows\":[", row, 1024, "-fold"),
        ("{\"sources\":[", "{},", 8, "limit of 1024"),
    ] {
        for compress in [zstd, gzip] {
            let filler = compress(&filler.repeat((1 << 20) / filler.len())).repeat(mebibytes);
            fs::write(
                directory.path().join("bomb"),
                [compress(start), filler].concat(),
            )
            .unwrap();
            let output = capped(r#""$0" report bomb"#);
            assert!(output.refusal().contains(cause), "{output}");
        }
    }
    let output = capped(r#"{ printf '{"host":"'; cat /dev/zero; } | "$0" report -"#);
    assert!(output.refusal().contains("limit on memory"), "{output}");
}

#[test]
fn a_summary_too_large_for_a_pipe_opens_from_its_file() {
    let text = summary("a", 0, &random_loads(1, 10, 1)).to_string();
    let padding = "a".repeat(256 << 20);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!(r#"{{"note":"{padding}",{}"#, &text[1..])).unwrap();
    let mut command = memlens();
    let read = command.args(["report", "--format=json"]).arg(file.path());
    assert_eq!(counter(&[read.run().json()], "seen"), 10);
}
