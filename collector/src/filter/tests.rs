//! The language's corners and messages. The tests crate compares it with a naive reference.

use std::time::{Duration, SystemTime};

use expect_test::expect;
use memlens_common::{DataSrc, Part, Sample};

use super::*;
use crate::cgroup::Cgroups;
use crate::summary::{
    Aggregator, Counters, Facet, Key, Names, Row, SourceKind, Stats, Summary, Value,
};

/// From real recordings: an Intel L1 hit with both TLB levels set, and a Zen RAM hit.
const INTEL_L1: u64 = 0x102_6810_0142;
const ZEN_RAM: u64 = 0x1a_2908_1042;
/// Only the legacy bits, as POWER9 and IBS on Linux 6.1 give local RAM.
const LEGACY_RAM: u64 = 2 | 0x82 << 5;
const BEYOND_L3: u64 = 2 | 0x44 << 5 | 3 << 33;

fn source(event: &str, parts: &[Part]) -> Source {
    Source {
        event: event.into(),
        kind: SourceKind::IntelPebs,
        latencies: parts.iter().copied().collect(),
        reports: vec![Facet::Level, Facet::Snoop, Facet::Remote, Facet::Tlb],
        ..Source::default()
    }
}

fn access(data_src: u64, weight: u64) -> Sample {
    let mut sample = Sample::default();
    sample[Field::DataSrc] = data_src;
    sample[Field::Class] = DataSrc(data_src).class();
    sample[Field::Weight] = weight;
    sample
}

#[track_caller]
fn check(sample: Sample, keeping: &[&str], dropping: &[&str]) {
    let loads = source("loads", &[Part::Weight]);
    for (texts, expected) in [(keeping, true), (dropping, false)] {
        for text in texts {
            let program = Filter::parse(text).unwrap().program(&[&loads], "db1");
            assert_eq!(program.accepts(&sample), expected, "{text}");
        }
    }
}

#[test]
fn has_none_of_perfs_quirks() {
    check(
        access(INTEL_L1, 7),
        &[
            "mem_dtlb == l1_hit",
            "mem_dtlb == any_hit",
            "weight == 7",
            "mem_lvl < lfb",
        ],
        &["mem_lvl == na", "mem_snoop == peer", "mem_snoop == fwd"],
    );
    let ram = [
        "mem_lvl == ram",
        "mem_lvl == 13",
        "mem_lvl > l3",
        "mem_lvl < cxl",
    ];
    check(access(ZEN_RAM, 0), &ram, &["mem_snoop == fwd"]);
    check(access(LEGACY_RAM, 0), &ram, &[]);
    let peer = ["mem_snoop == peer", "mem_snoop == 0x40", "mem_snoop > 0x20"];
    check(
        access(2 << 38, 0),
        &peer,
        &["mem_snoop == none", "snoop == na"],
    );
}

#[test]
fn a_miss_was_served_beyond_its_level() {
    let keeping = [
        "level == l3_miss",
        "level == 'L3 miss'",
        "level > l3",
        "level > l1",
    ];
    check(
        access(BEYOND_L3, 0),
        &keeping,
        &["level == l3", "level <= ram", "level >= ram"],
    );
}

#[test]
fn an_unmeasured_latency_is_not_zero() {
    check(
        access(ZEN_RAM, 0),
        &[
            "weight == na",
            "weight == 0",
            "weight != 5",
            "retire_lat == na",
        ],
        &[
            "weight < 100",
            "weight >= 0",
            "retire_lat == 0",
            "retire_lat < 9",
        ],
    );
}

#[test]
fn the_comma_binds_loosest_and_case_does_not_matter() {
    check(
        access(INTEL_L1, 7),
        &[
            "OP == Load || weight > 9 && Level IN (RAM)",
            "event==LOADS&&host==db1",
        ],
        &[
            "op == load || weight > 9, level in (ram)",
            "!(event == loads)",
        ],
    );
}

#[test]
fn compares_task_names_and_blocks_of_memory() {
    let mut sample = access(INTEL_L1, 7);
    sample.set_name(Field::Comm, b"GC Thread#12345678");
    sample[Field::Addr] = 0x7fff_1234;
    sample[Field::PageSize] = 2 << 20;
    check(
        sample,
        &[
            "comm == 'GC Thread#12345678'",
            "comm == GC*",
            "page == 0x7fff1000, cacheline == 0x7fff1200, page_size == 2M",
        ],
        &[
            "comm == GC",
            "comm == 'GC Thread#12'",
            "cacheline > 0x7fff1200",
        ],
    );
}

