//! The default table holds a busy host's cgroups at the default rate.

use memlens_tests::guest::source::intel::*;
use memlens_tests::guest::{Access, BothKernels, Guest, Kernel, lines};
use memlens_tests::summary::{assert_accounted, counter, totals};

const CGROUPS: u64 = 200;
const ROUNDS: u64 = 4;
const LEVELS: [u64; 5] = [FILL_BUFFER, L2_HIT, L3_HIT, LOCAL_RAM, REMOTE_RAM];

static GUESTS: BothKernels = BothKernels::new(guest);

/// Each CPU visits every cgroup in turn, with five samples every 5 ms at most. No two samples on a
/// CPU have the same cgroup, source and latency bucket, which is the worst case for the table.
fn guest(kernel: Kernel) -> Guest {
    let visitor = format!(
        "for round in $(seq {ROUNDS}); do
            samples=$(cat round$round)
            for cgroup in /sys/fs/cgroup/service*; do
                echo 0 >$cgroup/cgroup.procs
                echo \"$samples\" >/proc/testpmu/fire
                usleep 4000
            done
        done"
    );
    let script = format!(
        "pmu icelake
        mount -o remount,favordynmods /sys/fs/cgroup
        mkdir $(seq {CGROUPS} | sed s,^,/sys/fs/cgroup/service,)
        start memlens -F 1000 -I 1h --format json
        on_cpu 0 sh -e visitor &
        on_cpu 1 sh -e visitor
        wait $!
        finish"
    );
    let mut guest = Guest::new(kernel).file("visitor", visitor);
    for round in 1..=ROUNDS {
        let accesses = LEVELS.map(|level| Access {
            data_src: PLAIN_LOAD | level,
            weight: 40 << round,
            ..Access::default()
        });
        guest = guest.file(&format!("round{round}"), lines(accesses));
    }
    guest.step("busy", &script)
}

#[test]
#[ignore = "needs QEMU"]
fn nothing_overflows_with_200_active_cgroups() {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step("busy").json_lines();
        assert_accounted(&summaries);
        assert_eq!(counter(&summaries, "overflowed"), 0);
        let each = 2 * ROUNDS * LEVELS.len() as u64;
        let expected = (1..=CGROUPS).map(|number| (format!("/service{number}"), each));
        assert_eq!(totals(&summaries, "cgroup", "/samples"), expected.collect());
        // Loads and stores on each CPU, however many cgroups there are.
        assert_eq!(outputs.events("busy").len(), 4);
    }
}
