//! The machine, and what live collection needs of its kernel and of the user.

use anyhow::Result;

use super::Item;
use crate::hardware::Host;

const CAP_SYS_ADMIN: u32 = 21;
const CAP_SYSLOG: u32 = 34;
const CAP_PERFMON: u32 = 38;
const CAP_BPF: u32 = 39;

/// Nothing here names the host or its user, so it can go into a public report.
pub fn facts(host: &Host) -> Vec<Item> {
    let fields = |names: &[&str]| {
        let found = |name: &&str| Some(format!("{name} {}", host.cpu_info(name)?));
        names.iter().filter_map(found).collect::<Vec<_>>()
    };
    let mut cpu = Vec::from_iter(host.cpu_info("model name").or(host.cpu_info("cpu")));
    cpu.extend(fields(&["cpu family", "model", "stepping", "microcode"]));
    cpu.extend(fields(&["CPU implementer", "CPU part", "CPU revision"]));
    cpu.extend(host.is_virtual().then(|| "in a virtual machine".to_owned()));
    let read = |path| host.read(path).unwrap_or_else(|| "unknown".to_owned());
    let (cpus, nodes) = (
        "sys/devices/system/cpu/online",
        "sys/devices/system/node/online",
    );
    let mut pmus: Vec<_> = host.pmus.iter().map(|pmu| pmu.name.as_str()).collect();
    // A server has dozens of these, and none samples.
    pmus.retain(|name| !name.starts_with("uncore"));
    let version = format!(
        "{} for {}",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::ARCH
    );
    vec![
        Item::new("memlens", "", version),
        Item::new("kernel", "", read("proc/sys/kernel/osrelease")),
        Item::new("CPU", "", cpu.join(", ")),
        Item::new(
            "online",
            "",
            format!("CPUs {}, NUMA nodes {}", read(cpus), read(nodes)),
        ),
        Item::new("PMUs", "", pmus.join(", ")),
    ]
}

pub fn requirements(host: &Host, started: Result<u64>) -> Vec<Item> {
    let started = started.map(|bytes| {
        format!(
            "the events opened, and the table takes {} KiB of kernel memory",
            bytes >> 10
        )
    });
    vec![
        Item::answer("privileges", privileges(host)),
        Item::answer("kernel BTF", btf(host)),
        Item::answer("free of lockdown", lockdown(host)),
        Item::answer("sampling rate", sampling_rate(host)),
        Item::answer("starts", started.map_err(|error| format!("{error:#}"))),
    ]
}

fn has_capability(host: &Host, capability: u32) -> bool {
    let status = host.read("proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|it| u64::from_str_radix(it.trim(), 16).ok());
    effective.is_some_and(|bits| bits >> capability & 1 != 0)
}

fn privileges(host: &Host) -> Result<String, String> {
    let has = |capability| has_capability(host, capability);
    let paranoid = host.sysctl("perf_event_paranoid").unwrap_or(2);
    if has(CAP_SYS_ADMIN) {
        Ok("CAP_SYS_ADMIN".to_owned())
    } else if !has(CAP_BPF) || !has(CAP_PERFMON) {
        Err(
            "run memlens with sudo, or give it CAP_BPF and CAP_PERFMON. Reading files with \
             report, top and diff needs neither"
                .to_owned(),
        )
    } else if paranoid > 2 {
        Ok(format!(
            "CAP_BPF and CAP_PERFMON; but kernel.perf_event_paranoid is {paranoid}, at which \
             Debian's kernels want CAP_SYS_ADMIN"
        ))
    } else {
        Ok("CAP_BPF and CAP_PERFMON".to_owned())
    }
}

fn btf(host: &Host) -> Result<String, String> {
    match host.has("sys/kernel/btf/vmlinux") {
        true => Ok(String::new()),
        false => Err(
            "/sys/kernel/btf/vmlinux is missing: use a kernel built with \
                      CONFIG_DEBUG_INFO_BTF, or in a container, mount /sys"
                .to_owned(),
        ),
    }
}

fn lockdown(host: &Host) -> Result<String, String> {
    let modes = host
        .read("sys/kernel/security/lockdown")
        .unwrap_or_default();
    match modes.contains("[confidentiality]") {
        false => Ok(String::new()),
        true => Err(
            "confidentiality lockdown can keep eBPF programs from reading samples: \
                     boot with lockdown=integrity"
                .to_owned(),
        ),
    }
}

fn sampling_rate(host: &Host) -> Result<String, String> {
    match host.sysctl("perf_event_max_sample_rate") {
        None => Err("this kernel has no perf events (CONFIG_PERF_EVENTS)".to_owned()),
        Some(rate @ 1000..) => Ok(format!("up to {rate} Hz")),
        Some(rate) => Err(format!(
            "only {rate} Hz: the kernel lowers its limit when interrupts are slow. Raise it with \
             `sysctl kernel.perf_event_max_sample_rate=10000`"
        )),
    }
}

pub fn cgroups(host: &Host) -> Result<String, String> {
    let mounts = host.read("proc/self/mountinfo").unwrap_or_default();
    match mounts.contains(" - cgroup2 ") {
        true => Ok(String::new()),
        false => Err("no cgroup v2 hierarchy is mounted: boot with \
                      systemd.unified_cgroup_hierarchy=1, or in a container, mount /sys/fs/cgroup"
            .to_owned()),
    }
}

pub fn kernel_symbols(host: &Host) -> Result<String, String> {
    let restriction = host.sysctl("kptr_restrict").unwrap_or(0);
    let open_to_all = restriction == 0 && host.sysctl("perf_event_paranoid") <= Some(1);
    if restriction >= 2 {
        Err("kernel.kptr_restrict hides them from everyone: set it to 1".to_owned())
    } else if open_to_all || has_capability(host, CAP_SYSLOG) {
        Ok(String::new())
    } else {
        Err("run memlens with sudo, or give it CAP_SYSLOG".to_owned())
    }
}
