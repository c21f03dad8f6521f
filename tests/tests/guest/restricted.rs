//! Hosts that allow less: few capabilities or descriptors, no BTF, lockdown, cgroup v1 alone.

use memlens_tests::Output;
use memlens_tests::guest::source::intel::{L3_HIT, PLAIN_LOAD};
use memlens_tests::guest::{BothKernels, Guest, Kernel};
use memlens_tests::summary::{counter, totals};
use serde_json::json;

static GUESTS: BothKernels = BothKernels::new(guest);

/// The command waits for its scenario until events for every task have replaced its own.
const SET_ID: &str = r#"
    cp /usr/bin/workload /tmp/set-id; chgrp 1000 /tmp/set-id; chmod g+s /tmp/set-id; mkfifo later
    memlens --by cgroup --format json -- /tmp/set-id fire later &
    exec 3>later
    reopened() { [ "$(grep -c '"enabled":1.*"task":0' /proc/testpmu/events)" = 12 ]; }
    await reopened
    workload fire ten
    cat ten >&3; exec 3>&-; wait $!"#;

fn as_user(capabilities: &str) -> String {
    format!(
        "/usr/bin/setpriv --reuid 1000 --regid 1000 --clear-groups \
         --inh-caps -all{capabilities} --ambient-caps -all{capabilities}"
    )
}

fn guest(kernel: Kernel) -> Guest {
    let collect = |prefix: &str| {
        format!(
            "start {prefix} memlens --by cgroup -I 1h --format json
            in_cgroup service workload fire ten
            finish"
        )
    };
    let briefly = "memlens --duration 100ms";
    let least = as_user(",+bpf,+perfmon");
    let paranoid = "/proc/sys/kernel/perf_event_paranoid";
    let lockdown = "/sys/kernel/security/lockdown";
    let steps = [
        (
            "nobody",
            format!("pmu sapphirerapids; {} {briefly}", as_user("")),
        ),
        ("paranoid", format!("echo 3 >{paranoid}; {least} {briefly}")),
        ("least", format!("echo 2 >{paranoid}; {}", collect(&least))),
        ("soft-limit", collect("prlimit --nofile=20:1024")),
        ("hard-limit", format!("prlimit --nofile=20:20 {briefly}")),
        ("no-memlock", collect("prlimit --memlock=0:0")),
        ("huge-table", format!("{briefly} --table-size 1048576")),
        ("set-id", SET_ID.to_owned()),
        (
            "no-btf",
            format!("unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf; {briefly}'"),
        ),
        (
            "integrity",
            format!("echo integrity >{lockdown}; {}", collect("")),
        ),
        (
            "confidentiality",
            format!("echo confidentiality >{lockdown}; {}", collect("")),
        ),
    ];
    let guest = Guest::new(kernel)
        .cpus(4)
        .program("/usr/bin/setpriv")
        .program("/usr/bin/prlimit")
        .file("ten", ten_loads());
    (steps.iter()).fold(guest, |guest, (name, script)| guest.step(name, script))
}

fn ten_loads() -> String {
    format!("data_src={:#x} weight=99 repeat=10\n", PLAIN_LOAD | L3_HIT)
}

#[track_caller]
fn assert_collected(output: &Output) {
    let found = totals(&output.json_lines(), "cgroup", "/samples");
    assert_eq!(json!(found), json!({"/service": 10}), "{output}");
}

#[test]
#[ignore = "needs QEMU"]
fn missing_privileges_are_named() {
    for (_, outputs) in GUESTS.each() {
        outputs
            .step("nobody")
            .says("CAP_BPF")
            .says("CAP_PERFMON")
            .refusal();
        // Debian's level 3 asks for more than those two.
        outputs
            .step("paranoid")
            .says("perf_event_paranoid")
            .refusal();
    }
}

#[test]
#[ignore = "needs QEMU"]
fn bpf_and_perfmon_capabilities_are_enough() {
    for (_, outputs) in GUESTS.each() {
        assert_collected(&outputs.step("least"));
    }
}

#[test]
#[ignore = "needs QEMU"]
fn soft_limits_do_not_get_in_the_way() {
    for (_, outputs) in GUESTS.each() {
        assert_collected(&outputs.step("soft-limit"));
        assert_collected(&outputs.step("no-memlock"));
    }
}

#[test]
#[ignore = "needs QEMU"]
fn running_out_of_descriptors_is_not_blamed_on_permissions() {
    for (_, outputs) in GUESTS.each() {
        let output = outputs.step("hard-limit");
        assert!(
            !output.says("ulimit").refusal().contains("CAP_"),
            "{output}"
        );
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_table_that_does_not_fit_is_not_blamed_on_permissions() {
    for (_, outputs) in GUESTS.each() {
        let output = outputs.step("huge-table");
        // A gibibyte for each of four CPUs, less what rounding to whole banks leaves over.
        let refusal = output.says("4194292 KiB").says("--table-size").refusal();
        assert!(!refusal.contains("CAP_"), "{output}");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_command_that_gains_privileges_is_still_sampled() {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step("set-id").json_lines();
        assert_eq!(
            ["aggregated", "reopened"].map(|it| counter(&summaries, it)),
            [10, 8]
        );
    }
}

#[test]
#[ignore = "needs QEMU"]
fn missing_btf_names_the_kernel_option() {
    for (_, outputs) in GUESTS.each() {
        outputs
            .step("no-btf")
            .says("CONFIG_DEBUG_INFO_BTF")
            .refusal();
    }
}

#[test]
#[ignore = "needs QEMU"]
fn lockdown_works_where_it_can_and_explains_elsewhere() {
    for (_, outputs) in GUESTS.each() {
        assert_collected(&outputs.step("integrity"));
    }
    assert_collected(&GUESTS.linux_6_12().step("confidentiality"));
    GUESTS
        .linux_6_1()
        .step("confidentiality")
        .says("lockdown")
        .refusal();
}

#[test]
#[ignore = "needs QEMU"]
fn cgroup_v1_alone_never_shows_every_container_as_one() {
    let setup = "pmu skylake
        umount /sys/fs/cgroup
        mount -t cgroup -o cpu,perf_event none /sys/fs/cgroup
        mkdir /sys/fs/cgroup/service";
    let by_level = "start memlens --by level -I 1h --format json; workload fire ten; finish";
    let outputs = Guest::new(Kernel::Linux6_12)
        .file("ten", ten_loads())
        .step("setup", setup)
        .step("by-cgroup", "memlens --by cgroup --duration 100ms")
        .step("scope", "memlens --cgroup /service --duration 100ms")
        .step("by-level", by_level)
        .step("default", "memlens -- sh -c 'cat ten >/proc/testpmu/fire'")
        .step(
            "hybrid",
            "mkdir v2; mount -t cgroup2 none v2; memlens -d 100ms --format json",
        )
        .boot();
    outputs.step("setup").success();
    outputs.step("hybrid").says("every task is in /").success();
    outputs.step("by-cgroup").says("v2").refusal();
    outputs.step("scope").says("v2").refusal();
    assert_eq!(
        counter(&outputs.step("by-level").json_lines(), "aggregated"),
        10
    );
    assert!(
        outputs
            .step("default")
            .says("v2")
            .success()
            .stdout
            .contains("L3")
    );
}
