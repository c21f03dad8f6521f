//! The workloads run without privileges unless they are gated.

use memlens_tests::{Run, workload};

#[test]
fn faults_in_threads_and_children() {
    let arguments = ["faults", "100", "--threads=2", "--children=2"];
    workload().args(arguments).run().success();
}
