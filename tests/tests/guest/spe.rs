//! Arm SPE through the test PMU's AUX buffer: live, and as perf records and decodes it.

use std::collections::BTreeMap;

use memlens_tests::guest::{BothKernels, Guest, Kernel, Outputs};
use memlens_tests::summary::{assert_accounted, counter, key, number, rows, totals};
use serde_json::Value;

/// Loads from L1, L2, a peer, the system cache, RAM with a TLB miss and another chip; stores;
/// a branch; and a load below the default threshold.
const MIXED: &str = "\
op=2 ip=0x401000 addr=0x7000 weight=40 source=0 issue_lat=3 translation_lat=1 repeat=10
op=2 ip=0x401010 addr=0x7040 weight=50 source=8 events=0x1e repeat=9
op=2 ip=0x401020 addr=0x7080 weight=130 source=9 events=0x1e repeat=8
op=2 ip=0x401030 addr=0x70c0 weight=90 source=0xb events=0x11e repeat=7
op=2 ip=0x401040 addr=0x7100 weight=400 source=0xe events=0x33e translation_lat=80 repeat=6
op=2 ip=0x401050 addr=0x7140 weight=700 source=0xd events=0x71e repeat=5
op=4 ip=0x401060 addr=0x7088 weight=35 repeat=4
op=16 ip=0x401070 weight=60 repeat=3
op=2 ip=0x401080 addr=0x7180 weight=8 source=0 repeat=2
";
const LOAD: &str = "op=2 ip=0x401000 addr=0x7000 weight=40 source=0";

fn live(parameters: &str, options: &str, workload: &str) -> String {
    format!(
        "pmu spe {parameters}
        mkdir -p /sys/fs/cgroup/shop
        start memlens -I 1h --format json {options}
        {workload}
        finish"
    )
}

/// Each process is gone long before its samples are read.
const SERVICES: &str = "
    for name in web db; do cp $(which workload) /tmp/$name; done
    in_cgroup shop/web /tmp/web fire three three
    in_cgroup shop/db /tmp/db fire five
    rmdir /sys/fs/cgroup/shop/db
    fire 'op=2 weight=40 source=0 repeat=7'";

fn guest(kernel: Kernel) -> Guest {
    let who = "--by cgroup,pid,tid,cpu";
    // Whenever memlens sleeps, it has dealt with all that woke it.
    let damage = "workload fire cut; sleep 1; await is_sampling $PROFILER; workload fire collided";
    let flood = "kill -STOP $PROFILER; workload fire flood; kill -CONT $PROFILER
        sleep 1; await is_sampling $PROFILER; workload fire stores";
    let guest = Guest::new(kernel)
        .file("mixed", MIXED)
        .file("three", format!("{LOAD} repeat=3\n"))
        .file("five", format!("{LOAD} repeat=5\n"))
        .file("here", "op=2 weight=40 source=0 repeat=5\n")
        .file("flood", format!("{LOAD} repeat=2000\n"))
        .file("stores", "op=4 weight=35 repeat=4\n")
        .file("cut", format!("{LOAD} repeat=3\n{LOAD} partial=1\n"))
        .file(
            "collided",
            format!("{LOAD} collision=1\n{LOAD} full=1\n{LOAD}\n"),
        )
        .step("switches", &live("context=0", who, SERVICES))
        .step("damage", &live("", "", damage));
    // The rest does not depend on the kernel.
    if matches!(kernel, Kernel::Linux6_1) {
        return guest;
    }
    let mixed = |options| live("", options, "workload fire mixed");
    let command = "pmu spe context=0; memlens --format json --by symbol,pid -- workload fire here";
    let timely = "pmu spe; start memlens -I 2s -o /out/timely.json; workload fire five
        await grep -qF '\"rows\":[{' /out/timely.json; kill -KILL $PROFILER";
    let hotplug = "for state in 0 1; do echo $state >/sys/devices/system/cpu/cpu1/online; done
        sleep 2; await is_sampling $PROFILER; workload fire three five";
    let slowed = "timer 20000 five
        await sh -c '! grep -q period..262144 /proc/testpmu/events'; sleep 1; stop_timer";
    let unprivileged = "pmu spe; echo 2 >/proc/sys/kernel/perf_event_paranoid
        start prlimit --memlock=0:0 /usr/bin/setpriv --reuid 1000 --inh-caps -all,+bpf,+perfmon \
            --ambient-caps -all,+bpf,+perfmon memlens -I 1h --format json
        workload fire five; finish";
    guest
        .program("/usr/bin/setpriv")
        .program("/usr/bin/prlimit")
        .step("default", &mixed("--by level,snoop,tlb --contention"))
        .step(
            "pushed",
            &mixed("-e loads --filter 'weight > 100 && snoop == peer'"),
        )
        .step("raw", &mixed("-e arm_spe_0/name=all/ -c 5000"))
        .step(
            "context",
            &live("", &format!("{who} --cgroup /shop"), SERVICES),
        )
        .step("command", command)
        .step("flood", &live("", "--table-size 16", flood))
        .step("timely", timely)
        .step("slowed", &live("", "--max-overhead 0.001%", slowed))
        .step(
            "chosen",
            &live(
                "",
                "--max-overhead 0.001% -c 4096",
                "timer 20000 five; sleep 2; stop_timer",
            ),
        )
        // Naming code takes other events on the CPU, which keep its clock for events going.
        .step("hotplug", &live("", "--by cpu,dso", hotplug))
        .step("unprivileged", unprivileged)
}

