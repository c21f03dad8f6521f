//! Tests of the cross-built binary. `cargo xtask test` builds it only if they are selected.

use memlens_tests::guest::Kernel;

#[test]
#[ignore = "needs QEMU and a cross build"]
fn page_faults_are_counted_exactly() {
    crate::page_faults::check(Kernel::Arm64);
}
