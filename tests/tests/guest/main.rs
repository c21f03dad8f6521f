//! The binary on Debian's kernels under QEMU, mostly against the test PMU. Every test is
//! `#[ignore]`d; run `cargo xtask test guest`.

mod arm64;
mod attribution;
mod doctor;
mod events;
mod filters;
mod fleet;
mod manual;
mod many_cgroups;
mod page_faults;
mod recordings;
mod restricted;
mod service;
mod sharing;
mod spe;
mod test_pmu;
mod topology;
mod vendors;
mod vm;
