//! Each format, read by the program that it is for.

use std::fs;
use std::path::Path;
use std::process::Command;

use memlens_tests::saved::{self, Load, lines, random_loads, summary};
use memlens_tests::service::{Service, eventually, metric};
use memlens_tests::{Run, memlens, programs};
use serde_json::{Value, json};
use tempfile::TempDir;

const HOSTILE: &str = "/=a\"b\\c\nd;e,{f}\u{1b}[2J<script> 7";

/// Some loads, and a directory that holds them as `loads.jsonl`.
fn fixture() -> (Vec<Load>, TempDir) {
    let mut loads = random_loads(1, 3000, 4);
    loads[..100]
        .iter_mut()
        .for_each(|load| load.cgroup = HOSTILE.into());
    let directory = TempDir::new().unwrap();
    let text = lines(&[
        summary("a", 0, &loads[..1000]),
        summary("b", 0, &loads[1000..]),
    ]);
    fs::write(directory.path().join("loads.jsonl"), text).unwrap();
    (loads, directory)
}

fn report(directory: &Path, options: &str) {
    let mut command = memlens();
    command
        .current_dir(directory)
        .args(["report", "loads.jsonl"]);
    command.args(options.split(' ')).run().success();
}

fn cycles<'a>(loads: impl IntoIterator<Item = &'a Load>) -> u64 {
    loads.into_iter().map(|it| it.period * it.weight).sum()
}

