//! Support for tests that meet memlens as its users do. A helper that fails panics with the
//! evidence, which fails the test.

pub mod cgroup;
pub mod contention;
pub mod expressions;
pub mod guest;
pub mod manual;
pub mod paths;
pub mod perfdata;
pub mod profiler;
pub mod programs;
pub mod recordings;
pub mod run;
pub mod saved;
pub mod service;
pub mod subject;
pub mod summary;
pub mod terminal;
pub mod workload;

pub use programs::{memlens, perf, workload};
pub use run::{Output, Run};
