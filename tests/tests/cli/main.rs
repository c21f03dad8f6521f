//! The binary without root, network or outside tools. Plain `cargo test` runs these.

mod contention;
mod decode;
mod filters;
mod format_1;
mod formats;
mod manual;
mod merged_rates;
mod mistakes;
mod report;
mod saved;
mod service;
mod unbounded_keys;
mod views;
mod workloads;
