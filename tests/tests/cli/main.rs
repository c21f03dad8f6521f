//! The binary without root, network or outside tools. Plain `cargo test` runs these.

mod decode;
mod mistakes;
mod workloads;
