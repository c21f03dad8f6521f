//! Contention, names of code and cgroups, and memory nodes, live through the test PMU.

use std::fs;

use memlens_tests::guest::{Access, BothKernels, Guest, Kernel, lines};
use memlens_tests::paths;
use memlens_tests::subject::Tally;
use memlens_tests::summary::number;
use serde_json::json;

const HITM: u64 = 0x106_6880_0842;
const LOAD: u64 = 0x102_6810_0142;
const STORE: u64 = 0x1e_0508_0144;

const CONTENTION: &str = "start memlens -I 1h --format json --contention";

fn access(data_src: u64, addr: u64, phys: u64) -> Access {
    let (weight, repeat) = (100, 20);
    Access {
        data_src,
        addr,
        phys,
        weight,
        repeat,
        ..Access::default()
    }
}

/// One of the distribution's own. busybox unpacks it if it is compressed.
fn module(kernel: Kernel, name: &str) -> Vec<u8> {
    let mut releases = fs::read_dir(paths::guest(kernel.name()).join("lib/modules")).unwrap();
    let modules = releases.next().unwrap().unwrap().path().join("kernel");
    let forms = ["ko", "ko.xz"].map(|it| modules.join(name).with_extension(it));
    forms.iter().find_map(|it| fs::read(it).ok()).unwrap()
}

static GUESTS: BothKernels = BothKernels::new(|kernel| {
    let counter = |addr| lines([STORE, HITM].map(|source| access(source, addr, 0)));
    Guest::new(kernel)
        .numa_nodes(&["0-1", ""])
        .file("dummy.ko", module(kernel, "drivers/net/dummy"))
        .file("ifb.ko", module(kernel, "drivers/net/ifb"))
        .file("overlay.ko", module(kernel, "fs/overlayfs/overlay"))
        .file("left", counter(0x7000))
        .file("right", counter(0x7008))
        .file("producer", lines([access(STORE, 0x7010, 0x10_0010)]))
        .file("consumer", lines([access(HITM, 0x9010, 0x10_0010)]))
        .file(
            "nodes",
            lines([0x100_0000, 0x3000_0000].map(|phys| access(LOAD, 0x7000, phys))),
        )
        .step(
            "threads",
            &format!("pmu skylake; {CONTENTION}; workload fire left right; finish"),
        )
        .step(
            "processes",
            &format!("{CONTENTION}; workload fire producer; workload fire consumer; finish"),
        )
        .step(
            "nodes",
            "start memlens -I 1h --format json --by node,mem_node; workload fire nodes; finish",
        )
        .step(
            "kernel",
            &format!(
                r#"start memlens -I 1h --format json --by symbol,dso,mapping,data_symbol
                grep -m1 ' T vfs_read$' /proc/kallsyms >symbols
                grep -m1 ' t [^_].*\[testpmu\]' /proc/kallsyms | tee /out/module >>symbols
                variable=$(grep -m1 ' D init_task$' /proc/kallsyms | cut -d' ' -f1 | sed 's/0$/8/')
                while read -r address _; do
                    fire "data_src={LOAD} weight=50 ip=0x$address addr=0x$variable"
                done <symbols
                finish"#
            ),
        )
        .step(
            "module",
            &format!(
                r#"in_function() {{ fire "data_src={LOAD} weight=50 ip=0x$1"; }}
                address_of() {{ grep -m1 " $1\b" /proc/kallsyms | cut -d' ' -f1; }}
                start memlens -I 200ms --format json --by symbol,dso >/out/summaries
                in_function "$(address_of vfs_read)"
                await grep -q vfs_read /out/summaries
                insmod dummy.ko
                transmit=$(address_of dummy_xmit)
                in_function "$transmit"
                await grep -q dummy_xmit /out/summaries
                kill -STOP $PROFILER
                in_function "$transmit"
                rmmod dummy
                insmod ifb.ko
                kill -CONT $PROFILER
                finish"#
            ),
        )
        .step(
            "restricted",
            &format!(
                r#"echo 2 >/proc/sys/kernel/kptr_restrict
                start memlens -I 1h --format json --by symbol
                fire "data_src={LOAD} weight=50 ip=0x$(head -1 symbols | cut -d' ' -f1)"
                finish
                echo 0 >/proc/sys/kernel/kptr_restrict"#
            ),
        )
        .step(
            "overlay",
            "insmod overlay.ko; mkdir top bottom merged
            for layer in top bottom; do mount -t tmpfs none $layer; done
            cp /usr/bin/workload bottom
            mount -t overlay -o xino=on,lowerdir=top:bottom none merged
            memlens -e page-faults -c 1 --format json --by dso,symbol -- \
                sh -c 'merged/workload faults 100 >/dev/null'",
        )
        .step(
            "stack",
            "start memlens -I 1h --format json --by stack; workload fire left; finish",
        )
        .step(
            "v1",
            "mkdir v1; mount -t cgroup -o none,name=old none v1; mkdir v1/container
            memlens --duration 1ms --by cgroup",
        )
        .step(
            "hybrid",
            &format!(
                r#"cgroups=$(seq 30 | sed s,^,/sys/fs/cgroup/new,)
                mkdir $cgroups
                start memlens -I 1h --format json --by cgroup
                mkdir $(seq 200 | sed s,^,v1/old,)
                stat -c %i $cgroups v1/old* | sort | uniq -d >/out/shared-ids
                for cgroup in $cgroups /sys/fs/cgroup; do
                    echo 0 >$cgroup/cgroup.procs
                    fire "data_src={LOAD} weight=50"
                done
                finish"#
            ),
        )
        .step(
            "hotplug",
            "start memlens -I 1h --format json --by dso
            for state in 0 1; do echo $state >/sys/devices/system/cpu/cpu1/online; done
            sleep 2; on_cpu 1 workload fire left; finish",
        )
});

