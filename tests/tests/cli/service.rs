//! A service that cannot sample, which any user can start on any machine.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use memlens_tests::service::{Service, eventually};
use memlens_tests::summary::{counter, rows};
use memlens_tests::{Run, memlens};

fn hopeless() -> Command {
    let mut command = memlens();
    command.args(["-e", "no_such_pmu/event=1/", "-I", "50ms"]);
    command
}

#[test]
fn a_source_that_is_down_looks_down_everywhere() {
    let directory = tempfile::tempdir().unwrap();
    let textfile = directory.path().join("memlens.prom");
    let mut command = hopeless();
    command
        .arg("--output-dir")
        .arg(directory.path())
        .arg("-o")
        .arg(&textfile);
    let mut service = Service::start(&mut command);
    assert!(service.address.starts_with("127.0.0.1:"));

    let (status, reason) = service.get("/healthz");
    assert!(status == 503 && reason.contains("no_such_pmu"), "{reason}");
    let is_down = |page: &str| {
        let gauge = page
            .lines()
            .find(|it| it.starts_with("memlens_source_up{reason="));
        gauge.is_some_and(|it| it.contains("no_such_pmu") && it.ends_with(" 0.0"))
    };
    assert!(is_down(&service.get("/metrics").1));
    let down_for = || service.metric("memlens_collector_down_seconds_total", "");
    eventually("some intervals", || (down_for() > 0.1).then_some(()));
    assert!(service.stop());

    assert!(is_down(&fs::read_to_string(&textfile).unwrap()));
    assert_eq!(
        textfile.metadata().unwrap().permissions().mode() & 0o777,
        0o644
    );
    let output = memlens()
        .args(["report", "--format=json"])
        .arg(directory.path())
        .run();
    let saved = output.says("no_such_pmu").json();
    assert!(rows(&saved).is_empty() && saved["duration_ns"] == 0);
    assert!(counter(&[saved], "down_ns") > 100_000_000);
}

#[test]
fn a_timed_run_that_never_sampled_fails() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = hopeless();
    command.args([
        "--duration=100ms",
        "--output-dir=saved",
        "--runtime-dir=run",
    ]);
    let output = command.current_dir(&directory).run();
    assert!(output.refusal().contains("nothing was sampled"));
}

#[test]
fn mistakes_are_refused_at_once_and_not_retried() {
    let directory = tempfile::tempdir().unwrap();
    let running = Service::start(&mut hopeless());
    for (options, cause) in [
        (format!("--listen={}", running.address), "cannot listen"),
        ("--listen=0 --filter=nonsense".into(), "nonsense"),
        ("--output-dir=/dev/null/saved".into(), "--output-dir"),
        (
            "--output-dir=saved --keep-size=lots".into(),
            "such as 500MB",
        ),
        ("--keep-for=1h".into(), "--output-dir"),
        ("-o profile.pprof".into(), "holds one summary"),
    ] {
        let mut command = hopeless();
        command
            .current_dir(&directory)
            .args(["--runtime-dir=run", "--duration=5s"]);
        let output = command.args(options.split(' ')).run();
        assert!(output.refusal().contains(cause), "{output}");
    }
    let mut pause = memlens();
    let output = pause
        .args(["pause", "--runtime-dir=absent"])
        .current_dir(&directory)
        .run();
    assert!(output.refusal().contains("no memlens service"));
}
