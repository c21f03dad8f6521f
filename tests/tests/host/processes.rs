//! `--pid` and `-- COMMAND` cover threads and children, present and future, and nothing else.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use memlens_tests::profiler::Profiler;
use memlens_tests::programs::workload_path;
use memlens_tests::summary::{counter, totals};
use memlens_tests::workload::Gated;
use memlens_tests::{Run, memlens, workload};

const FAMILY: [&str; 4] = ["faults", "2000", "--threads=3", "--children=2"];

fn bystander() {
    workload().args(["faults", "500"]).run().success();
}

#[test]
#[ignore = "needs root"]
fn pid_covers_present_threads_and_children() {
    let mut family = Gated::start(workload().args(FAMILY));
    let pid = family.pid().to_string();
    let profiler = Profiler::of_faults(memlens().args(["--by", "pid,tid", "--pid", &pid]));
    family.run();
    bystander();
    let summaries = profiler.catch_up();
    let (pids, tids) = (
        totals(&summaries, "pid", "/samples"),
        totals(&summaries, "tid", "/samples"),
    );
    assert_eq!((pids.len(), pids[&pid]), (3, 6000), "{pids:?}");
    assert_eq!(tids.into_values().collect::<Vec<_>>(), [2000; 9]);
}

#[test]
#[ignore = "needs root"]
fn pid_covers_future_children() {
    // The last command keeps the shell from replacing itself with the workload.
    let script = r#"echo; read go; "$@" --gate; true"#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, "sh"])
        .arg(workload_path())
        .args(FAMILY);
    let mut shell = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(shell.stdout.take().unwrap()).lines();
    lines.next();
    let profiler =
        Profiler::of_faults(memlens().args(["--by", "tid", "--pid", &shell.id().to_string()]));
    let mut advance = || {
        shell.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        lines.next().unwrap().unwrap();
    };
    profiler.while_stopped(&mut advance);
    profiler.catch_up();
    advance();
    bystander();
    let tids = totals(&profiler.catch_up(), "tid", "/samples");
    shell.wait().unwrap();
    assert_eq!(tids.into_values().collect::<Vec<_>>(), [2000; 9]);
}

#[test]
#[ignore = "needs root"]
fn a_command_is_covered_and_its_neighbours_are_not() {
    let done = AtomicBool::new(false);
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                bystander();
            }
        });
        let mut command = memlens();
        command.args([
            "-e",
            "page-faults",
            "-c",
            "1",
            "--format",
            "json",
            "--by",
            "pid,tid",
            "--",
        ]);
        let output = command.arg(workload_path()).args(FAMILY).run();
        done.store(true, Ordering::Relaxed);
        output
    });
    let summaries = [output.json()];
    assert_eq!(totals(&summaries, "pid", "/samples").len(), 3, "{output}");
    let tids = totals(&summaries, "tid", "/samples");
    // Starting a program takes a few hundred faults of its own.
    let in_range = tids.values().all(|count| (2000..3000).contains(count));
    assert!(tids.len() == 9 && in_range, "{tids:?}");
}

#[test]
#[ignore = "needs root"]
fn task_terms_select_exactly() {
    let mut gated = Gated::start(workload().args(["faults", "100"]));
    let start = gated.ready["addresses"][0].as_u64().unwrap();
    let half = start + gated.ready["length"].as_u64().unwrap() / 2;
    let pid = gated.pid();
    let filter = format!(
        "pid == {pid}, tid == {pid}, uid == 0, gid == 0, comm == workload, process == work*, \
         addr >= {half:#x} || page == {start:#x}, period == 1, time > 0, id > 0, cpu < 9999, node >= 0"
    );
    let profiler = Profiler::of_faults(memlens().args(["--by", "pid", "--filter", &filter]));
    gated.run();
    bystander();
    let pids = totals(&profiler.catch_up(), "pid", "/samples");
    assert_eq!(pids, [(pid.to_string(), 51)].into());
}

#[test]
#[ignore = "needs root"]
fn a_term_that_the_event_cannot_report_is_refused() {
    for arguments in [["--filter", "level == ram"], ["--min-weight", "30"]] {
        let output = memlens().args(["-e", "page-faults"]).args(arguments).run();
        assert!(
            output.refusal().contains("never reported by page-faults"),
            "{output}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_command_that_its_user_cannot_read_is_still_sampled() {
    const NOBODY: &str = "65534";
    let program = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::copy(workload_path(), &program).unwrap();
    fs::set_permissions(&program, Permissions::from_mode(0o111)).unwrap();
    let mut command = memlens();
    command.env("SUDO_UID", NOBODY).env("SUDO_GID", NOBODY);
    command.args(["-e", "page-faults", "-c", "1", "--by=op", "--format=json"]);
    // The workload waits for its line, by when the events are open again.
    let script = r#"(sleep 2; echo) | "$0" bursts 64000 >/dev/null"#;
    let summary = command.args(["--", "sh", "-c", script]).arg(&program);
    let counted = counter(&[summary.run().json()], "aggregated");
    assert!((64_000..70_000).contains(&counted), "{counted}");
}