#[test]
fn text_that_passed_through_an_editor_means_the_same() {
    let mut sample = access(INTEL_L1, 7);
    sample.set_name(Field::Comm, b"java");
    let keeping = [
        "comm == “java”",
        "comm in (‘a b’, \"java”)",
        "\u{feff}comm\u{a0}==\u{a0}java\u{a0}&&\r\n\tweight == 7\u{200b}",
    ];
    check(sample, &keeping, &["comm != „java“"]);
}

#[test]
fn shows_each_mistake() {
    let sources = [source("loads", &[Part::Weight])];
    let texts = [
        "level == rma",
        "mem_lvl == load",
        "weight = 5",
        "weight > 5 &&",
        "weight > 1.5",
        "(op == load",
        "comm == \"java",
        "comm == '世界' or pid == 1",
        "comm > a",
        "symbol == main",
        "mem_node == 1",
        "weight ≥ 5",
        "weight > 1,000",
        "not op == load",
        "weight > 5, ins_lat > 5",
        "blocked == data",
        "event == lods",
    ];
    let error = |text| Filter::parse(text)?.check_sources(&sources);
    let errors = texts.map(|text| error(text).unwrap_err().to_string());
    expect![[r#"

          level == rma
                   ^^^
        "rma" is not a value of level. Did you mean ram?
        Valid: l0, l1, lfb, l2, l2_mhb, l3, l4, any_cache, msc, ram, cxl, pmem, io, uncached, na

          mem_lvl == load
                     ^^^^
        "load" is not a value of mem_lvl.
        Valid: l0, l1, lfb, l2, l2_mhb, l3, l4, any_cache, msc, ram, cxl, pmem, io, uncached, na

          weight = 5
                 ^
        "=" is not an operator.
        Valid: ==, !=, <, <=, >, >=, &, in

          weight > 5 &&
                       ^
        Expected a term, such as weight or level.

          weight > 1.5
                   ^^^
        weight is compared with a whole number from 0 to 2^64 - 1, such as 200, 0x1f or 2m.

          (op == load
                     ^
        Expected `&&`, `||`, `,` or `)`.

          comm == "java
                  ^^^^^
        Expected a closing quote for this one.

          comm == '世界' or pid == 1
                         ^^
        Expected `&&`, `||`, `,` or the end.

          comm > a
               ^
        This value has no order. Use ==, != or in.

          symbol == main
          ^^^^^^
        A filter sees only a sample's addresses, and its symbol is looked up after counting. Use --by symbol, or filter by ip, addr or phys_addr.

          mem_node == 1
          ^^^^^^^^
        A filter sees only a sample's physical address. Its node is looked up after counting, since a node's memory can lie in any number of ranges. Use --by mem_node, or filter by locality == remote-node, level == cxl or phys_addr.

          weight ≥ 5
                 ^
        Expected an operator, such as == or in. '≥' is not ASCII; an editor may have put it there.

          weight > 1,000
                     ^^^
        Expected a term. A comma means "and": write a number without one, and a list as `in (1, 2)`.

          not op == load
          ^^^
        Write `!` for this.

          weight > 5, ins_lat > 5
                      ^^^^^^^
        ins_lat is never reported by loads (Intel PEBS). Remove the term, or choose another event with -e.

          blocked == data
          ^^^^^^^
        blocked is never reported by loads (Intel PEBS). Remove the term, or choose another event with -e.

          event == lods
                   ^^^^
        "lods" is not one of the events. Did you mean loads?
        Valid: loads"#]].assert_eq(&errors.join("\n").replace("cannot use this filter", ""));
    let unknown = error("wieght > 5").unwrap_err().to_string();
    assert!(unknown.contains("Did you mean weight?\nValid: weight, weight1, "));
}

#[test]
fn the_limits_are_exact() {
    let longest = |count| vec!["comm == fifteen-letters"; count].join(" || ");
    let program = Filter::parse(&longest(MAX_COMPARISONS))
        .unwrap()
        .program(&[], "");
    assert_eq!(program.length, program.steps.len() as u64);
    let nested = |depth| format!("{}pid == 1{}", "(".repeat(depth), ")".repeat(depth));
    assert!(Filter::parse(&nested(MAX_NESTING)).is_ok());
    for (text, limit) in [
        (longest(MAX_COMPARISONS + 1), "at most 64 comparisons"),
        (longest(100_000), "at most 64 comparisons"),
        (nested(MAX_NESTING + 1), "at most 64 deep"),
        ("!".repeat(1_000_000), "at most 64 deep"),
    ] {
        let message = Filter::parse(&text).err().unwrap().to_string();
        assert!(message.contains(limit) && message.len() < 500, "{message}");
    }
}

#[test]
fn no_text_panics() {
    let terms = terms::TERMS.iter().map(|term| term.names[0]);
    let terms: Vec<_> = terms.collect();
    let operators = ["==", "!=", "<", "<=", ">", ">=", "&", " in ("];
    let values = "0 1 0xffffffffffffffff 18446744073709551616 99999999999g 0x na l1 l3_miss \
        hops3 hitm yes own ../.. [ a* ** '' 世界世界世界";
    let values: Vec<_> = values.split(' ').collect();
    let noise = [
        "(", ")", "!", ",", "&&", "||", "\"", "'", " ", "\n", "\0", "é", "\u{301}",
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let mut accepted = 0;
    for _ in 0..5_000 {
        let mut text = String::new();
        for index in 0..random.usize(1..4) * 4 - 1 {
            let expected = [&terms, &operators[..], &values, &noise[3..6]][index % 4];
            let pool = if random.u8(..12) == 0 {
                &noise
            } else {
                expected
            };
            text += random.choice(pool).unwrap();
        }
        if let Ok(filter) = Filter::parse(&text) {
            filter.program(&[], "").accepts(&access(ZEN_RAM, 9));
            accepted += 1;
        }
    }
    assert!(accepted > 100, "only {accepted} texts reached the compiler");
}

/// Rows of 1, 2, 4 and 8 samples, so that a total says which were kept.
fn summary() -> Summary {
    let row = |samples, data_src, cgroup: &str| Row {
        key: [
            Value::text("loads"),
            Value::Address(data_src),
            Value::text(cgroup),
        ]
        .into(),
        stats: Stats::new(samples, samples, samples.into()),
    };
    let mut names = Names {
        host: "db1".into(),
        ..Names::default()
    };
    let empty = Aggregator::new(&[Key::DataSrc, Key::Cgroup], Part::Weight, 100).finish(
        &mut names,
        vec![source("loads", &[Part::Weight])],
        Counters {
            seen: 15,
            aggregated: 15,
            ..Counters::default()
        },
        SystemTime::UNIX_EPOCH,
        Duration::ZERO,
    );
    Summary {
        rows: vec![
            row(1, INTEL_L1, "/a"),
            row(2, ZEN_RAM, "/a/web.service"),
            row(4, LEGACY_RAM | 1 << 37, "/b"),
            row(8, BEYOND_L3, "/b"),
        ],
        ..empty
    }
}

fn kept(mut summary: Summary, text: &str, selection: &Selection) -> Result<u64> {
    Filter::parse(text)?.apply(selection, &mut summary, &mut Cgroups::default())?;
    let kept = summary.total("loads").samples;
    let counters = summary.samples;
    assert_eq!((counters.aggregated, counters.filtered), (kept, 15 - kept));
    assert_eq!(summary.sources[0].filter.as_deref(), Some(text));
    Ok(kept)
}

#[test]
fn filters_saved_rows_by_the_raw_word_or_by_the_keys_that_follow_from_it() {
    let keys = [
        Key::Level,
        Key::Locality,
        Key::Remote,
        Key::Tlb,
        Key::Snoop,
        Key::Cgroup,
    ];
    for summary in [summary(), summary().regroup(&keys).unwrap()] {
        for (text, expected) in [
            ("level == ram", 6),
            ("level > l3 && remote != yes", 10),
            ("locality == own && remote == no", 3),
            ("tlb == l2_hit || snoop == hitm", 1),
            ("cgroup == /a", 1),
            ("unit == web, host == db1", 2),
        ] {
            let kept = kept(summary.clone(), text, &Selection::default());
            assert_eq!(kept.unwrap(), expected, "{text}");
        }
    }
    let under_a = Selection::new(&["/a".into()], &[], &[], None).unwrap();
    assert_eq!(kept(summary(), "level != l1", &under_a).unwrap(), 2);
}

#[test]
fn refuses_a_term_that_saved_rows_cannot_answer() {
    for (text, advice) in [("pid == 1", "--by pid"), ("weight > 9", "when collecting")] {
        let error = kept(summary(), text, &Selection::default()).unwrap_err();
        assert!(error.to_string().contains(advice), "{error}");
    }
}
