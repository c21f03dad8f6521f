//! diff, findings and the HTML report, as a user runs them.

use std::fs;
use std::path::PathBuf;

use memlens_tests::perfdata::{RAM_LOAD, Recording, Sample};
use memlens_tests::{Output, Run, memlens, paths, recordings};
use serde_json::{Value, json};

fn coffee_lake(name: &str) -> PathBuf {
    recordings::path(&format!("memory/intel-coffeelake-c2c-{name}.perf.data"))
}

/// Compares the simulated host with itself.
fn diff(options: &str) -> Output {
    let mut command = memlens();
    command
        .arg("diff")
        .args([paths::simulated(), paths::simulated()]);
    command.args(options.split_whitespace()).run()
}

const ACROSS_THE_CHANGE: &str =
    "--before-until 2026-01-01T12:00:40Z --after-since 2026-01-01T12:01:00Z";
const BEFORE_THE_CHANGE: &str = "--before-until 2026-01-01T12:00:10Z \
    --after-since 2026-01-01T12:00:10Z --after-until 2026-01-01T12:00:40Z";

fn verdicts(comparison: &Value, key: &str) -> Value {
    let rows = comparison["rows"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["key"]["event"] != "stores");
    rows.filter_map(|row| Some((row["key"][key].as_str()?, row["verdict"].clone())))
        .collect()
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn the_coffee_lake_fix_cuts_latency_per_second_about_190_fold() {
    // From the first sample to the last, as perf's header gives them.
    let rate = |name: &str, seconds: f64| {
        let samples = recordings::samples(&format!("intel-coffeelake-c2c-{name}"));
        let cycles: u64 = samples
            .iter()
            .map(|it| it.period.unwrap() * it.weight)
            .sum();
        cycles as f64 / seconds
    };
    let expected = rate("fixed", 0.011_712) / rate("hitm", 0.077_805);
    let run = |sides: [&str; 2], options: &[&str]| {
        memlens()
            .arg("diff")
            .args(sides.map(coffee_lake))
            .args(options)
            .run()
    };
    let comparison = run(["hitm", "fixed"], &["--format=json", "--contention"]).json();
    let ratio = comparison["rows"][0]["cycles_per_second"]["ratio"]
        .as_f64()
        .unwrap();
    assert!(
        (ratio / expected - 1.0).abs() < 0.01,
        "{ratio} for {expected}"
    );
    // Its share rises, and still it is no regression.
    assert_eq!(verdicts(&comparison, "level")["LFB/MAB"], "down");
    let lines = verdicts(&comparison, "contended_line");
    assert_eq!(
        lines.as_object().unwrap().values().collect::<Vec<_>>(),
        ["gone"; 2]
    );
    let gate = ["--fail-if", "cycles_per_second>10%"];
    assert_eq!(run(["hitm", "fixed"], &gate).status, 0);
    assert_eq!(
        run(["fixed", "hitm"], &gate).says("rose 194-fold").status,
        3
    );
}

#[test]
fn ranges_of_different_length_differ_only_across_the_change() {
    let quiet = diff(&format!(
        "{BEFORE_THE_CHANGE} --fail-if mean>1% --fail-if rate>1%"
    ));
    assert!(
        quiet.success().stdout.ends_with("within sampling noise.\n"),
        "{quiet}"
    );
    let changed = diff(&format!("{ACROSS_THE_CHANGE} --by process --format json")).json();
    let expected = json!({"api": "up, slower", "batch": "new", "ingest": "share down", "search": "share down"});
    assert_eq!(verdicts(&changed, "process"), expected);
    let gated = diff(&format!(
        "{ACROSS_THE_CHANGE} --by process --fail-if mean>2x"
    ));
    assert_eq!(
        gated.says("loads, process api: mean latency rose").status,
        3
    );
}

#[test]
fn each_side_can_have_its_own_filter() {
    let options = "--filter level==ram --before-filter process==api --after-filter process==search";
    let comparison = diff(&format!("{options} --by locality --format json")).json();
    assert_eq!(verdicts(&comparison, "locality")["remote-node"], "new");
}

#[test]
fn code_and_processes_are_matched_by_name_though_addresses_move() {
    let directory = tempfile::tempdir().unwrap();
    let run = |pid: u32, base: u64| {
        let mut recording = Recording::skylake();
        recording
            .exec(1, pid, "server")
            .mmap(2, pid, base, 0x1000, "/opt/server");
        for index in 0..500 {
            recording.sample(&Sample {
                time: 1000 * (index + 1),
                pid,
                tid: pid,
                ip: base + 0x40,
                data_src: RAM_LOAD,
                weight: 200,
                period: 100,
                ..Sample::default()
            });
        }
        let path = directory.path().join(pid.to_string());
        fs::write(&path, recording.file()).unwrap();
        path
    };
    let sides = [run(100, 0x5500_0000), run(200, 0x5600_0000)];
    let comparison = memlens()
        .arg("diff")
        .args(sides)
        .args(["--by=pid,ip", "--format=json"])
        .run()
        .json();
    assert_eq!(
        verdicts(&comparison, "symbol"),
        json!({"server+0x40": "noise"})
    );
}

#[test]
fn diff_refuses_what_it_cannot_answer() {
    for (options, cause) in [
        ("--by cpu", "does not hold the key `cpu`"),
        (
            "--after-since 2030-01-01T00:00Z",
            "AFTER: no summary lies in that range",
        ),
        ("--fail-if speed>1%", "The measures are"),
        ("--fail-if blocked>1%", "cannot be judged"),
        ("--format pprof", "a table or JSON"),
    ] {
        assert!(diff(options).refusal().contains(cause), "{options}");
    }
    let other = fs::read_to_string(paths::simulated()).unwrap();
    let other = other.replace(r#""threshold":30"#, r#""threshold":3"#);
    let against = |force: &[&str]| {
        let mut command = memlens();
        command
            .arg("diff")
            .arg(paths::simulated())
            .arg("-")
            .args(force);
        command.run_with_input(other.as_bytes())
    };
    assert!(against(&[]).refusal().contains("over 3 cycles"));
    assert!(against(&["--force"]).success().stdout.contains("Forced"));
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn coffee_lakes_findings_lead_to_the_contended_line() {
    let overview = memlens().arg("report").arg(coffee_lake("hitm")).run();
    let mut findings = overview
        .stdout
        .lines()
        .skip_while(|it| !it.starts_with("Locked loads"));
    // Summed from the recording's table of samples.
    let sentence = findings.next().unwrap();
    assert!(sentence.contains("39% of load latency"), "{sentence}");
    assert!(sentence.ends_with("why L1 (167 cycles) looks slower than L3 (142)."));
    let follow = |line: &str| {
        let words = shlex::split(line.strip_prefix("  Next: memlens ").unwrap()).unwrap();
        memlens().args(words).run().success().stdout.clone()
    };
    let lines = follow(findings.next().unwrap());
    let next = lines.lines().find(|it| it.contains("Next:")).unwrap();
    assert!(next.contains("cacheline == 0x643765f2a280"), "{lines}");
    // pthread_mutex_unlock, in the author's report.
    assert!(follow(next).contains("libc.so.6+0x99aa4"));

    let fixed = memlens()
        .arg("report")
        .arg(coffee_lake("fixed"))
        .run()
        .stdout;
    assert!(
        fixed.lines().last().unwrap().starts_with("Too few samples"),
        "{fixed}"
    );
}

#[test]
fn intervals_make_one_page_in_a_file_as_on_standard_output() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("report.HTML");
    let report = || {
        let mut command = memlens();
        command
            .arg("report")
            .arg(paths::simulated())
            .arg("--interval=20s");
        command
    };
    report().arg("-o").arg(&path).run().success();
    let page = fs::read_to_string(path).unwrap();
    assert_eq!(page, report().arg("--format=html").run().stdout);
    assert_eq!(page.matches("<!doctype").count(), 1);
    assert_eq!(page.matches(r#"class="sampled""#).count(), 4);
}

#[test]
fn top_without_a_terminal_names_what_to_use_instead() {
    let output = memlens().arg("top").arg(paths::simulated()).run();
    assert!(output.refusal().contains("memlens report"));
}
