//! The binary on Debian's kernels under QEMU, mostly against the test PMU. Every test is
//! `#[ignore]`d; run `cargo xtask test guest`.

mod attribution;
mod doctor;
mod filters;
mod fleet;
mod manual;
mod service;
mod spe;
mod test_pmu;