static GUESTS: BothKernels = BothKernels::new(guest);

/// The step's summary, after checking that it holds all that the PMU wrote.
fn summary(outputs: &Outputs, step: &str) -> Vec<Value> {
    let (summaries, stats) = (outputs.step(step).json_lines(), outputs.stats(step));
    assert_accounted(&summaries);
    assert_eq!(
        counter(&summaries, "seen"),
        number(&stats, "/delivered"),
        "{stats}"
    );
    summaries
}

fn samples_by(summaries: &[Value], keys: &[&str]) -> Vec<String> {
    let mut sums = BTreeMap::<String, u64>::new();
    for row in summaries.iter().flat_map(rows) {
        let values: Vec<_> = keys.iter().map(|name| key(row, name)).collect();
        *sums.entry(values.join(" ")).or_default() += number(row, "/samples");
    }
    sums.iter()
        .map(|(key, sum)| format!("{key}: {sum}"))
        .collect()
}

#[test]
#[ignore = "needs QEMU"]
fn works_without_options_and_keeps_every_latency() {
    let outputs = GUESTS.linux_6_12();
    let summaries = summary(outputs, "default");
    let expected = [
        "loads L1 None: 10",
        "loads L2 None: 9",
        "loads L2 Peer: 8",
        "loads L3 Hit: 7",
        "loads N/A Peer: 5",
        "loads RAM None: 6",
        "stores N/A N/A: 4",
    ];
    assert_eq!(
        samples_by(&summaries, &["event", "level", "snoop"]),
        expected
    );
    let sum = |pointer| totals(&summaries, "event", pointer)["loads"];
    assert_eq!(sum("/weight/sum"), 400 + 450 + 1040 + 630 + 2400 + 3500);
    assert_eq!(sum("/issue_lat/sum"), 30);
    assert_eq!(sum("/translation_lat/sum"), 10 + 480);
    let period = number(&outputs.events("default")[0], "/period");
    assert_eq!(sum("/events"), 45 * period);
}

#[test]
#[ignore = "needs QEMU"]
fn the_hardware_drops_what_the_filter_would() {
    let outputs = GUESTS.linux_6_12();
    let summaries = summary(outputs, "pushed");
    assert_eq!(counter(&summaries, "seen"), 8 + 6 + 5);
    assert_eq!(counter(&summaries, "aggregated"), 8 + 5);
    assert_eq!(summaries[0]["sources"][0]["threshold"], 101);
}

#[test]
#[ignore = "needs QEMU"]
fn an_encoding_keeps_all_its_samples_at_the_rounded_period() {
    let outputs = GUESTS.linux_6_12();
    let summaries = summary(outputs, "raw");
    let expected = ["all:loads: 47", "all:other: 3", "all:stores: 4"];
    assert_eq!(samples_by(&summaries, &["event"]), expected);
    assert_eq!(
        totals(&summaries, "event", "/events")["all:other"],
        3 * 4864
    );
}

