//! Filters and scope on samples from the test PMU, beside `perf record --filter`.

use std::collections::BTreeSet;

use fastrand::Rng;
use memlens_tests::expressions::Case;
use memlens_tests::guest::source::{LOAD, STORE, amd, intel};
use memlens_tests::guest::{Access, BothKernels, Guest, Kernel, Outputs, lines};
use memlens_tests::summary::{counter, key, rows, totals};

/// perf ORs the threshold with the 3 that sysfs gives, so 30 would be 31 for perf alone.
const EVENT: &str = "cpu/mem-loads,ldlat=31/pp";

/// It has each of perf's operators and none of its quirks. There is only one, because perf's own
/// program takes long to verify under emulation.
const PERF_FILTER: &str = "mem_op == load, uid == 0, cpu == 0, cgroup == /fired, \
    weight1 > 199 || mem_snoop == hitm || mem_lock == locked || ins_lat >= 201, \
    mem_lvl == l2 || mem_lvl == pmem || mem_remote != remote || retire_lat < 31, \
    mem_dtlb & any_miss || mem_blk & by_addr || addr <= 0x1040, \
    mem_snoop & 0x60 || mem_snoop < 4 || ip & 0x8 || period != 1";

/// Every key that the kernel's table holds a field for.
const WIDEST_KEY: &str = "data_src,cgroup,pid,tid,cpu,node,ip,stack,cacheline,page_size,mem_node";

/// Loads that pass the threshold, each with an `ip` of its own.
fn loads() -> Vec<Access> {
    let mut random = Rng::with_seed(3);
    let accesses = std::iter::repeat_with(|| Case::random(&mut random).access);
    let loads = accesses.filter(|access| access.data_src & LOAD != 0 && access.weight > 31);
    let numbered = loads.zip(0x40_0000..0x40_0000 + 1000);
    numbered
        .map(|(access, ip)| Access { ip, ..access })
        .collect()
}

/// 64 comparisons that take two steps each, and that no verifier can decide beforehand. Only the
/// comparison of the level can fail for a thread called `workload`.
fn largest_filter() -> String {
    let pair = |n| format!("(comm != another-name-{n} || process == another-name-{n})");
    let pairs: Vec<_> = (0..31).map(pair).collect();
    format!(
        "{} && (comm == nobody-at-all || level > l3)",
        pairs.join(" && ")
    )
}

/// Another 64, with every field that a filter can read.
fn broadest_filter() -> String {
    let terms = "weight ins_lat data_src pid tid uid gid cpu node ip addr phys_addr page_size \
        code_pgsz period time txn id mem_op mem_snoop";
    let terms = terms.split_whitespace().cycle().take(60);
    let pairs: Vec<_> = terms.map(|term| format!("{term} != 77777")).collect();
    let pairs: Vec<_> = pairs.chunks(2).map(|pair| pair.join(" || ")).collect();
    format!(
        "{}, comm == workload, process == workload, cgroup == /fired, level > l3",
        pairs.join(", ")
    )
}

