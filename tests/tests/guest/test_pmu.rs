//! The test PMU itself, seen through unmodified perf, so that other tests can trust it.

use memlens_tests::guest::{BothKernels, Guest, Kernel, Outputs};
use memlens_tests::summary::number;

const SCENARIO: &str = "\
data_src=0x10668100842 ip=0x401000 addr=0x7000 weight=70 ins_lat=90 retire_lat=5
data_src=0x10268100142 ip=0x401010 addr=0x7008 weight=8 ins_lat=9
data_src=0x1e05080144 ip=0x401020 addr=0x7010
data_src=0 ip=0x401030
";

fn record(model: &str, options: &str, fields: &str) -> String {
    format!(
        "pmu {model}
        perf record -qaB --no-bpf-event --synth=no -d -W -o data {options} -- workload fire scenario
        perf script -i data -F {fields}"
    )
}

fn guest(kernel: Kernel) -> Guest {
    let loads = "-e cpu/mem-loads,ldlat=30/pp";
    let grouped = "-e '{cpu/mem-loads-aux/,cpu/mem-loads,ldlat=30/pp}'";
    let parts = "ip,weight,ins_lat,retire_lat";
    Guest::new(kernel)
        .perf()
        .file("scenario", SCENARIO)
        .file("many", "data_src=0x10668100842 weight=70 repeat=1024\n")
        .step(
            "skylake",
            &record("skylake", loads, "ip,addr,data_src,weight"),
        )
        .step("icelake", &record("icelake", loads, parts))
        .step("no-aux", &record("sapphirerapids", loads, parts))
        .step("aux", &record("sapphirerapids", grouped, parts))
        .step("granite", &record("graniterapids", loads, parts))
        .step("ibs", &record("zen4", "-e ibs_op//", "ip,weight"))
        .step("ibs-user", &record("zen4", "-e ibs_op//u", "ip"))
        .step(
            "power9",
            &record("power9", "-e mem-loads -e mem-stores", parts),
        )
        .step(
            "large",
            &format!(
                "pmu skylake; perf record -qaB --no-bpf-event --synth=no -d -W -c 100 -o data {loads} -- workload fire many"
            ),
        )
        .file("stream", "data_src=2 weight=70 accesses=2500 repeat=10\n")
        .step("period", &record("skylake", "-e mem-loads:pp -c 1000", "ip").replace("scenario", "stream"))
        .step(
            "cgroup",
            "pmu icelake; mkdir /sys/fs/cgroup/chosen
            start perf record -qaB --no-bpf-event --synth=no -e mem-loads:pp -G chosen -o data
            workload fire scenario; in_cgroup chosen/below workload fire scenario
            finish || true; perf script -i data -F comm",
        )
        .step(
            "task",
            "pmu skylake
            perf record -qB --no-bpf-event --synth=no -e mem-loads:pp -o data -- workload fire scenario
            perf script -i data -F comm",
        )
        .step(
            "hybrid",
            "pmu alderlake; cd /sys/bus/event_source/devices; cat cpu_core/cpus cpu_atom/cpus",
        )
}

static GUESTS: BothKernels = BothKernels::new(guest);

/// The step's lines, with single spaces.
fn printed(outputs: &Outputs, step: &str) -> Vec<String> {
    let tidy = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    outputs
        .step(step)
        .success()
        .stdout
        .lines()
        .map(tidy)
        .collect()
}

#[test]
#[ignore = "needs QEMU"]
fn pebs_keeps_loads_above_the_threshold() {
    for (_, outputs) in GUESTS.each() {
        let [line] = &printed(outputs, "skylake")[..] else {
            panic!("{}", outputs.step("skylake"));
        };
        assert!(
            line.starts_with("7000 10668100842 |OP LOAD|LVL L3 hit|"),
            "{line}"
        );
        assert!(line.ends_with(" 70 401000"), "{line}");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn weight_parts_are_written_or_garbage_by_cpu_and_kernel() {
    assert_eq!(
        printed(GUESTS.linux_6_1(), "icelake"),
        ["70 42405 42405 401000"]
    );
    assert_eq!(printed(GUESTS.linux_6_12(), "icelake"), ["70 0 0 401000"]);
    assert_eq!(
        printed(GUESTS.linux_6_1(), "granite"),
        ["70 90 42405 401000"]
    );
    assert_eq!(printed(GUESTS.linux_6_12(), "granite"), ["70 90 5 401000"]);
    assert_eq!(
        printed(GUESTS.linux_6_12(), "power9")[0],
        "70 42405 42405 401000"
    );
}

#[test]
#[ignore = "needs QEMU"]
fn sapphire_rapids_loads_need_their_leader() {
    GUESTS.linux_6_12().step("no-aux").says("auxiliary event");
    assert_eq!(printed(GUESTS.linux_6_12(), "aux"), ["70 90 0 401000"]);
}

#[test]
#[ignore = "needs QEMU"]
fn ibs_samples_everything_and_times_only_misses() {
    for (_, outputs) in GUESTS.each() {
        let expected = ["70 401000", "0 401010", "0 401020", "0 401030"];
        assert_eq!(printed(outputs, "ibs"), expected);
        outputs.step("ibs-user").says("Invalid argument");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_fixed_period_without_wakeups_batches_around_the_handler() {
    for (_, outputs) in GUESTS.each() {
        outputs.step("large").success();
        let stats = outputs.stats("large");
        assert_eq!(number(&stats, "/delivered"), 4, "{stats}");
        assert_eq!(number(&stats, "/bypassed"), 1020, "{stats}");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_hybrid_divides_its_cpus() {
    assert_eq!(printed(GUESTS.linux_6_1(), "hybrid"), ["0", "1"]);
    assert_eq!(printed(GUESTS.linux_6_12(), "hybrid"), ["0", "1"]);
}

#[test]
#[ignore = "needs QEMU"]
fn a_stream_of_accesses_is_sampled_once_a_period() {
    for (_, outputs) in GUESTS.each() {
        assert_eq!(printed(outputs, "period").len(), 25);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn task_and_cgroup_events_see_their_own_loads() {
    for (_, outputs) in GUESTS.each() {
        assert_eq!(printed(outputs, "task"), ["workload"; 2]);
        assert_eq!(printed(outputs, "cgroup").len(), 2);
    }
}
