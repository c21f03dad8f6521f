//! What the eBPF program and user space must agree on: the sample, its decoding, the filter
//! evaluator, latency buckets and the layout of the kernel's maps.

#![no_std]

pub mod config;
pub mod data_src;
pub mod filter;
pub mod latency;
pub mod sample;
pub mod table;

pub use data_src::{DataSrc, Level, Locality, Op};
pub use filter::Marks;
pub use latency::{Part, PartSet};
pub use sample::{Field, FieldSet, Sample};
