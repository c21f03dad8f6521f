//! A known number of page faults is counted exactly, by one eBPF object on every kernel.

use memlens_tests::guest::{Guest, Kernel};
use memlens_tests::summary::{assert_accounted, rows, totals};

const SCRIPT: &str = "
    mkfifo to from
    in_cgroup known workload faults 1500 --threads 2 --gate <to >from &
    exec 3>to 4<from
    read -r ready <&4
    start memlens -c 1 --by cgroup -I 1h --format json
    echo >&3
    read -r finished <&4
    finish";

pub fn check(kernel: Kernel) {
    let output = Guest::new(kernel)
        .step("faults", SCRIPT)
        .boot()
        .step("faults");
    let summaries = output.says("page faults").json_lines();
    assert_accounted(&summaries);
    assert_eq!(totals(&summaries, "cgroup", "/samples")["/known"], 3000);
    assert!(
        summaries
            .iter()
            .flat_map(rows)
            .all(|row| row["weight"].is_null())
    );
}

#[test]
#[ignore = "needs QEMU"]
fn through_probe_reads_on_linux_6_1() {
    check(Kernel::Linux6_1);
}

#[test]
#[ignore = "needs QEMU"]
fn through_the_kfunc_on_linux_6_12() {
    check(Kernel::Linux6_12);
}
