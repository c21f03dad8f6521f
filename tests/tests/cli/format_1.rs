//! Samples of format 1, which every later version must read. They must never be regenerated.

use std::fs;

use memlens_tests::summary::{key, number, rows, totals};
use memlens_tests::{Run, memlens, paths};
use serde_json::{Value, json};

use crate::saved::report;

fn sample(suffix: &str) -> Vec<u8> {
    fs::read(paths::workspace().join(format!("tests/data/saved-format-1{suffix}"))).unwrap()
}

/// A later version may add members, but must keep each that is there.
fn assert_keeps(new: &Value, old: &Value, place: &str) {
    match old {
        Value::Object(members) => {
            for (name, old) in members {
                assert_keeps(&new[name], old, &format!("{place}/{name}"));
            }
        }
        Value::Array(elements) => {
            assert_eq!(
                new.as_array().map(Vec::len),
                Some(elements.len()),
                "{place}"
            );
            for (index, old) in elements.iter().enumerate() {
                assert_keeps(&new[index], old, &format!("{place}/{index}"));
            }
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

/// It was saved in a guest, in two intervals, from the
/// scenario in tests/tests/guest/service.rs, and the numbers here follow from that.
#[test]
fn the_kept_sample_of_format_1_is_still_read() {
    let sample = sample(".jsonl");
    let by_level = report(&sample, "--by level").json();
    let level = |name: &str| {
        let is_it = |row: &&Value| key(row, "event") == "loads" && key(row, "level") == name;
        rows(&by_level).iter().find(is_it).unwrap()
    };
    let (l3, ram) = (level("L3"), level("RAM"));
    assert_eq!(
        (number(l3, "/samples"), number(l3, "/events")),
        (2 * 30, 2 * 30 * 1000)
    );
    assert_eq!(number(l3, "/ins_lat/sum"), 2 * 30 * 90);
    assert_eq!(l3["weight"]["buckets"], json!([[68, 60, 60_000]]));
    assert_eq!(number(ram, "/weight/weighted_sum"), 2 * 10 * 5000 * 400);
    let by_unit = [report(&sample, "--by unit").json()];
    assert_eq!(
        totals(&by_unit, "unit", "/samples"),
        [("db.service".into(), 2 * 45)].into()
    );
}

#[test]
fn contended_lines_and_stints_are_read_whole() {
    for (suffix, member) in [
        ("-contention.jsonl", "/contention/0/offsets/1/code/0"),
        ("-merged.jsonl", "/rows/0/portions/1"),
    ] {
        let old: Value = serde_json::from_slice(&sample(suffix)).unwrap();
        assert!(old.pointer(member).is_some());
        assert_keeps(&report(sample(suffix), "").json(), &old, suffix);
    }
}

/// It is the plain sample, merged with the first of its intervals as another host.
#[test]
fn a_kept_merge_merges_on_exactly() {
    let plain = String::from_utf8(sample(".jsonl")).unwrap();
    let second = plain
        .lines()
        .nth(1)
        .unwrap()
        .replace("simulated-", "other-");
    let both = report(
        [sample("-merged.jsonl"), second.into()].concat(),
        "--by event",
    )
    .json();
    // Now each host has 80,000 loads in each of the two intervals.
    let expected = 2.0 * 160_000.0 / (0.637_206_759 + 0.710_070_728);
    let rate = rows(&both)[0]["events_per_second"].as_f64().unwrap();
    assert!((rate / expected - 1.0).abs() < 1e-9, "{rate}");
}

/// It is the plain sample, with a frame for each interval and a digest.
#[test]
fn a_finished_file_is_read_by_its_frames_and_by_its_digest() {
    let expected = report(sample(".jsonl"), "").json();
    let mut bytes = sample("-digest.jsonl.zst");
    assert_eq!(report(&bytes, "").json(), expected);
    // With the frames spoilt, only the digest can give the answer.
    bytes[100..200].fill(0xff);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let mut command = memlens();
    command.args(["report", "--format=json"]).arg(file.path());
    assert_eq!(command.run().json(), expected);
}
