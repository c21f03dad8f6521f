//! Rates in a merge of hosts and sources that sampled for different times.

use std::collections::HashMap;
use std::fs;

use memlens_tests::saved::{self, Load, lines, random_loads, summary};
use memlens_tests::summary::rows;
use memlens_tests::{Run, memlens};
use serde_json::{Value, json};

use crate::saved::report;

/// 100 loads of period 1,000 and 50 cycles in ten seconds, which is 10,000 events a second.
fn steady(host: &str, interval: u64) -> Value {
    let load = Load {
        cgroup: "/db".into(),
        data_src: saved::L3,
        period: 1000,
        weight: 50,
    };
    summary(host, interval, &vec![load; 100])
}

/// Each row's events and cycles a second, from the CSV.
fn rates(summaries: &[Value], options: &str) -> Vec<[f64; 2]> {
    let mut command = memlens();
    command.args(["report", "-", "--format=csv"]);
    let output = (command.args(options.split(' '))).run_with_input(lines(summaries).as_bytes());
    let mut reader = csv::Reader::from_reader(output.success().stdout.as_bytes());
    let row = |row: Result<HashMap<String, String>, _>| {
        let row = row.unwrap();
        ["events_per_second", "cycles_per_second"].map(|name| row[name].parse().unwrap())
    };
    reader.deserialize().map(row).collect()
}

#[test]
fn a_host_that_sampled_for_less_time_keeps_its_rate() {
    let mut fleet = Vec::from_iter((0..9).map(|it| steady("long", it)));
    fleet.insert(4, steady("short", 4));
    assert_eq!(rates(&fleet, "--by host"), [[1e4, 5e5]; 2]);
    assert_eq!(rates(&fleet, "--by level"), [[2e4, 1e6]]);
    assert_eq!(rates(&fleet, "--by host --top 1"), [[1e4, 5e5]; 2]);
    assert_eq!(rates(&fleet, "--by level --unweighted"), [[20.0, 1000.0]]);
    let output = report(lines(&fleet), "--by level");
    let merged = output.says("10.00 to 90.00 s").json();
    assert_eq!(rows(&merged)[0]["events"], 1_000_000);
    assert_eq!(rows(&merged)[0]["events_per_second"], 2e4);
    let filtered = report(lines(&[merged]), "--filter host==short");
    assert!(filtered.refusal().contains("--by host"));
}

#[test]
fn a_threshold_that_was_set_for_less_time_keeps_its_rate() {
    let mut day = Vec::from_iter((0..5).map(|it| steady("a", it)));
    day[4]["sources"][0]["threshold"] = json!(100);
    assert_eq!(rates(&day, "--by event"), [[1e4, 5e5]; 2]);
}

#[test]
fn runs_side_by_side_on_one_host_add_their_rates() {
    let run = |scope: &str, interval| {
        let mut run = steady("a", interval);
        run["sources"][0]["scope"] = json!(scope);
        run
    };
    let together = [run("CPU 0", 0), run("CPU 1", 0)];
    assert_eq!(rates(&together, "--by event"), [[2e4, 1e6]]);
    let in_turn = [run("CPUs 0-1", 0), run("CPUs 0-2", 1)];
    assert_eq!(rates(&in_turn, "--by event"), [[1e4, 5e5]]);
}

#[test]
fn merging_in_stages_gives_what_merging_at_once_does() {
    let mut random = fastrand::Rng::with_seed(3);
    let piece = |interval| {
        let host = ["a", "b", "c", "c"][random.usize(..4)];
        summary(host, interval, &random_loads(interval, 40, 2))
    };
    let mut pieces = Vec::from_iter((0..12).map(piece));
    let at_once = report(lines(&pieces), "").json();
    assert_eq!(at_once["host"], "3 hosts");
    for size in [2, 5] {
        random.shuffle(&mut pieces);
        let stages = pieces.chunks(size).map(|it| report(lines(it), "").json());
        assert_eq!(report(lines(&Vec::from_iter(stages)), "").json(), at_once);
    }
}

#[test]
fn diff_sees_no_change_in_a_host_that_only_sampled_for_less_time() {
    let directory = tempfile::tempdir().unwrap();
    let side = |name: &str, intervals_of_b| {
        let a = (0..20).map(|it| steady("a", it));
        let both = Vec::from_iter(a.chain((0..intervals_of_b).map(|it| steady("b", it))));
        fs::write(directory.path().join(name), lines(&both)).unwrap();
        directory.path().join(name)
    };
    let mut diff = memlens();
    diff.arg("diff")
        .args([side("before", 2), side("after", 20)]);
    let output = diff.args(["--fail-if", "rate>1%"]).run();
    assert!(output.success().stdout.contains("No finding"), "{output}");
}
