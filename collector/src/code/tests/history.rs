//! Address spaces over time.

use super::*;
use crate::code::event::{Event, What};
use crate::code::processes::MAX_LAYERS;
use crate::code::space::{Backing, During, Space};

const UNKNOWN: &str = "(unknown)";

fn exec(pid: u32) -> Change {
    Change::Comm {
        task: task(pid),
        name: Vec::new(),
        exec: true,
    }
}

fn fork(pid: u32, parent: u32) -> Change {
    Change::Fork {
        task: task(pid),
        parent: task(parent),
        synthesized: false,
    }
}

#[test]
fn a_reused_address_is_named_by_time_and_unknown_across_the_change() {
    let mut code = elsewhere();
    // Records of different CPUs come out of order.
    code.map(20, mmap(PID, 0x2000, 0x1000, "/b.so"));
    code.map(10, mmap(PID, 0x1000, 0x3000, "/a.so"));
    let mut symbol = |address, first, last| code.show(Key::Symbol, PID, address, first, last);
    assert_eq!(symbol(0x2010, 5, 5), UNKNOWN);
    assert_eq!(symbol(0x2010, 10, 19), "a.so+0x1010");
    assert_eq!(symbol(0x2010, 15, 25), UNKNOWN);
    assert_eq!(symbol(0x2010, 20, 99), "b.so+0x10");
    assert_eq!(symbol(0x3010, 15, 25), "a.so+0x2010");
    assert_eq!(symbol(0x4000, 30, 30), UNKNOWN);
}

#[test]
fn samples_share_an_address_only_while_they_share_a_mapping() {
    let mut code = elsewhere();
    code.map(10, mmap(PID, 0x1000, 0x3000, "/a.so"));
    code.map(20, mmap(PID, 0x1000, 0x3000, "/b.so"));
    let samples = [
        (0x1008, 11),
        (0x3ff0, 19),
        (0x3ff0, 20),
        (0x4000, 20),
        (0x1008, 9),
    ];
    let [first, second, later, outside, early] =
        samples.map(|(at, time)| code.representative(PID, at, time));
    assert!(first == second && first != later);
    assert_eq!([outside, early], [None; 2]);
    assert_eq!(
        code.show(Key::Mapping, PID, first.unwrap(), 11, 19),
        "/a.so"
    );
    assert_eq!(
        code.show(Key::Mapping, PID, later.unwrap(), 20, 20),
        "/b.so"
    );
}

#[test]
fn a_change_of_protection_is_no_change() {
    let mut code = elsewhere();
    code.map(10, mmap(PID, 0x1000, 0x3000, "/a.so"));
    code.map(
        20,
        Mmap {
            file_offset: 0x1000,
            ..mmap(PID, 0x2000, 0x1000, "/a.so")
        },
    );
    assert_eq!(code.show(Key::Symbol, PID, 0x2010, 15, 25), "a.so+0x1010");
}

#[test]
fn without_times_a_reused_address_is_unknown() {
    let mut code = elsewhere();
    code.map(0, mmap(PID, 0x1000, 0x2000, "/a.so"));
    code.map(0, mmap(PID, 0x2000, 0x1000, "/b.so"));
    assert_eq!(code.show(Key::Dso, PID, 0x1000, 0, 0), "a.so");
    assert_eq!(code.show(Key::Dso, PID, 0x2000, 0, 0), UNKNOWN);
}

#[test]
fn fork_copies_exec_clears_and_a_reused_pid_starts_afresh() {
    let mut code = elsewhere();
    code.map(1, mmap(1, 0x1000, 0x1000, "/shell.so"));
    code.tell(10, fork(PID, 1));
    code.map(11, mmap(1, 0x1000, 0x1000, "/later.so"));
    code.tell(20, exec(PID));
    code.map(21, mmap(PID, 0x5000, 0x1000, "/program.so"));
    code.tell(30, Change::Exit(task(PID)));
    code.tell(40, fork(PID, 1));
    let mut dso = |address, time| code.show(Key::Dso, PID, address, time, time);
    assert_eq!(dso(0x1000, 15), "shell.so");
    assert_eq!([dso(0x1000, 25), dso(0x5000, 25)], [UNKNOWN, "program.so"]);
    assert_eq!([dso(0x1000, 45), dso(0x5000, 45)], ["later.so", UNKNOWN]);
}

#[test]
fn kinds_of_memory_are_told_apart() {
    let mut code = elsewhere();
    code.tell(1, exec(PID));
    // In the order and with the names that Linux 6.8 gave a real program's.
    let mappings = [
        (0x7fff_9b38_6000, "[stack]", "[stack]"),
        (0x6437_65f2_0000, "/bin/program", "/bin/program"),
        (0x6437_65f2_1000, "//anon", "[anon]"),
        (0x7ace_5047_a000, "/lib/ld.so (deleted)", "/lib/ld.so"),
        (0x7fff_9b3d_f000, "[vvar]", "[vvar]"),
        (0x7ace_5047_8000, "//anon", "[anon]"),
        (0x6437_677c_d000, "//anon", "[heap]"),
        (0x6437_6800_0000, "//anon", "[anon]"),
    ];
    for (start, name, _) in mappings {
        code.map(2, mmap(PID, start, 0x1000, name));
    }
    code.map(
        2,
        Mmap {
            shared: true,
            ..mmap(PID, 0x1000, 0x1000, "/dev/zero (deleted)")
        },
    );
    // The record of a stack's growth follows the fault that caused it.
    code.map(9, mmap(PID, 0x7fff_9b38_5000, 0x2000, "[stack]"));
    let mut mapping = |address| code.show(Key::Mapping, PID, address, 5, 5);
    for (start, _, expected) in mappings {
        assert_eq!(mapping(start + 8), expected, "{start:#x}");
    }
    assert_eq!(mapping(0x1000), "[anon shared]");
    assert_eq!(mapping(0x7fff_9b38_5000), "[stack]");
    assert_eq!(mapping(0xffff_8880_0000_0000), "[kernel]");
    assert_eq!([mapping(0), mapping(u64::MAX)], [UNKNOWN; 2]);
}

