//! The service where the test may break things: the PMU, the disk and its privileges.

use std::sync::LazyLock;

use memlens_tests::guest::{Guest, Kernel, Outputs};
use memlens_tests::service::metric;
use memlens_tests::summary::{counter, number, rows};

/// tests/data/saved-format-1.jsonl was saved from this.
const SCENARIO: &str = "\
data_src=0x10668100842 weight=70 ins_lat=90 repeat=30
data_src=0x13a68082042 weight=400 ins_lat=420 period=5000 repeat=10
data_src=0x1e05080144 repeat=5
";

const FUNCTIONS: &str = r#"
page() { wget -qO- http://127.0.0.1:9477/metrics; }
shows() { page 2>/dev/null | grep -q "$1"; }
saved() { memlens report small/saved --format json 2>/dev/null | grep -q "$1"; }
work() { in_cgroup system.slice/db.service workload fire scenario; }
"#;

fn boot() -> Outputs {
    let script = |body: &str| format!("{FUNCTIONS}{body}");
    Guest::new(Kernel::Linux6_12)
        .program("/usr/bin/setpriv")
        .file("scenario", SCENARIO)
        .step(
            "late-pmu",
            &script(
                "memlens --listen -I 200ms & PROFILER=$!
            await shows ^memlens_source_up; page >/out/down
            pmu sapphirerapids; await shows '^memlens_source_up 1'
            work; await shows '^memlens_collector_seen_total 45'; page; finish",
            ),
        )
        .step(
            "full-disk",
            &script(
                "mkdir small; mount -t tmpfs -o size=4m none small
            start memlens --listen -I 300ms --output-dir small/saved
            work; await saved '\"seen\":45'
            cat /dev/zero >small/filler || true
            await shows '^memlens_collector_failed_writes_total [1-9]'
            memlens report small/saved --format json >/out/while-full
            work; await shows '^memlens_collector_seen_total 90'
            rm small/filler; finish; memlens report small/saved --format json",
            ),
        )
        .step(
            "kept-file",
            "echo good >small/out.json; cat /dev/zero >small/filler || true
            ! memlens -d 100ms -o small/out.json; cat small/out.json; ls -A small",
        )
        .step(
            "capabilities",
            &script(
                "echo 2 >/proc/sys/kernel/perf_event_paranoid
            start /usr/bin/setpriv --reuid 999 --regid 999 --clear-groups --no-new-privs \
                --inh-caps +bpf,+perfmon --ambient-caps +bpf,+perfmon \
                memlens --listen -I 300ms --output-dir saved --runtime-dir run
            in_cgroup new.slice workload fire scenario
            await shows '^memlens_collector_seen_total 45'
            memlens pause 1h --runtime-dir run; cat /proc/testpmu/events >/out/while-paused
            memlens resume --runtime-dir run; await shows '^memlens_source_up 1'; page; finish",
            ),
        )
        .step(
            "sample",
            &script("for _ in 1 2; do start memlens -I 1h --format json; work; finish; done"),
        )
        .boot()
}

static OUTPUTS: LazyLock<Outputs> = LazyLock::new(boot);

#[test]
#[ignore = "needs QEMU"]
fn a_host_without_a_pmu_is_down_until_it_has_one() {
    let before = OUTPUTS.text("down");
    assert!(
        before.contains("memlens_source_up{reason=\"this host cannot sample"),
        "{before}"
    );
    assert!(!before.contains("event=\"page-faults\""));

    let output = OUTPUTS.step("late-pmu");
    let page = &output.success().stdout;
    let loads = |name| {
        metric(
            page,
            name,
            r#"event="loads",source="intel-pebs",threshold="30""#,
        )
    };
    assert_eq!(loads("memlens_samples_total"), 40.0);
    assert_eq!(loads("memlens_events_total"), 30.0 * 1000.0 + 10.0 * 5000.0);
    assert_eq!(
        loads("memlens_remote_latency_cycles_total"),
        10.0 * 5000.0 * 400.0
    );
    assert!(metric(page, "memlens_collector_down_seconds_total", "") > 0.0);
}

#[test]
#[ignore = "needs QEMU"]
fn a_full_disk_loses_nothing_once_there_is_room_again() {
    let output = OUTPUTS.step("full-disk");
    let saved = output.says("No space left").json();
    assert_eq!(counter(&OUTPUTS.json_lines("while-full"), "seen"), 45);
    assert_eq!(
        rows(&saved)
            .iter()
            .map(|it| number(it, "/samples"))
            .sum::<u64>(),
        90
    );
    assert!(counter(&[saved], "failed_writes") > 0);
    assert!(!output.stderr.contains("cut short"), "{output}");
}

#[test]
#[ignore = "needs QEMU"]
fn a_failed_write_leaves_the_good_file() {
    let output = OUTPUTS.step("kept-file");
    assert_eq!(
        output.success().says("cannot write").stdout,
        "good\nfiller\nout.json\nsaved\n"
    );
}

#[test]
#[ignore = "needs QEMU"]
fn two_capabilities_are_enough_and_a_pause_closes_every_event() {
    let output = OUTPUTS.step("capabilities");
    assert_eq!(
        metric(
            &output.success().stdout,
            "memlens_samples_total",
            "/new.slice"
        ),
        45.0
    );
    assert_eq!(OUTPUTS.text("while-paused"), "");
}

#[test]
#[ignore = "needs QEMU"]
fn todays_summaries_have_every_member_of_the_kept_sample() {
    fn assert_covers(today: &serde_json::Value, kept: &serde_json::Value, path: &str) {
        for (name, value) in kept.as_object().into_iter().flatten() {
            assert!(today.get(name).is_some(), "{path}/{name} is gone");
            assert_covers(&today[name], value, name);
        }
        if let Some(first) = kept.get(0) {
            assert_covers(&today[0], first, path);
        }
    }
    let output = OUTPUTS.step("sample");
    let kept = include_str!("../../data/saved-format-1.jsonl")
        .lines()
        .next()
        .unwrap();
    assert_covers(
        &output.json_lines()[0],
        &serde_json::from_str(kept).unwrap(),
        "",
    );
}