fn guest(kernel: Kernel) -> Guest {
    let access = |data_src, ip, repeat| Access {
        data_src,
        ip,
        repeat,
        addr: 0x7000,
        weight: 300,
        ..Access::default()
    };
    let (user, system) = (0x40_1000, 0xffff_ffff_8100_0000);
    let load = |source| source | intel::PLAIN_LOAD;
    let levels = [
        access(load(intel::L3_HIT), user, 7),
        access(load(intel::LOCAL_RAM), user, 5),
    ];
    let ram = match kernel {
        Kernel::Linux6_1 => amd::on_linux_6_1(amd::LOCAL_RAM),
        _ => amd::LOCAL_RAM,
    };
    let mixed = [
        access(LOAD | ram, user, 1),
        access(LOAD | ram, system, 2),
        access(LOAD | amd::L1_HIT, user, 4),
        access(STORE | amd::L1_HIT, user, 8),
    ];
    let collect = |options: &str, files: &str| {
        format!(
            "start memlens -I 1h --format json -F 1000 {options}
            in_cgroup fired workload fire {files}; finish"
        )
    };
    let widest = |filter: String| {
        collect(
            &format!("-e loads --by {WIDEST_KEY} --filter '{filter}'"),
            "levels",
        )
    };
    let mut guest = Guest::new(kernel)
        .file("loads", lines(loads()))
        .file("levels", lines(levels))
        .file("mixed", lines(mixed))
        .step("granite", "pmu graniterapids; mkdir /sys/fs/cgroup/fired")
        .step("largest", &widest(largest_filter()))
        .step("broadest", &widest(broadest_filter()));
    if kernel == Kernel::Linux6_12 {
        let perf = format!(
            "perf record -qaB --no-bpf-event --synth=no -d -W --all-cgroups -o data \
                -e {EVENT} --filter '{PERF_FILTER}' \
                -- sh -c 'echo $$ >/sys/fs/cgroup/fired/cgroup.procs; workload fire loads'
            perf script -i data -F ip"
        );
        let ours = collect(
            &format!("-e {EVENT} --by ip --filter '{PERF_FILTER}'"),
            "loads",
        );
        guest = guest.perf().step("perf", &perf).step("memlens", &ours);
    }
    guest
        .step(
            "enclosed",
            "pmu sapphirerapids; mkdir -p /sys/fs/cgroup/slice/service
            in_cgroup slice/tenant sleep 999 &
            await grep -q . /sys/fs/cgroup/slice/tenant/cgroup.procs
            start memlens -I 1h --format json -c 100 -G /slice/service
            workload fire levels
            echo 0 >/sys/devices/system/cpu/cpu1/online; echo 1 >/sys/devices/system/cpu/cpu1/online
            reopened() { [ $(grep -c '\"cpu\":1' /proc/testpmu/events) = $(grep -c '\"cpu\":0' /proc/testpmu/events) ]; }
            sleep 2; await reopened
            in_cgroup slice/service workload fire levels levels; finish",
        )
        .step("zen", "pmu zen4")
        .step(
            "ibs-filter",
            &collect("--filter 'event == stores || level == ram'", "mixed"),
        )
        .step(
            "ibs-user",
            &collect("--all-user -C 1 --filter 'weight < 400'", "mixed mixed"),
        )
        .step("ibs-kernel", &collect("--all-kernel", "mixed"))
        .step("ibs-blocked", "memlens --filter 'blocked == data'")
        .step(
            "v1",
            "umount /sys/fs/cgroup; mount -t cgroup -o none,name=old none /sys/fs/cgroup
            mkdir /sys/fs/cgroup/old",
        )
        .step("v1-select", "memlens --duration 1ms --cgroup /old")
        .step("v1-group", "memlens --duration 1ms --by cgroup")
        .step(
            "v1-default",
            "start memlens -I 1h --format json -F 1000; workload fire mixed; finish",
        )
}

static GUEST: BothKernels = BothKernels::new(guest);

fn kept(outputs: &Outputs, step: &str) -> u64 {
    counter(&[outputs.step(step).json()], "aggregated")
}

#[test]
#[ignore = "needs QEMU"]
fn keeps_the_same_samples_as_perf() {
    let outputs = GUEST.linux_6_12();
    let perf = outputs.step("perf");
    let perf = perf.success().stdout.split_whitespace();
    let perf: BTreeSet<_> = perf.map(|ip| format!("0x{ip}")).collect();
    assert!((200..800).contains(&perf.len()), "perf kept {}", perf.len());
    let summary = outputs.step("memlens").json();
    let ours: BTreeSet<_> = rows(&summary).iter().map(|row| key(row, "ip")).collect();
    assert_eq!(ours, perf);
}

#[test]
#[ignore = "needs QEMU"]
fn the_largest_filters_load_with_the_widest_key() {
    for (_, outputs) in GUEST.each() {
        assert_eq!(
            [kept(outputs, "largest"), kept(outputs, "broadest")],
            [5, 5]
        );
    }
}

#[test]
#[ignore = "needs QEMU"]
fn events_confined_to_a_cgroup_spare_other_tasks_and_survive_hotplug() {
    for (_, outputs) in GUEST.each() {
        let summary = [outputs.step("enclosed").json()];
        assert_eq!(
            ["seen", "aggregated"].map(|it| counter(&summary, it)),
            [24, 24]
        );
    }
}

#[test]
#[ignore = "needs QEMU"]
fn ibs_is_filtered_by_event_level_mode_and_cpu() {
    for (_, outputs) in GUEST.each() {
        let events = totals(&[outputs.step("ibs-filter").json()], "event", "/samples");
        assert_eq!(events, [("loads".into(), 3), ("stores".into(), 8)].into());
        // IBS times only the load that missed L1.
        assert_eq!(
            [kept(outputs, "ibs-user"), kept(outputs, "ibs-kernel")],
            [1, 2]
        );
        let blocked = outputs.step("ibs-blocked");
        assert!(blocked.refusal().contains("never reported"), "{blocked}");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn with_only_cgroup_v1_cgroups_are_refused_and_the_rest_works() {
    for (_, outputs) in GUEST.each() {
        for step in ["v1-select", "v1-group"].map(|step| outputs.step(step)) {
            assert!(step.refusal().contains("only cgroup v1"), "{step}");
        }
        let summary = outputs.step("v1-default").json();
        assert!(
            rows(&summary)
                .iter()
                .all(|row| row["key"]["cgroup"].is_null()),
            "{summary}"
        );
        assert_eq!(kept(outputs, "v1-default"), 15);
    }
}
