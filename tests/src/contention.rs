//! What the author of intel-coffeelake-c2c-hitm found in it with `perf c2c report`.

use std::fs;

use serde_json::{Value, json};

use crate::recordings;

/// Compares a summary's contended lines with that report, and with the program's known sharing.
#[track_caller]
pub fn assert_authors_report(summary: &Value) {
    let path = recordings::path("memory/intel-coffeelake-c2c-hitm.c2c-report.txt");
    let report = fs::read_to_string(path).unwrap();
    let (_, table) = report.split_once("Shared Data Cache Line Table").unwrap();
    let (table, _) = table.split_once("Pareto").unwrap();
    let reported = table.lines().filter(|row| row.contains(" 0x")).map(|row| {
        let cells: Vec<_> = row.split_whitespace().collect();
        let counts = [5, 6, 7, 9, 10].map(|column| cells[column].parse::<u64>().unwrap());
        json!([cells[1], counts])
    });
    let lines = summary["contention"].as_array().unwrap();
    let found = lines.iter().map(|line| {
        let counts = ["hitm", "local_hitm", "remote_hitm", "loads", "stores"].map(|it| &line[it]);
        json!([line["address"], counts])
    });
    assert_eq!(found.collect::<Vec<_>>(), reported.collect::<Vec<_>>());

    assert_eq!(
        [&lines[0]["sharing"], &lines[1]["sharing"]],
        ["mixed", "unknown"]
    );
    let offsets = lines[0]["offsets"].as_array().unwrap();
    let users = |offset: &str| {
        let offset = offsets.iter().find(|it| it["offset"] == offset).unwrap();
        let count = |role: &str| offset[role].as_array().unwrap().len();
        json!([offset["sharing"], count("readers"), count("writers")])
    };
    for counter in ["0x0", "0x8", "0x10", "0x18"] {
        assert_eq!(users(counter), json!(["false", 1, 1]), "{counter}");
    }
    assert_eq!(users("0x30"), json!(["true", 5, 5]));
}
