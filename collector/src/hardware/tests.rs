//! Plans for machines that exist only as sysfs fixtures. The encodings are those of Linux's drivers.

use std::fs;

use expect_test::{Expect, expect};
use tempfile::TempDir;

use super::recorded::{Access, RecordedEvent};
use super::{CpuSet, EventRequest, Host, Plan, Wishes};
use crate::summary::{Facet, Rate};

pub const INTEL_FORMATS: &str = "format/event config:0-7;format/umask config:8-15,40-47;\
    format/ldlat config1:0-15;caps/max_precise 3";
const ICE_LAKE: &str = "events/mem-loads event=0xcd,umask=0x1,ldlat=3;\
    events/mem-stores event=0xd0,umask=0x82";
pub const REDWOOD_COVE: &str = "events/mem-loads event=0xcd,umask=0x1,ldlat=3;\
    events/mem-stores event=0xcd,umask=0x2";
pub const AUX: &str = "events/mem-loads-aux event=0x03,umask=0x82";
const GRACEMONT: &str = "events/mem-loads event=0xd0,umask=0x5,ldlat=3;\
    events/mem-stores event=0xd0,umask=0x6";

/// `files` and each PMU's are `PATH CONTENT;...`.
pub fn machine(kernel: &str, files: &str, pmus: &[(&str, &[&str])]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let write = |directory: &str, files: &str| {
        for (path, content) in files.split(';').filter_map(|file| file.split_once(' ')) {
            let path = root.path().join(directory).join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
    };
    write("", &format!("proc/sys/kernel/osrelease {kernel};{files}"));
    write("sys/bus/event_source/devices", "software/type 1");
    for (name, files) in pmus {
        let directory = format!("sys/bus/event_source/devices/{name}");
        write(&directory, &format!("type 4;{}", files.join(";")));
    }
    root
}

fn check(kernel: &str, files: &str, pmus: &[(&str, &[&str])], events: &str, expected: Expect) {
    let root = machine(kernel, files, pmus);
    let wishes = Wishes {
        events: EventRequest::parse_list(events).unwrap_or_default(),
        may_fall_back: true,
        ..Wishes::default()
    };
    let lines = match Plan::new(&Host::under(root.path()), &wishes) {
        Err(error) => vec![format!("{error:#}")],
        Ok(plan) => {
            let sources = plan.sources.iter().map(|source| {
                let parts: Vec<_> = source.latencies.iter().map(|part| part.name()).collect();
                let (name, opened, rate) = (&source.event, &source.opened_as, source.rate.unwrap());
                format!("{name} {opened} {rate:?} [{}]", parts.join(" "))
            });
            let leaders = plan.events.iter().filter_map(|event| event.leader);
            let leaders = leaders.map(|leader| format!("leader {:#x}", leader[0]));
            sources.chain(leaders).chain(plan.notices.clone()).collect()
        }
    };
    expected.assert_eq(&(lines.join("\n") + "\n"));
}

#[test]
fn intel_reads_only_the_parts_that_its_driver_writes() {
    check(
        "6.1.0-9",
        "",
        &[("cpu", &[INTEL_FORMATS, ICE_LAKE])],
        "",
        expect![[r#"
        loads cpu/config=0x1cd,config1=0x1e/pp Frequency(1000) [weight]
        stores cpu/config=0x82d0/pp Frequency(1000) []
    "#]],
    );
    let granite_rapids: &[(&str, &[&str])] = &[("cpu", &[INTEL_FORMATS, REDWOOD_COVE])];
    check(
        "6.1.0",
        "",
        granite_rapids,
        "loads",
        expect![[r#"
        loads cpu/config=0x1cd,config1=0x1e/pp Frequency(1000) [weight ins_lat]
    "#]],
    );
    check(
        "6.8.0",
        "",
        granite_rapids,
        "cpu/event=0xd1,umask=0x120,name=x,period=7/:R",
        expect![[r#"
        x cpu/config=0x100000020d1/pp Period(7) [retire_lat]
    "#]],
    );
}

#[test]
fn a_hybrid_is_planned_per_pmu() {
    let core: &[&str] = &[INTEL_FORMATS, REDWOOD_COVE, AUX, "cpus 0-15"];
    let atom: &[&str] = &[INTEL_FORMATS, GRACEMONT, "cpus 16-23"];
    check(
        "6.8.0",
        "",
        &[("cpu_core", core), ("cpu_atom", atom)],
        "loads",
        expect![[r#"
        cpu_atom/loads cpu_atom/config=0x5d0,config1=0x1e/pp Frequency(1000) [weight ins_lat]
        cpu_core/loads cpu_core/config=0x1cd,config1=0x1e/pp Frequency(1000) [weight ins_lat]
        leader 0x8203
    "#]],
    );
}

fn default_plan(root: &TempDir) -> (Host, Plan) {
    let host = Host::under(root.path());
    let plan = Plan::new(&host, &Wishes::default()).unwrap();
    (host, plan)
}

/// As on a Core i5-12400, or with the E-cores switched off in firmware.
#[test]
fn the_pmu_of_absent_cores_is_left_out() {
    let core: &[&str] = &[INTEL_FORMATS, REDWOOD_COVE, AUX, "cpus 0-11"];
    let atom: &[&str] = &[
        "format/event config:0-7;format/umask config:8-15;cpus ",
        GRACEMONT,
    ];
    check(
        "6.8.0",
        "",
        &[("cpu_core", core), ("cpu_atom", atom)],
        "",
        expect![[r#"
            loads cpu_core/config=0x1cd,config1=0x1e/pp Frequency(1000) [weight ins_lat]
            stores cpu_core/config=0x2cd/pp Frequency(1000) [weight ins_lat]
            leader 0x8203
        "#]],
    );
}

#[test]
fn a_precision_that_the_driver_has_not_probed_yet_is_not_believed() {
    let unprobed: &[(&str, &[&str])] = &[("cpu", &[INTEL_FORMATS, ICE_LAKE, "caps/max_precise 0"])];
    check(
        "6.1.0",
        "",
        unprobed,
        "loads",
        expect![[r#"
        loads cpu/config=0x1cd,config1=0x1e/pp Frequency(1000) [weight]
    "#]],
    );
    let guest = "proc/cpuinfo vendor_id : GenuineIntel\nflags : fpu hypervisor";
    check(
        "6.1.0",
        guest,
        unprobed,
        "loads",
        expect![[r#"
        this host cannot sample memory accesses: no cpu PMU offers mem-loads; this is a virtual machine, and most hide it. Page faults can be sampled anywhere, with -e page-faults
    "#]],
    );
}

#[test]
fn westmere_reports_the_tlb_and_locks_and_nehalem_does_not() {
    for (name, cpu_id, expected) in [
        ("nehalem", "GenuineIntel-6-46-6", false),
        ("westmere", "GenuineIntel-6-44-2", true),
    ] {
        let files = format!("events/mem-loads event=0x0b,umask=0x10,ldlat=3;caps/pmu_name {name}");
        let (_, plan) = default_plan(&machine("6.1.0", "", &[("cpu", &[INTEL_FORMATS, &files])]));
        let [live] = &plan.sources[..] else {
            panic!("{name} has only loads");
        };
        assert_eq!(live.opened_as, "cpu/config=0x100b,config1=0x1e/pp");
        let recorded = RecordedEvent {
            architecture: "x86_64",
            cpu_id,
            kernel_release: "6.1.0",
            pmu: "cpu",
            pmu_type: 4,
            config: [0x100b, 30, 0],
            precise: true,
            spe_core: None,
        };
        for source in [live, &recorded.describe(Access::Load)] {
            let found = [Facet::Tlb, Facet::Lock, Facet::Snoop].map(|it| source.reports(it));
            assert_eq!(found, [expected, expected, true], "{name}");
        }
    }
}

const IBS: &[(&str, &[&str])] = &[("ibs_op", &["format/cnt_ctl config:19"])];

#[test]
fn ibs_gets_a_period_that_every_driver_accepts() {
    let events = "ibs_op/period=10007,name=a/,ibs_op/period=20,name=b/";
    check(
        "6.15.0",
        "",
        IBS,
        events,
        expect![[r#"
        a:loads ibs_op/config=0x0/ Period(10000) [weight ins_lat]
        a:stores ibs_op/config=0x0/ Period(10000) [weight ins_lat]
        a:other ibs_op/config=0x0/ Period(10000) [weight ins_lat]
        b:loads ibs_op/config=0x0/ Period(144) [weight ins_lat]
        b:stores ibs_op/config=0x0/ Period(144) [weight ins_lat]
        b:other ibs_op/config=0x0/ Period(144) [weight ins_lat]
        sampling one in 10000: this PMU has no period of 10007
        sampling one in 144: this PMU has no period of 20
    "#]],
    );
}

#[test]
fn ibs_has_hops_only_where_its_driver_writes_them() {
    for (kernel, expected) in [("6.5.0", false), ("6.6.0", true)] {
        let (_, plan) = default_plan(&machine(kernel, "", IBS));
        assert_eq!(plan.sources[0].reports(Facet::Hops), expected, "{kernel}");
    }
}

#[test]
fn a_rate_follows_the_divisor_and_the_kernels_limit() {
    let limit = "proc/sys/kernel/perf_event_max_sample_rate";
    let root = machine("6.12.0", &format!("{limit} 100000"), IBS);
    let (host, mut plan) = default_plan(&root);
    for (allowed, divisor, fell, hertz) in [
        (100_000, 1, None, 1000),
        (100_000, 4, Some(true), 250),
        (500, 1, Some(false), 500),
        (500, 5000, Some(true), 1),
    ] {
        fs::write(root.path().join(limit), allowed.to_string()).unwrap();
        assert_eq!(plan.events[0].slow_by(&host, divisor), fell);
        assert_eq!(plan.events[0].source.rate, Some(Rate::Frequency(hertz)));
    }
}

#[test]
fn a_cpu_that_leaves_while_events_are_opened_is_passed_over() {
    let online = "sys/devices/system/cpu/online";
    let atom: &[&str] = &[INTEL_FORMATS, GRACEMONT, "cpus 4-7"];
    let root = machine("6.12.0", &format!("{online} 0-7"), &[("cpu_atom", atom)]);
    let (host, plan) = default_plan(&root);
    let chosen: CpuSet = "0-6".parse().unwrap();
    let open = |still_online: &str| {
        let open = |cpu| match cpu {
            5 => fs::write(root.path().join(online), still_online)
                .and(Err(std::io::Error::from_raw_os_error(libc::ENOENT))),
            _ => Ok(()),
        };
        plan.events[0].open_on_cpus(&host, Some(&chosen), |cpu| cpu == 4, open)
    };
    assert!(open("0-7").unwrap_err().to_string().contains("on CPU 5"));
    assert_eq!(open("0-4,6-7").unwrap(), [(6, ())]);
}

#[test]
fn tickless_cpus_get_a_period_and_a_lowered_limit_is_obeyed() {
    check(
        "6.12.0",
        "sys/devices/system/cpu/nohz_full 2-7",
        IBS,
        "",
        expect![[r#"
        loads ibs_op/config=0x80000/ Period(2097152) [weight ins_lat]
        stores ibs_op/config=0x80000/ Period(2097152) [weight ins_lat]
    "#]],
    );
    check(
        "6.12.0",
        "proc/sys/kernel/perf_event_max_sample_rate 250",
        IBS,
        "stores",
        expect![[r#"
        stores ibs_op/config=0x80000/ Frequency(250) [weight ins_lat]
        sampling at 250 Hz, not 1000: kernel.perf_event_max_sample_rate allows no more
    "#]],
    );
}

#[test]
fn a_missing_pmu_is_explained_and_a_named_event_never_falls_back() {
    check(
        "6.12.0",
        "proc/cpuinfo vendor_id : AuthenticAMD",
        &[],
        "",
        expect![[r#"
        page-faults software/config=0x2/ Frequency(1000) []
        this host cannot sample memory accesses: there is no ibs_op PMU; IBS is probably switched off in firmware: enable it in the BIOS setup.
        Sampling page faults instead, which have no level and no latency.
    "#]],
    );
    check(
        "6.12.0",
        "proc/cpuinfo CPU implementer : 0x41",
        &[],
        "loads",
        expect![[r#"
        this host cannot sample memory accesses: there is no arm_spe PMU; try `modprobe arm_spe_pmu`; the driver also needs kpti=off and SPE enabled in firmware, and most virtual machines hide it. Page faults can be sampled anywhere, with -e page-faults
    "#]],
    );
}

#[test]
fn an_event_without_a_pmu_is_one_name() {
    for text in ["name=x", " :p", "period=5", "name=x:p"] {
        assert!(EventRequest::parse_list(text).is_err(), "{text}");
    }
}