#[test]
#[ignore = "needs QEMU"]
fn two_threads_on_one_line_share_falsely() {
    for (_, outputs) in GUESTS.each() {
        let lines = outputs.step("threads").json()["contention"].take();
        let line = &lines[0];
        let found = json!([
            line["address"],
            line["hitm"],
            line["stores"],
            line["sharing"],
            lines[1]
        ]);
        assert_eq!(found, json!(["0x7000", 40, 40, "false", null]));
        let cpus = [0, 1].map(|index| &line["offsets"][index]["cpus"]);
        assert_eq!(json!(cpus), json!([[0], [1]]));
    }
}

#[test]
#[ignore = "needs QEMU"]
fn processes_are_joined_by_physical_address() {
    let line = GUESTS.linux_6_12().step("processes").json()["contention"][0].take();
    let found = json!([
        line["physical_address"],
        line["hitm"],
        line["stores"],
        line["sharing"]
    ]);
    assert_eq!(found, json!(["0x100000", 20, 20, "true"]));
}

#[test]
#[ignore = "needs QEMU"]
fn memory_on_a_node_without_cpus_has_that_node() {
    let tally = Tally::of(&[GUESTS.linux_6_12().step("nodes").json()], "node,mem_node");
    assert_eq!(json!(tally.0), json!({"0 0": 20, "0 1": 20}));
}

