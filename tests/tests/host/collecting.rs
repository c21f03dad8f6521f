//! A collection from start to end: exact counts, how it stops, and whose its results are.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use memlens_tests::cgroup::TempCgroup;
use memlens_tests::profiler::Profiler;
use memlens_tests::summary::{assert_accounted, counter, totals};
use memlens_tests::workload::Gated;
use memlens_tests::{Output, Run, memlens, workload};

const EVERY_FAULT: [&str; 4] = ["-e", "page-faults", "-c", "1"];
const NOBODY: &str = "65534";

#[test]
#[ignore = "needs root"]
fn counts_faults_exactly_across_drains_on_both_paths() {
    for path in ["kfunc", "probe-reads"] {
        let cgroup = TempCgroup::create();
        let mut work = Gated::start(workload().args(["faults", "60000", "--threads=3"]));
        cgroup.add(work.pid());
        let by = ["--by", "cgroup,pid,tid,cpu,node", "--kernel-path", path];
        let profiler = Profiler::of_faults(memlens().args(by));
        work.run();
        let summaries = profiler.catch_up();
        for pointer in ["/samples", "/events"] {
            assert_eq!(
                totals(&summaries, "cgroup", pointer)[cgroup.name()],
                180_000
            );
        }
        assert_eq!(
            totals(&summaries, "pid", "/samples")[&work.pid().to_string()],
            180_000
        );
        for thread in fs::read_dir(format!("/proc/{}/task", work.pid())).unwrap() {
            let tid = thread.unwrap().file_name().into_string().unwrap();
            assert_eq!(totals(&summaries, "tid", "/samples")[&tid], 60_000);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_sample_stands_for_its_period_and_a_full_table_loses_no_total() {
    let faults = |options: &str| {
        let mut command = memlens();
        command
            .args(["-e", "page-faults", "--format", "json"])
            .args(options.split(' '));
        let summary = [command
            .arg("--")
            .arg(workload().get_program())
            .args(["faults", "50000"])
            .run()
            .json()];
        assert_accounted(&summary);
        (totals(&summary, "event", "/events")["page-faults"], summary)
    };
    // Starting the program takes some hundreds of faults too.
    let (events, summary) = faults("-c 100");
    assert!((49_800..52_000).contains(&events), "{events}");
    assert_eq!(events, 100 * counter(&summary, "aggregated"));

    let (events, summary) = faults("-c 1 --by page --table-size 16");
    assert!((50_000..52_000).contains(&events), "{events}");
    assert_eq!(
        totals(&summary, "page", "/samples")["(other)"],
        counter(&summary, "overflowed")
    );
}

#[test]
#[ignore = "needs root"]
fn names_a_process_and_a_cgroup_that_are_gone() {
    let profiler = Profiler::of_faults(memlens().args(["--by", "cgroup,pid"]));
    let mut name = String::new();
    profiler.while_stopped(|| {
        let cgroup = TempCgroup::create();
        name = cgroup.name().to_owned();
        cgroup
            .command(workload().get_program())
            .args(["faults", "700"])
            .run()
            .success();
    });
    let summaries = profiler.catch_up();
    assert!(totals(&summaries, "cgroup", "/samples")[&name] >= 700);
    assert!(totals(&summaries, "process", "/samples")["workload"] >= 700);
}

#[test]
#[ignore = "needs root"]
fn exits_with_the_status_of_the_command() {
    for (script, status) in [("exit 0", 0), ("exit 7", 7), ("kill -KILL $$", 137)] {
        let output = memlens()
            .args(EVERY_FAULT)
            .args(["--", "sh", "-c", script])
            .run();
        assert!(
            output.status == status && output.stdout.contains("page-faults"),
            "{output}"
        );
    }
    memlens()
        .args(["-d", "100ms", "--", "sleep", "100"])
        .run()
        .success();
    let missing = memlens().args(["--", "no-such-program"]).run();
    assert!(missing.refusal().contains("cannot run no-such-program"));
}

#[test]
#[ignore = "needs root"]
fn a_signal_ends_the_run_and_everything_is_printed() {
    for signal in ["-INT", "-TERM"] {
        let mut command = memlens();
        command
            .args(EVERY_FAULT)
            .args(["-I", "1h", "--format", "json", "--", "sh", "-c"]);
        command.arg(format!("kill {signal} $PPID; exec sleep 100"));
        let output = command.run();
        assert_eq!(output.status, 143, "{output}");
        let summary = serde_json::from_str(&output.stdout).unwrap();
        assert!(counter(&[summary], "aggregated") > 10);
    }
}

#[test]
#[ignore = "needs root"]
fn under_sudo_the_command_and_the_file_stay_the_users() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("out.csv");
    let mut command = Command::new("sh");
    command
        .args(["-c", "ulimit -Sn 500; exec \"$@\"", "sh"])
        .arg(memlens().get_program());
    command
        .env("SUDO_UID", NOBODY)
        .env("SUDO_GID", NOBODY)
        .current_dir("/");
    command.args(EVERY_FAULT).arg("-o").arg(&file);
    let output = command
        .args(["--", "sh", "-c", "id -u; id -G; ulimit -Sn"])
        .run();
    assert_eq!(
        output.success().stdout,
        format!("{NOBODY}\n{NOBODY}\n500\n")
    );
    let metadata = fs::metadata(&file).unwrap();
    assert_eq!((metadata.uid(), metadata.mode() & 0o777), (65534, 0o600));
    assert!(
        fs::read_to_string(file)
            .unwrap()
            .starts_with("start,end,host,event,")
    );
}

#[test]
#[ignore = "needs root"]
fn says_what_privileges_are_missing() {
    let mut command = Command::new("setpriv");
    command
        .args(["--bounding-set=-all", "--inh-caps=-all"])
        .arg(memlens().get_program());
    let output = command.args(["-e", "page-faults"]).run();
    assert!(
        output.refusal().contains("sudo") && output.stderr.lines().count() == 1,
        "{output}"
    );
}

#[test]
#[ignore = "needs root"]
fn says_that_btf_is_missing() {
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "sh",
        "-c",
        "mount -t tmpfs none /sys/kernel/btf && exec \"$@\"",
        "sh",
    ]);
    let output = command
        .arg(memlens().get_program())
        .args(["-e", "page-faults"])
        .run();
    assert!(
        output.refusal().contains("CONFIG_DEBUG_INFO_BTF"),
        "{output}"
    );
}

#[test]
#[ignore = "needs root"]
fn an_empty_result_says_why() {
    let idle = Gated::start(workload().args(["faults", "1"]));
    let mut command = memlens();
    let output = command
        .args(EVERY_FAULT)
        .args(["-d", "50ms", "-p", &idle.pid().to_string()])
        .run();
    assert!(output.success().stdout.contains("No samples: "), "{output}");
}

#[test]
#[ignore = "needs root"]
fn a_reader_that_leaves_ends_the_run_quietly() {
    let mut command = memlens();
    command
        .args(EVERY_FAULT)
        .args(["-I", "20ms", "--by", "pid"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(
        Output::new(&command, child.wait_with_output().unwrap())
            .success()
            .stderr,
        ""
    );
}
