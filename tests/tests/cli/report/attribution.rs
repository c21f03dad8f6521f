//! A sample gets what held at its time, wherever in the file the records of that stand.

use memlens_tests::perfdata::sampled::*;
use memlens_tests::perfdata::{Event, Machine, RAM_LOAD, Recording, Sample};

use super::{report, run, run_piped, sums, weights};

fn at(time: u64, pid: u32, tid: u32, weight: u64) -> Sample {
    Sample {
        time,
        pid,
        tid,
        weight,
        ..Sample::default()
    }
}

/// A shell starts a program, which starts a thread, swaps a library and exits; then its pid is
/// used again. Each sample's weight is a bit of its own.
fn story() -> Recording {
    let mut recording = Recording::skylake();
    // Enough that what follows is past the part that is read first.
    (0..2000).for_each(|_| _ = recording.sample(&at(1, 9, 9, 0)));
    recording
        .comm(0, 9, 9, "other")
        .comm(0, 100, 100, "sh")
        .mmap(0, 100, 0x40_0000, 0x10000, "/bin/sh")
        .round()
        .round()
        .round()
        // One CPU's samples, with records that another CPU wrote following a round later.
        .sample(&at(25, 200, 200, 2))
        .sample(&at(15, 200, 200, 1))
        .sample(&at(35, 200, 201, 4))
        .sample(&Sample {
            cgroup: 7,
            cpu: 3,
            ..at(55, 200, 201, 8)
        })
        .sample(&at(75, 200, 200, 16))
        .round()
        .mmap(50, 200, 0x40_0000, 0x10000, "/lib/second.so")
        .comm(40, 200, 201, "worker")
        .fork(70, 9, 200, 200)
        .exit(60, 200, 200)
        .cgroup(45, 7, "/system.slice/late.service")
        .fork(10, 100, 200, 200)
        .exec(20, 200, "app")
        .mmap(21, 200, 0x40_0000, 0x10000, "/lib/first.so")
        .fork(30, 200, 200, 201)
        .round();
    recording
}

#[test]
fn names_and_mappings_follow_forks_execs_and_reuse() {
    let keys = "process,comm,dso";
    let expected = [
        "app app first.so: 6",
        "app worker second.so: 8",
        "other other null: 16",
        "sh sh sh: 1",
    ];
    assert_eq!(weights(&story().file(), keys, ""), expected);
    let piped = run_piped(&story().pipe(), &format!("--by {keys}")).json();
    assert_eq!(sums(&piped, keys, "/weight/sum"), expected);
}

#[test]
fn filters_and_scopes_see_the_same() {
    let file = story().file();
    for (options, weight) in [
        ("--filter comm==app", 6),
        ("--filter unit==late.service", 8),
        ("--cgroup late.service", 8),
        ("--exclude-cgroup /system.slice", 23),
        ("--min-weight 8", 24),
        ("--pid 100", 15),
        ("--cpu 2-5", 8),
        ("--all-user", 31),
    ] {
        assert_eq!(
            weights(&file, "op", options),
            [format!("LOAD: {weight}")],
            "{options}"
        );
    }
    assert_eq!(report(&file, "--all-kernel")["samples"]["filtered"], 2005);
    assert!(
        run(&file, "--cgroup /system.slise")
            .refusal()
            .contains("/system.slice/late.service")
    );
}

#[test]
fn a_scope_that_was_not_recorded_is_refused_with_the_fix() {
    let mut recording =
        Recording::new(Machine::skylake(), [Event::loads().sampling(IP | DATA_SRC)]);
    let file = recording.sample(&Sample::default()).file();
    for (options, advice) in [
        ("--cgroup /a", "--all-cgroups"),
        ("--cpu 1", "--sample-cpu"),
        ("-I 1s", "record with -T"),
        ("--filter phys_addr>0", "was not recorded"),
    ] {
        assert!(run(&file, options).refusal().contains(advice), "{options}");
    }
}

#[test]
fn stacks_tell_callers_apart() {
    let mut recording = Recording::new(
        Machine::skylake(),
        [Event::loads().sampling(MEMORY | CALLCHAIN)],
    );
    for (start, path) in [
        (0x40_0000, "/leaf.so"),
        (0x50_0000, "/a.so"),
        (0x60_0000, "/b.so"),
    ] {
        recording.mmap(1, 100, start, 0x10000, path);
    }
    for (caller, weight) in [(0x50_0011, 1), (0x60_0011, 2), (0x50_0011, 4)] {
        recording.sample(&Sample {
            callers: vec![caller],
            data_src: RAM_LOAD,
            ..at(9, 100, 100, weight)
        });
    }
    let expected = ["a.so+0x10;leaf.so+0x1000: 5", "b.so+0x10;leaf.so+0x1000: 2"];
    assert_eq!(weights(&recording.file(), "stack", ""), expected);
}

const MODULES: u64 = 0xffff_ffff_c000_0000;

#[test]
fn modules_are_named_as_the_kernel_names_them() {
    let mut recording = Recording::skylake();
    let paths = [
        "/lib/modules/6.12.0/kernel/sound/core/snd-timer.ko.xz",
        "/lib/modules/6.12.0/kernel/fs/xfs/xfs.ko",
        "[nf_tables]",
    ];
    for (index, path) in (0..).zip(paths) {
        let start = MODULES + (index << 16);
        recording.kernel_mmap(start, 0x8000, path).sample(&Sample {
            ip: start + 0x40,
            ..at(9, 100, 100, 1 << index)
        });
    }
    let expected = ["[nf_tables]: 4", "[snd_timer]: 1", "[xfs]: 2"];
    assert_eq!(weights(&recording.file(), "dso", ""), expected);
}

#[test]
fn deferred_callers_join_the_samples_that_hold_their_cookie() {
    const DEFERRED: u64 = -640_i64 as u64;
    let events = [Event::loads().sampling(MEMORY | CALLCHAIN)];
    let mut recording = Recording::new(Machine::skylake(), events);
    recording
        .kernel_mmap(MODULES, 0x8000, "[xfs]")
        .mmap(1, 100, 0x50_0000, 0x10000, "/a.so");
    for (cookie, weight) in [(0x1_0000_0001, 1), (0x1_0000_0002, 2), (0x1_0000_0003, 4)] {
        recording.sample(&Sample {
            ip: MODULES + 0x40,
            callers: vec![DEFERRED, cookie],
            ..at(9, 100, 100, weight)
        });
    }
    recording
        .round()
        .deferred_callers(10, 0x1_0000_0001, &[0x50_0010])
        .deferred_callers(11, 0x1_0000_0002, &[0x50_0010]);
    let expected = ["[xfs]+0x40: 4", "a.so+0x10;[xfs]+0x40: 3"];
    assert_eq!(weights(&recording.file(), "stack", ""), expected);
}
