//! The binary without root, network or outside tools. Plain `cargo test` runs these.

mod contention;
mod decode;
mod filters;
mod formats;
mod manual;
mod mistakes;
mod report;
mod saved;
mod service;
mod unbounded_keys;
mod views;
mod workloads;