#[test]
#[ignore = "needs QEMU"]
fn samples_get_thread_and_cgroup_with_or_without_context_packets() {
    let all = ["/ sh: 7", "/shop/db db: 5", "/shop/web web: 6"];
    for (_, outputs) in GUESTS.each() {
        let summaries = summary(outputs, "switches");
        assert_eq!(samples_by(&summaries, &["cgroup", "process"]), all);
        assert_eq!(samples_by(&summaries, &["tid"]).len(), 4);
    }
    let selected = summary(GUESTS.linux_6_12(), "context");
    assert_eq!(samples_by(&selected, &["cgroup", "process"]), all[1..]);
    assert_eq!(samples_by(&selected, &["tid"]).len(), 3);
}

#[test]
#[ignore = "needs QEMU"]
fn a_command_has_its_code_named() {
    let outputs = GUESTS.linux_6_12();
    let summaries = summary(outputs, "command");
    assert_eq!(samples_by(&summaries, &["process"]), ["workload: 5"]);
    assert!(
        key(&rows(&summaries[0])[0], "symbol").contains("write"),
        "{summaries:?}"
    );
}

/// A report from the field: contention was empty on Arm, which has no HITM.
#[test]
#[ignore = "needs QEMU"]
fn contention_comes_from_peer_snoops() {
    let outputs = GUESTS.linux_6_12();
    let line = &summary(outputs, "default")[0]["contention"][0];
    assert_eq!(line["address"], "0x7080");
    assert_eq!([&line["peer"], &line["hitm"], &line["stores"]], [8, 0, 4]);
}

#[test]
#[ignore = "needs QEMU"]
fn sampling_resumes_after_truncation_and_says_what_happened() {
    for (_, outputs) in GUESTS.each() {
        let damage = summary(outputs, "damage");
        let counts = [
            "aggregated",
            "lost",
            "truncations",
            "collisions",
            "bad_packets",
        ];
        assert_eq!(counts.map(|name| counter(&damage, name)), [5, 1, 1, 1, 0]);
        outputs.step("damage").says("truncated").says("collisions");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn sampling_resumes_after_the_buffer_was_full() {
    let outputs = GUESTS.linux_6_12();
    let flood = summary(outputs, "flood");
    let samples = totals(&flood, "event", "/samples");
    assert!((100..2000).contains(&samples["loads"]), "{samples:?}");
    assert_eq!(samples["stores"], 4);
    assert!(counter(&flood, "truncations") > 0);
}

#[test]
#[ignore = "needs QEMU"]
fn an_interval_does_not_wait_for_the_buffer_to_fill() {
    let outputs = GUESTS.linux_6_12();
    outputs.step("timely").success();
    assert_eq!(counter(&outputs.json_lines("timely.json"), "aggregated"), 5);
}

#[test]
#[ignore = "needs QEMU"]
fn a_cpu_that_comes_back_is_sampled_again() {
    let outputs = GUESTS.linux_6_12();
    assert_eq!(
        samples_by(&summary(outputs, "hotplug"), &["cpu"]),
        ["0: 3", "1: 5"]
    );
}

#[test]
#[ignore = "needs QEMU"]
fn decoding_past_the_overhead_limit_lengthens_the_period_and_keeps_estimates_exact() {
    let outputs = GUESTS.linux_6_12();
    for (step, slows) in [("slowed", true), ("chosen", false)] {
        let summaries = summary(outputs, step);
        let first_period = number(&outputs.events(step)[0], "/period");
        let events = totals(&summaries, "event", "/events")["loads"];
        assert_eq!(events, number(&outputs.stats(step), "/rows/0/events"));
        assert_eq!(events > counter(&summaries, "seen") * first_period, slows);
        assert_eq!(counter(&summaries, "slowed") > 0, slows);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn the_default_buffers_need_no_right_to_lock_memory() {
    let summaries = summary(GUESTS.linux_6_12(), "unprivileged");
    assert_eq!(counter(&summaries, "aggregated"), 5);
}