#[test]
#[ignore = "needs QEMU"]
fn the_kernel_and_its_modules_are_named() {
    for (_, outputs) in GUESTS.each() {
        let tally = Tally::of(&[outputs.step("kernel").json()], "symbol,dso,mapping");
        let data = Tally::of(&[outputs.step("kernel").json()], "data_symbol");
        assert_eq!(json!(data.0), json!({"init_task+0x8": 2}));
        let listed = outputs.text("module");
        let in_module = format!(
            "{} [testpmu] [kernel]",
            listed.split_whitespace().nth(2).unwrap()
        );
        assert_eq!(
            json!(tally.0),
            json!({"vfs_read [kernel] [kernel]": 1, in_module: 1})
        );
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_module_is_named_once_loaded_and_never_after_its_successor() {
    for (_, outputs) in GUESTS.each() {
        outputs.step("module").success();
        let summaries = outputs.text("summaries");
        let summaries = summaries
            .lines()
            .map(|it| serde_json::from_str(it).unwrap());
        let tally = Tally::of(&summaries.collect::<Vec<_>>(), "symbol,dso");
        let unnamed = tally.sum(|it| it.starts_with("[kernel]+0x"));
        let named = ["vfs_read [kernel]", "dummy_xmit [dummy]"].map(|it| tally.0[it]);
        assert_eq!((named, unnamed), ([1, 1], 1), "{tally:?}");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn hidden_kernel_addresses_give_no_names_and_a_reason() {
    for (_, outputs) in GUESTS.each() {
        let summary = outputs.step("restricted").says("kptr_restrict").json();
        let tally = Tally::of(&[summary], "symbol");
        assert_eq!(
            tally.sum(|it| it.starts_with("[kernel]+0xffff")),
            1,
            "{tally:?}"
        );
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_program_in_an_overlay_of_several_file_systems_is_named() {
    for (_, outputs) in GUESTS.each() {
        let tally = Tally::of(&[outputs.step("overlay").json()], "dso,symbol");
        let unnamed = tally.sum(|it| it.starts_with("workload workload+0x"));
        assert!(
            tally.sum(|it| it.starts_with("workload ")) >= unnamed + 100,
            "{tally:?}"
        );
    }
}

#[test]
#[ignore = "needs QEMU"]
fn on_a_hybrid_host_v1_cgroups_are_mentioned_and_never_lend_their_names() {
    for (_, outputs) in GUESTS.each() {
        outputs.step("v1").says("keeps its cgroups in v1");
        assert_ne!(outputs.text("shared-ids"), "");
        let tally = Tally::of(&[outputs.step("hybrid").json()], "cgroup");
        let names = (1..=30).map(|it| format!("/new{it}")).chain(["/".into()]);
        assert_eq!(tally.0, names.map(|name| (name, 1)).collect());
    }
}

#[test]
#[ignore = "needs QEMU"]
fn the_kernel_unwinds_only_when_stacks_are_asked_for() {
    const CALLCHAIN: u64 = 1 << 5;
    for (_, outputs) in GUESTS.each() {
        let unwinds = |step| number(&outputs.events(step)[0], "/sample_type") & CALLCHAIN != 0;
        assert_eq!(
            ["threads", "kernel", "stack"].map(unwinds),
            [false, false, true]
        );
        let stacks = Tally::of(&[outputs.step("stack").json()], "stack");
        assert_eq!(stacks.sum(|stack| stack != "null"), 40, "{stacks:?}");
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_cpu_that_came_back_is_followed() {
    for (_, outputs) in GUESTS.each() {
        let tally = Tally::of(&[outputs.step("hotplug").json()], "dso");
        assert_eq!(json!(tally.0), json!({"libc.so.6": 40}));
    }
}

mod recordings {
    use std::collections::BTreeMap;

    use memlens_tests::contention::assert_authors_report;
    use memlens_tests::recordings;

    use super::*;

    /// Adds a step in which each recorded thread is played by a thread of one process.
    fn replay(mut guest: Guest, name: &str) -> Guest {
        let mut threads = BTreeMap::<u32, Vec<Access>>::new();
        for sample in recordings::samples(&format!("intel-coffeelake-c2c-{name}")) {
            threads
                .entry(sample.tid)
                .or_default()
                .push((&sample).into());
        }
        for (tid, accesses) in threads {
            guest = guest.file(&format!("{name}.{tid}"), lines(accesses));
        }
        guest.step(
            name,
            &format!("pmu skylake; {CONTENTION} --ldlat 3; workload fire {name}.*; finish"),
        )
    }

    #[test]
    #[ignore = "needs QEMU"]
    fn a_live_replay_agrees_with_the_authors_report() {
        let outputs = replay(replay(Guest::new(Kernel::Linux6_12), "hitm"), "fixed").boot();
        assert_authors_report(&outputs.step("hitm").json());
        assert_eq!(outputs.step("fixed").json()["contention"], json!([]));
    }
}
