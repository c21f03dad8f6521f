//! The binary on this machine's kernel, as root and one test at a time. Every test is
//! `#[ignore]`d; run `cargo xtask test host`.

mod attribution;
mod cgroups;
mod collecting;
mod doctor;
mod expressions;
mod namespaces;
mod pods;
mod processes;
mod recorded_code;
mod report;
mod service;
mod top;
mod workloads;
