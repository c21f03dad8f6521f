//! The files that are installed beside the binary, checked by the programs that read them.

use std::fs;
use std::process::Command;

use memlens_tests::{Run, memlens, paths, programs};
use serde_json::json;

#[test]
#[ignore = "needs promtool"]
fn the_alert_rules_are_sound() {
    let mut promtool = Command::new(programs::prometheus_path("promtool"));
    let rules = paths::workspace().join("packaging/alerts.yml");
    let output = promtool
        .args(["check", "rules", "--lint-fatal"])
        .arg(rules)
        .run();
    assert!(output.success().stdout.contains("4 rules found"));
}

/// The other rules meet real collectors in the guest's fleet test.
#[test]
#[ignore = "needs promtool"]
fn a_dead_collector_or_a_stale_textfile_raises_an_alert() {
    let rules = paths::workspace().join("packaging/alerts.yml");
    let mut series = Vec::new();
    for (instance, ends, up) in [
        ("healthy", "0+60x30", "1x30"),
        ("dead", "0+60x5 stale", "1x5 0x24"),
        ("textfile", "0x30", "1x30"),
        ("retired", "0+60x5 stale", "1x5 stale"),
    ] {
        let names = ["memlens_last_interval_timestamp_seconds", "up"];
        series.extend(names.into_iter().zip([ends, up]).map(|(name, values)| {
            json!({"series": format!("{name}{{job='j',instance='{instance}'}}"), "values": values})
        }));
    }
    let firing = ["dead", "textfile"]
        .map(|it| json!({"labels": format!("{{instance='{it}'}}"), "value": 1}));
    let test = json!({"rule_files": [rules], "tests": [{
        "interval": "1m", "input_series": series,
        "promql_expr_test": [{
            "expr": "count by (instance) (ALERTS{alertstate='firing'})",
            "eval_time": "30m", "exp_samples": firing,
        }],
    }]});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, test.to_string()).unwrap();
    let mut promtool = Command::new(programs::prometheus_path("promtool"));
    promtool
        .args(["test", "rules"])
        .arg(file.path())
        .run()
        .success();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit_and_finds_it_confined() {
    let directory = tempfile::tempdir().unwrap();
    let unit = directory.path().join("memlens.service");
    let text = fs::read_to_string(paths::workspace().join("packaging/memlens.service")).unwrap();
    let binary = programs::memlens_path();
    fs::write(
        &unit,
        text.replace("/usr/bin/memlens", binary.to_str().unwrap()),
    )
    .unwrap();
    let analyze = |options: &[&str]| {
        Command::new("systemd-analyze")
            .args(options)
            .arg(&unit)
            .run()
    };
    assert!(
        !analyze(&["verify", "--man=no"])
            .success()
            .stderr
            .contains("memlens")
    );
    // An exposure of 10.0, which is 100 here, means no confinement.
    analyze(&["security", "--offline=true", "--threshold=25"]).success();
}

#[test]
#[ignore = "needs man"]
fn the_manual_page_renders_and_covers_the_verbs() {
    let page = memlens().args(["generate", "man"]).run();
    let mut man = Command::new("man");
    man.args(["--warnings", "--local-file", "-"])
        .env("MANWIDTH", "200");
    let output = man.run_with_input(page.success().stdout.as_bytes());
    assert_eq!(output.success().stderr, "");
    for text in ["--output-dir", "MEMLENS REPORT", "--since", "MEMLENS PAUSE"] {
        assert!(output.stdout.contains(text), "{text}: {output}");
    }
}

#[test]
#[ignore = "needs bash"]
fn bash_completes_an_option() {
    let script = memlens()
        .args(["generate", "bash"])
        .run()
        .success()
        .stdout
        .clone()
        + "COMP_WORDS=(memlens --output-d) COMP_CWORD=1; _memlens memlens --output-d memlens; \
           echo $COMPREPLY";
    let output = Command::new("bash").run_with_input(script.as_bytes());
    assert_eq!(output.success().stdout, "--output-dir\n");
}