fn check_metrics(text: &str) {
    let mut promtool = Command::new(programs::prometheus_path("promtool"));
    promtool
        .args(["check", "metrics"])
        .run_with_input(text.as_bytes())
        .success();
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_textfile() {
    let (loads, directory) = fixture();
    report(directory.path(), "-o memlens.prom");
    let text = fs::read_to_string(directory.path().join("memlens.prom")).unwrap();
    check_metrics(&text);
    assert!(!text.contains('\u{1b}') && !text.contains("0x"));

    let with = |data_src| cycles(loads.iter().filter(|it| it.data_src == data_src)) as f64;
    assert_eq!(
        metric(&text, "memlens_latency_cycles_total", ""),
        cycles(&loads) as f64
    );
    assert_eq!(
        metric(&text, "memlens_contended_latency_cycles_total", ""),
        with(saved::CONTENDED)
    );
    assert_eq!(
        metric(&text, "memlens_remote_latency_cycles_total", ""),
        with(saved::REMOTE_RAM)
    );
    let quick: u64 = loads
        .iter()
        .filter(|it| it.weight <= 127)
        .map(|it| it.period)
        .sum();
    assert_eq!(
        metric(&text, "memlens_access_latency_cycles_bucket", "le=\"127\""),
        quick as f64
    );
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_page_of_a_service() {
    let service = Service::start(memlens().args(["-e", "absent/event=1/"]));
    check_metrics(&service.get("/metrics").1);
}

#[test]
#[ignore = "needs Go"]
fn go_tool_pprof_reads_the_profile() {
    let (loads, directory) = fixture();
    report(directory.path(), "--by cgroup,level -o memory.pb.gz");
    let pprof = |options: &str| {
        let mut command = Command::new("go");
        command
            .args(["tool", "pprof"])
            .args(options.split(' '))
            .arg("memory.pb.gz");
        let output = command.current_dir(&directory).run();
        assert_eq!(output.success().stderr, "");
        output.stdout
    };
    let top = pprof("-top -nodefraction=0");
    assert!(
        top.contains("Type: loads_latency") && !top.contains('\u{1b}'),
        "{top}"
    );
    assert!(
        top.contains(&format!("of {}cycles total", cycles(&loads))),
        "{top}"
    );
    // The innermost frame has the flat time.
    let l3 = cycles(
        loads
            .iter()
            .filter(|it| [saved::L3, saved::CONTENDED].contains(&it.data_src)),
    );
    let line = top.lines().find(|line| line.ends_with(" L3")).unwrap();
    assert!(line.trim().starts_with(&format!("{l3}cycles")), "{top}");
    let focused = pprof("-top -sample_index=loads_samples -tagfocus=cgroup=script");
    assert!(focused.contains("accounting for 100,"), "{focused}");
}

#[test]
#[ignore = "needs Go"]
fn pprof_opens_on_an_event_with_samples_and_adds_up_a_fleets_cycles() {
    let mut fleet = summary("a", 0, &random_loads(1, 1, 1));
    let (mut idle, loads) = (fleet["sources"][0].clone(), fleet["sources"][0].clone());
    idle["event"] = json!("idle");
    fleet["sources"] = json!([idle, loads]);
    fleet["rows"][0]["weight"]["weighted_sum"] = json!(8_000_000_000_000_000_000_u64);
    let directory = TempDir::new().unwrap();
    let text = lines(&[fleet.clone(), fleet]);
    fs::write(directory.path().join("loads.jsonl"), text).unwrap();
    report(directory.path(), "-o memory.pb.gz");
    let mut pprof = Command::new("go");
    pprof.args(["tool", "pprof", "-top", "memory.pb.gz"]);
    let output = pprof.current_dir(&directory).run();
    assert!(
        output
            .success()
            .stdout
            .contains("of 16000000000000megacycles total"),
        "{output}"
    );
}

#[test]
#[ignore = "needs flamegraph.pl"]
fn flamegraph_draws_the_folded_stacks() {
    let (loads, directory) = fixture();
    report(directory.path(), "--by cgroup -o memory.folded");
    // A line of losses, which must disturb nothing.
    let path = directory.path().join("memory.folded");
    fs::write(
        &path,
        fs::read_to_string(&path).unwrap() + "(losses);lost=3 0\n",
    )
    .unwrap();
    let output = programs::flamegraph()
        .arg("memory.folded")
        .current_dir(&directory)
        .run();
    assert_eq!(output.success().stderr, "");
    let titles = output.stdout.replace(',', "");
    assert!(titles.contains(&format!("<title>loads ({} samples", cycles(&loads))));
    let hostile = titles.lines().find(|it| it.contains("<title>/=a")).unwrap();
    assert!(
        hostile.contains(&format!("({} samples", cycles(&loads[..100]))),
        "{hostile}"
    );
}

fn query(directory: &Path, sql: &str) -> Value {
    let output = programs::duckdb()
        .args(["-json", "-c", sql])
        .current_dir(directory)
        .run();
    serde_json::from_str(&output.success().stdout).unwrap()
}

#[test]
#[ignore = "needs DuckDB"]
fn duckdb_reads_the_csv() {
    let (loads, directory) = fixture();
    report(directory.path(), "--by host,cgroup -o memory.csv");
    let sql = "SELECT host, sum(events)::BIGINT AS events, count(*) AS cgroups FROM 'memory.csv' \
               GROUP BY host ORDER BY host";
    let events = |loads: &[Load]| loads.iter().map(|it| it.period).sum::<u64>();
    let expected = json!([
        {"host": "a", "events": events(&loads[..1000]), "cgroups": 5},
        {"host": "b", "events": events(&loads[1000..]), "cgroups": 4},
    ]);
    assert_eq!(query(directory.path(), sql), expected);
}

/// The query is the one in docs/formats.md.
#[test]
#[ignore = "needs DuckDB"]
fn duckdb_reads_a_folder_of_several_hosts() {
    let (loads, directory) = fixture();
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for (name, loads) in [("a", &loads[..1000]), ("b", &loads[1000..])] {
        let folder = directory.path().join("fleet").join(name);
        fs::create_dir_all(&folder).unwrap();
        let frame = |(interval, loads)| {
            let input = lines(&[summary(name, interval, loads)]);
            let output = memlens()
                .args(["report", "-", "--format=json"])
                .run_with_input(input.as_bytes());
            zstd::encode_all(output.success().stdout.as_bytes(), 0).unwrap()
        };
        let frames = Vec::from_iter((0..).zip(loads.chunks(500)).flat_map(frame));
        let path = folder.join(format!(
            "memlens-{}-20260301T000000.000000Z.jsonl.zst",
            host.trim()
        ));
        fs::write(&path, &frames).unwrap();
        // A service adds that file's digest, and a file of intervals in which its source was down.
        let mut command = memlens();
        command.args(["-e", "absent/event=1/", "-I", "20ms", "--output-dir"]);
        let mut service = Service::start(command.arg(&folder));
        let is_sealed = || path.metadata().unwrap().len() > frames.len() as u64;
        eventually("the digest", || is_sealed().then_some(()));
        assert!(service.stop());
    }
    let page = include_str!("../../../docs/formats.md");
    let sql = page
        .split_once("```sql\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0;
    let answer = query(directory.path(), sql);
    let answer = answer.as_array().unwrap();
    let total: f64 = answer
        .iter()
        .map(|row| row["cycles"].as_f64().unwrap())
        .sum();
    assert_eq!((answer.len(), total), (9, cycles(&loads) as f64));
    let hostile = answer.iter().find(|row| row["cgroup"] == HOSTILE).unwrap();
    assert!(
        hostile["host"] == "a" && hostile["samples"] == 100,
        "{hostile}"
    );
}
