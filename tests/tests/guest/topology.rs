//! CPUs that are missing, come and go, and memory nodes that have none.

use memlens_tests::guest::source::intel::{L3_HIT, PLAIN_LOAD};
use memlens_tests::guest::{Access, BothKernels, Guest, Kernel, Outputs, lines};
use memlens_tests::summary::{assert_accounted, counter, totals};
use serde_json::{Value, json};

static GUESTS: BothKernels = BothKernels::new(guest);

const FUNCTIONS: &str = r#"
    online() { echo "$2" >"/sys/devices/system/cpu/cpu$1/online"; }
    fire_on() { for cpu; do on_cpu "$cpu" workload fire ten; done; }
    enabled_on() { [ "$(grep "\"cpu\":$1," /proc/testpmu/events | grep -c '"enabled":1')" = "$2" ]; }
    collect() { start memlens -F 1000 -I 200ms --format json "$@"; }"#;

/// Interrupts keep coming while the banks are flipped many times.
const BUSY: &str = "pmu skylake; start memlens -I 20ms --format json --max-overhead 100%
    timer 4000 ten; sleep 1; stop_timer; finish";

fn ten_loads() -> String {
    lines([Access {
        data_src: PLAIN_LOAD | L3_HIT,
        weight: 100,
        repeat: 10,
        ..Access::default()
    }])
}

/// Of eight possible CPUs four exist, on nodes 0 and 2. Node 1 has only memory.
fn guest(kernel: Kernel) -> Guest {
    let steps = [
        (
            "nodes",
            "pmu skylake; collect --by node; fire_on 0 1 3; finish",
        ),
        (
            "hole",
            "online 1 0; collect --by cpu; fire_on 0 2 3; finish",
        ),
        ("offline-chosen", "memlens --cpu 1 --duration 100ms"),
        (
            "arrives",
            "collect --by cpu; online 1 1; await enabled_on 1 2; fire_on 1; finish",
        ),
        (
            "returns",
            "pmu sapphirerapids; collect --by cpu; fire_on 2
            online 2 0; sleep 1.2; fire_on 0; online 2 1
            await enabled_on 2 3; fire_on 2; finish",
        ),
        (
            "blinks",
            "collect --by cpu; online 3 0; online 3 1; await enabled_on 3 3; fire_on 3; finish",
        ),
        (
            "hybrid-arrives",
            "pmu alderlake; online 3 0; collect --by cpu; online 3 1
            await enabled_on 3 2; fire_on 3; finish",
        ),
        (
            "alone",
            &format!("for cpu in 1 2 3; do online $cpu 0; done; {BUSY}"),
        ),
    ];
    let guest = Guest::new(kernel)
        .cpus("4,maxcpus=8,sockets=8")
        .numa_nodes(&["0-1", "", "2-7"])
        .file("ten", ten_loads());
    steps.iter().fold(guest, |guest, (name, script)| {
        guest.step(name, &format!("{FUNCTIONS}\n{script}"))
    })
}

fn check(step: &str, by: &str, expected: &Value, reopened: bool) {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step(step).json_lines();
        assert_accounted(&summaries);
        assert_eq!(&json!(totals(&summaries, by, "/samples")), expected);
        assert_eq!(counter(&summaries, "reopened") > 0, reopened);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_node_without_cpus_and_cpus_that_do_not_exist() {
    // Linux numbers the nodes that have CPUs first.
    check("nodes", "node", &json!({"0": 20, "1": 10}), false);
}

#[test]
#[ignore = "needs QEMU"]
fn a_hole_in_the_online_list() {
    check("hole", "cpu", &json!({"0": 10, "2": 10, "3": 10}), false);
}

#[test]
#[ignore = "needs QEMU"]
fn choosing_only_an_offline_cpu_is_refused() {
    for (_, outputs) in GUESTS.each() {
        outputs.step("offline-chosen").says("online").refusal();
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_cpu_that_comes_online_is_sampled() {
    check("arrives", "cpu", &json!({"1": 10}), true);
    check("hybrid-arrives", "cpu", &json!({"3": 10}), true);
}

#[test]
#[ignore = "needs QEMU"]
fn a_cpu_that_returns_is_sampled_again() {
    check("returns", "cpu", &json!({"0": 10, "2": 20}), true);
}

#[test]
#[ignore = "needs QEMU"]
fn a_cpu_that_was_away_too_briefly_to_be_missed_is_sampled_again() {
    check("blinks", "cpu", &json!({"3": 10}), true);
}

fn assert_counted_once(outputs: &Outputs, step: &str) {
    let (summaries, stats) = (outputs.step(step).json_lines(), outputs.stats(step));
    assert_accounted(&summaries);
    assert!(summaries.len() > 2 && counter(&summaries, "seen") > 100);
    assert_eq!(counter(&summaries, "aggregated"), stats["delivered"]);
}

/// There `membarrier` returns without waiting.
#[test]
#[ignore = "needs QEMU"]
fn one_cpu_alone_is_counted_exactly() {
    for (_, outputs) in GUESTS.each() {
        assert_counted_once(outputs, "alone");
    }
}

/// There `membarrier` is refused, and a frequency would bring the tick back.
#[test]
#[ignore = "needs QEMU"]
fn tickless_cpus_are_counted_exactly_at_a_period() {
    let outputs = Guest::new(Kernel::Linux6_12)
        .kernel_argument("nohz_full=1")
        .file("ten", ten_loads())
        .step("tickless", BUSY)
        .boot();
    assert_counted_once(&outputs, "tickless");
    let events = outputs.events("tickless");
    assert!(events.len() == 4 && events.iter().all(|it| it["freq"].is_null()));
}