#[test]
fn after_lost_records_no_old_mapping_is_trusted() {
    let mut code = elsewhere();
    code.map(10, mmap(PID, 0x1000, 0x1000, "/a.so"));
    code.pending.push(Event {
        time: 20,
        pid: 0,
        what: What::Lost { is_start: true },
    });
    assert_eq!(code.show(Key::Dso, PID, 0x1000, 15, 15), "a.so");
    assert_eq!(code.show(Key::Dso, PID, 0x1000, 15, 25), UNKNOWN);
    assert_eq!(code.show(Key::Dso, PID, 0x1000, 25, 25), UNKNOWN);
    // Its end may come only in the next interval.
    assert_eq!(code.take_losses(), 1);
}

#[test]
fn a_stack_names_the_calls_and_not_what_follows_them() {
    let mut code = elsewhere();
    code.map(1, mmap(PID, 0x1000, 0x1000, "/a;b.so"));
    let marker = -512_i64 as u64;
    let stack = [marker, 0x1018, 0x1200, 0x2000, 0x9000, 0x9100];
    let shown = code.show_stack(Key::Stack, PID, 0x1010, (5, 5), &stack);
    assert_eq!(shown, "[unknown];a:b.so+0xfff;a:b.so+0x1ff;a:b.so+0x10");
}

#[test]
fn random_mappings_agree_with_a_search_of_all_records() {
    let mut random = fastrand::Rng::with_seed(1);
    let backings = ["a", "b", "c"].map(|name| Backing::Special(name.into()));
    let (mut space, mut records) = (Space::default(), Vec::new());
    for time in 1..400 {
        let start = random.u64(..200);
        let (range, backing) = (
            start..start + random.u64(..30),
            &backings[random.usize(..3)],
        );
        space.map(range.clone(), time, backing);
        records.push((time, range, backing));
    }
    for horizon in [0, 200] {
        space.forget_before(horizon, false);
        for _ in 0..3000 {
            let (address, first) = (random.u64(..240), random.u64(horizon + 1..420));
            let last = first + random.u64(..30);
            let here = || {
                records
                    .iter()
                    .filter(|(_, range, _)| range.contains(&address))
            };
            let then = here().rfind(|(time, ..)| *time <= first).map(|it| it.2);
            let changed = here().any(|it| (first + 1..=last).contains(&it.0) && Some(it.2) != then);
            assert_eq!(
                space.backing(address, During { first, last }),
                then.filter(|_| !changed)
            );
        }
    }
}

#[test]
fn a_mapping_that_keeps_growing_stays_one_entry() {
    let mut space = Space::default();
    for step in 1..10_000 {
        space.map((1 << 30) - (step << 12)..1 << 30, step, &Backing::Anonymous);
    }
    assert_eq!(space.layers(), 1);
}

#[test]
fn churn_is_bounded_and_spares_the_living() {
    let mut code = elsewhere();
    code.map(1, mmap(PID, 0x1000, 0x1000, "/old.so"));
    for pid in 100..70_000 {
        code.tell(pid.into(), exec(pid));
        code.map(pid.into(), mmap(pid, 0x1000, 0x1000, &format!("/{pid}.so")));
        code.tell(pid.into(), Change::Exit(task(pid)));
    }
    assert_eq!(code.show(Key::Dso, PID, 0x1000, 80_000, 80_000), "old.so");
    assert_eq!(
        code.show(Key::Dso, 69_999, 0x1000, 69_999, 69_999),
        "69999.so"
    );
    assert!(code.processes.layers() < MAX_LAYERS / 4 * 5);
    code.processes.forget_before(80_000, |_| false);
    assert!(code.processes.layers() < 20);
}

#[test]
fn neither_fragments_nor_long_paths_evade_the_limit() {
    let (mut code, long) = (elsewhere(), "x".repeat(4000));
    for time in 1..16_000 {
        let fragment = mmap(PID, time << 13, 0x1000, &format!("/{long}{time}"));
        let cover = mmap(PID, 0, 1 << 40, ["/a", "/b"][time as usize % 2]);
        code.map(time, if time < 12_000 { fragment } else { cover });
        if time % 500 == 0 {
            code.show(Key::Mapping, PID, 1, time, time);
            assert!(code.processes.layers() < MAX_LAYERS / 2 * 3);
        }
    }
    assert_eq!(code.show(Key::Mapping, PID, 1, 16_000, 16_000), "/b");
}
