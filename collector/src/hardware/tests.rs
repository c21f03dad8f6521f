//! Plans for machines that exist only as sysfs fixtures. The encodings are those of Linux's drivers.

use std::fs;

use expect_test::{Expect, expect};

use super::{EventRequest, Host, Plan, Wishes};

const INTEL_FORMATS: &str = "format/event config:0-7;format/umask config:8-15,40-47;\
    format/ldlat config1:0-15;caps/max_precise 3";
const ICE_LAKE: &str = "events/mem-loads event=0xcd,umask=0x1,ldlat=3;\
    events/mem-stores event=0xd0,umask=0x82";
const REDWOOD_COVE: &str = "events/mem-loads event=0xcd,umask=0x1,ldlat=3;\
    events/mem-stores event=0xcd,umask=0x2";
const AUX: &str = "events/mem-loads-aux event=0x03,umask=0x82";
const GRACEMONT: &str = "events/mem-loads event=0xd0,umask=0x5,ldlat=3;\
    events/mem-stores event=0xd0,umask=0x6";

/// `files` and each PMU's are `PATH CONTENT;...`.
fn check(kernel: &str, files: &str, pmus: &[(&str, &[&str])], events: &str, expected: Expect) {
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

#[test]
fn tickless_cpus_get_a_period_and_a_lowered_limit_is_obeyed() {
    let ibs: &[(&str, &[&str])] = &[("ibs_op", &["format/cnt_ctl config:19"])];
    check(
        "6.12.0",
        "sys/devices/system/cpu/nohz_full 2-7",
        ibs,
        "",
        expect![[r#"
        loads ibs_op/config=0x80000/ Period(2097152) [weight ins_lat]
        stores ibs_op/config=0x80000/ Period(2097152) [weight ins_lat]
    "#]],
    );
    check(
        "6.12.0",
        "proc/sys/kernel/perf_event_max_sample_rate 250",
        ibs,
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
