//! The workloads' answers, checked against the kernel's own accounting.

use std::fs;

use memlens_tests::cgroup::TempCgroup;
use memlens_tests::programs::workload_path;
use memlens_tests::workload::Gated;

fn minor_faults(pid: &str) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.split(' ').nth(9).unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs root"]
fn a_gated_workload_takes_exactly_its_faults() {
    let cgroup = TempCgroup::create();
    let mut command = cgroup.command(workload_path());
    let mut gated = Gated::start(command.args(["faults", "500", "--threads=3", "--children=2"]));
    let pids = fs::read_to_string(cgroup.directory().join("cgroup.procs")).unwrap();
    let total = || pids.lines().map(minor_faults).sum::<u64>();

    let before = total();
    gated.run();
    assert_eq!(total() - before, 500 * 3 * 3);
}
