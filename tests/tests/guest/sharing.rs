//! Sharing the PMU with other profilers, and the kernel's limits on the rate.

use memlens_tests::guest::source::intel::{L3_HIT, PLAIN_LOAD};
use memlens_tests::guest::{BothKernels, Guest, Kernel};
use memlens_tests::summary::{assert_accounted, counter, number};

static GUESTS: BothKernels = BothKernels::new(guest);

const PERF: &str = "perf record -qaB --no-bpf-event --synth=no -d -o /dev/null";
const MAX_RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";

fn guest(kernel: Kernel) -> Guest {
    let load = format!("data_src={:#x} weight=200", PLAIN_LOAD | L3_HIT);
    let collect = "start memlens -I 200ms --format json";
    let steps = [
        // Events with different thresholds cannot share a CPU.
        (
            "multiplexed",
            format!(
                "pmu skylake; start {PERF} -e cpu/mem-loads,ldlat=99/pp
                {collect} -e loads; timer 1000 lossy; sleep 1; stop_timer; finish"
            ),
        ),
        (
            "held",
            format!(
                "pmu zen4; start {PERF} -e ibs_op//D
                start memlens -I 1h; workload fire lossy; sleep 0.3; finish"
            ),
        ),
        (
            "held-command",
            format!("pmu zen4; start {PERF} -e ibs_op//D; memlens -- workload fire lossy"),
        ),
        (
            "released",
            format!(
                "pmu zen4; start {PERF} -e ibs_op//D; holder=$PROFILER
                {collect}; workload fire lossy; sleep 0.3
                kill -KILL $holder; wait $holder || true
                workload fire patient; finish"
            ),
        ),
        (
            "slowed",
            format!(
                r#"pmu skylake; {collect} --max-overhead 0.001%; timer 1000 lossy
                await sh -c '! grep -q "freq.:1000" /proc/testpmu/events'
                stop_timer; finish"#
            ),
        ),
        (
            "killed",
            format!(
                "pmu sapphirerapids; {collect}; kill -KILL $PROFILER
                await sh -c '! grep -q . /proc/testpmu/events'"
            ),
        ),
        (
            "throttled",
            format!(
                "pmu sapphirerapids; echo 2000 >{MAX_RATE}; {collect} -c 1000
                workload fire burst --rounds 5 --pause-ms 20; finish"
            ),
        ),
        (
            "low-limit",
            format!(
                "pmu skylake; echo 500 >{MAX_RATE}; {collect}; workload fire patient; finish
                test $(cat {MAX_RATE}) = 500"
            ),
        ),
        (
            "limit-drops",
            format!(
                r#"pmu skylake; echo 100000 >{MAX_RATE}; {collect} -e loads; echo 250 >{MAX_RATE}
                echo 0 >/sys/devices/system/cpu/cpu1/online
                echo 1 >/sys/devices/system/cpu/cpu1/online
                await grep -q '"cpu":1,"sampling":1,"enabled":1' /proc/testpmu/events
                workload fire patient patient; finish"#
            ),
        ),
    ];
    let guest = Guest::new(kernel)
        .perf()
        .file("patient", format!("{load} repeat=10\n"))
        .file("lossy", format!("{load} lossy=1\n"))
        .file("burst", format!("{load} lossy=1 repeat=200\n"));
    (steps.iter()).fold(guest, |guest, (name, script)| guest.step(name, script))
}

#[test]
#[ignore = "needs QEMU"]
fn multiplexing_is_survived_and_reported() {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step("multiplexed").json_lines();
        let stats = outputs.stats("multiplexed");
        let seen = counter(&summaries, "seen");
        assert_accounted(&summaries);
        assert_eq!(seen, number(&stats, "/rows/0/samples"));
        assert!(seen < number(&stats, "/offered"), "{stats}");
        assert!(counter(&summaries, "multiplexed_ns") > 0);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_held_pmu_is_not_mistaken_for_an_idle_host() {
    for (_, outputs) in GUESTS.each() {
        for output in ["held", "held-command"].map(|step| outputs.step(step)) {
            let printed = format!("{}{}", output.success().stdout, output.stderr);
            assert!(printed.contains("other profiler"), "{output}");
        }
    }
}

#[test]
#[ignore = "needs QEMU"]
fn sampling_begins_when_the_holder_leaves() {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step("released").json_lines();
        assert_eq!(counter(&summaries, "aggregated"), 10);
        assert!(counter(&summaries, "multiplexed_ns") > 0);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn lowering_the_rate_leaves_no_gap() {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step("slowed").json_lines();
        assert!(counter(&summaries, "slowed") > 0);
        let stats = outputs.stats("slowed");
        assert_eq!(counter(&summaries, "seen"), stats["offered"], "{stats}");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn nothing_stays_attached_after_a_kill() {
    for (_, outputs) in GUESTS.each() {
        assert_eq!(outputs.events("killed").len(), 6);
        outputs.step("killed").success();
    }
}

#[test]
#[ignore = "needs QEMU"]
fn every_throttling_is_reported() {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step("throttled").json_lines();
        let stats = outputs.stats("throttled");
        assert!(number(&stats, "/throttled") > 0, "{stats}");
        assert_eq!(counter(&summaries, "throttled"), stats["throttled"]);
        assert_eq!(counter(&summaries, "seen"), stats["delivered"]);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_lowered_maximum_rate_is_obeyed_and_mentioned() {
    for (_, outputs) in GUESTS.each() {
        let output = outputs.step("low-limit");
        let summaries = output.says("perf_event_max_sample_rate").json_lines();
        assert_eq!(counter(&summaries, "aggregated"), 10);
        let events = outputs.events("low-limit");
        assert!(events.iter().all(|event| number(event, "/freq") <= 500));
    }
}

#[test]
#[ignore = "needs QEMU"]
fn events_reopen_under_a_limit_that_dropped_meanwhile() {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step("limit-drops").json_lines();
        assert_eq!(counter(&summaries, "aggregated"), 20);
    }
}
