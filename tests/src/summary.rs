//! Reading the JSON summaries that memlens prints.

use std::collections::BTreeMap;

use serde_json::Value;

#[track_caller]
pub fn rows(summary: &Value) -> &[Value] {
    summary["rows"].as_array().expect("a summary has rows")
}

/// A whole number at a JSON pointer such as `/weight/sum`. What was not measured counts as 0.
pub fn number(value: &Value, pointer: &str) -> u64 {
    value.pointer(pointer).and_then(Value::as_u64).unwrap_or(0)
}

/// A row's value of `key` as text, whether JSON has it as a string or as a number.
#[track_caller]
pub fn key(row: &Value, key: &str) -> String {
    match row["key"].get(key) {
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
        None => panic!("no key {key} in {row}"),
    }
}

/// The sum of the number at `pointer` over all intervals, for each value of the key `by`.
#[track_caller]
pub fn totals(summaries: &[Value], by: &str, pointer: &str) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for row in summaries.iter().flat_map(rows) {
        *totals.entry(key(row, by)).or_default() += number(row, pointer);
    }
    totals
}

/// One of the counters under `samples`, such as `seen`, over all intervals.
#[track_caller]
pub fn counter(summaries: &[Value], name: &str) -> u64 {
    let read = |summary: &Value| match summary["samples"][name].as_u64() {
        Some(count) => count,
        None => panic!("no counter {name} in {}", summary["samples"]),
    };
    summaries.iter().map(read).sum()
}

/// Checks that every interval accounts for each sample that it saw.
#[track_caller]
pub fn assert_accounted(summaries: &[Value]) {
    for summary in summaries.chunks(1) {
        let fates = ["not_memory", "filtered", "aggregated", "overflowed"];
        let accounted: u64 = fates.iter().map(|fate| counter(summary, fate)).sum();
        let counters = &summary[0]["samples"];
        assert_eq!(counter(summary, "seen"), accounted, "{counters}");
    }
}
