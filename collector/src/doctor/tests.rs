//! The diagnosis of machines that are only directories.

use std::fs;

use super::*;

const HEALTHY: &[(&str, &str)] = &[
    (
        "proc/cpuinfo",
        "vendor_id: AuthenticAMD\ncpu family: 25\nflags: fpu ibs",
    ),
    ("proc/self/status", "CapEff:\t000000c400000000"),
    (
        "proc/self/mountinfo",
        "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
    ),
    ("proc/sys/kernel/osrelease", "6.12.0"),
    ("proc/sys/kernel/perf_event_max_sample_rate", "100000"),
    ("proc/sys/kernel/perf_event_paranoid", "2"),
    ("sys/kernel/btf/vmlinux", "-"),
    ("sys/bus/event_source/devices/software/type", "1"),
    (IBS, "11"),
    (
        "sys/bus/event_source/devices/ibs_op/format/cnt_ctl",
        "config:19",
    ),
    (ZEN_4, "1"),
];
const IBS: &str = "sys/bus/event_source/devices/ibs_op/type";
const ZEN_4: &str = "sys/bus/event_source/devices/ibs_op/caps/zen4_ibs_extensions";

/// The item `name` of a healthy Zen 4 host with one file changed. An empty file is left out.
fn item(name: &str, changed: (&str, &str)) -> Item {
    let root = tempfile::tempdir().unwrap();
    let files = HEALTHY.iter().filter(|file| file.0 != changed.0);
    for (path, text) in files.chain([&changed]).filter(|file| !file.1.is_empty()) {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let host = Host::under(root.path());
    let topics = examine(&host, &plan(&host).unwrap(), Ok(1 << 20));
    let mut items = topics.into_iter().flat_map(|topic| topic.items);
    items.find(|item| item.name == name).expect(name)
}

#[test]
fn each_fault_turns_one_answer_and_names_its_fix() {
    let lockdown = (
        "sys/kernel/security/lockdown",
        "none integrity [confidentiality]",
    );
    let slow = ("proc/sys/kernel/perf_event_max_sample_rate", "250");
    for (name, fault, fix) in [
        (
            "privileges",
            ("proc/self/status", "CapEff:\t0000004000000000"),
            "CAP_BPF",
        ),
        (
            "kernel BTF",
            ("sys/kernel/btf/vmlinux", ""),
            "CONFIG_DEBUG_INFO_BTF",
        ),
        ("free of lockdown", lockdown, "lockdown=integrity"),
        ("sampling rate", slow, "sysctl"),
        (
            "cgroup",
            ("proc/self/mountinfo", "1 0 0:1 / /c rw - cgroup cgroup rw"),
            "unified",
        ),
        (
            "kernel symbols",
            ("proc/sys/kernel/kptr_restrict", "2"),
            "kptr_restrict",
        ),
        (
            "page size, mem_node",
            ("proc/sys/kernel/osrelease", "6.1.0-9"),
            "6.3",
        ),
        ("contention", (ZEN_4, ""), "Zen 3"),
        ("level", (IBS, ""), "memory PMU"),
    ] {
        assert_eq!(item(name, ("", "")).status, "yes", "{name}");
        let item = item(name, fault);
        assert!(item.status == "no" && item.detail.contains(fix), "{item:?}");
    }
}

#[test]
fn a_missing_pmu_is_explained() {
    assert!(item("loads, stores", (IBS, "")).detail.contains("firmware"));
    assert_eq!(item("page-faults", (IBS, "")).status, "yes");
}
