//! The self-test's judgement both ways. The test PMU plays a script for each workload, so this
//! checks the collection and the verdicts, not that the workloads behave so on real hardware.

use std::sync::LazyLock;

use memlens_tests::Output;
use memlens_tests::guest::{Guest, Kernel, Outputs};

const NEAR: &str = "ip=0x401000 data_src=0x10268100142 weight=5\n";
const FAR: &str = "ip=0x401000 data_src=0x11a68201042 weight=300\n";
const SHARED: &str = "ip=0x401000 data_src=0x10668800842 weight=150\n";

/// Plays a script for each workload as the self-test announces it.
fn self_test(model: &str, [near, far, shared]: [&str; 3]) -> String {
    format!(
        "pmu {model}
        {{ memlens doctor --self-test || echo status $?; }} 2>&1 >report | while read -r line; do
            stop_timer
            case $line in
            *L1) timer 4000 {near} ;;
            *caches) timer 4000 {far} ;;
            *line) timer 4000 {shared} ;;
            esac
        done
        stop_timer
        cat report"
    )
}

static OUTPUTS: LazyLock<Outputs> = LazyLock::new(|| {
    Guest::new(Kernel::Linux6_12)
        .file("near", NEAR)
        .file("far", FAR)
        .file("shared", SHARED)
        .step("right", &self_test("icelake", ["near", "far", "shared"]))
        .step("wrong", &self_test("zen4", ["far", "near", "far"]))
        .step("hybrid", "pmu alderlake; memlens doctor")
        .boot()
});

fn statuses(output: &Output) -> Vec<&str> {
    let (_, self_test) = output.success().stdout.split_once("Self-test\n").unwrap();
    let statuses = self_test.lines().filter_map(|line| line.get(23..30));
    statuses
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .take(4)
        .collect()
}

#[test]
#[ignore = "needs QEMU"]
fn plausible_samples_pass() {
    let output = OUTPUTS.step("right");
    assert_eq!(statuses(&output), ["pass"; 4], "{output}");
    assert!(output.stdout.contains("SIMULATED"), "{output}");
    assert!(
        output.stdout.ends_with("4 passed, 0 failed, 0 not run\n"),
        "{output}"
    );
}

#[test]
#[ignore = "needs QEMU"]
fn implausible_samples_fail_with_their_raw_words() {
    let output = OUTPUTS.step("wrong");
    assert_eq!(
        statuses(&output),
        ["pass", "FAIL", "FAIL", "FAIL"],
        "{output}"
    );
    assert!(output.stdout.contains("0x11a68201042="), "{output}");
    assert!(output.stdout.ends_with("status 1\n"), "{output}");
}

#[test]
#[ignore = "needs QEMU"]
fn each_kind_of_core_has_its_events() {
    let output = OUTPUTS.step("hybrid");
    let blocked = output
        .stdout
        .lines()
        .find(|line| line.starts_with("  blocked"));
    assert!(
        blocked
            .unwrap()
            .ends_with("yes     cpu_atom/loads, cpu_core/loads"),
        "{output}"
    );
}
