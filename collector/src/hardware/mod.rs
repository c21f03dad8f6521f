//! What this host can sample, discovered from sysfs, and the plan for sampling it.

mod cpus;
mod request;

pub use cpus::{CpuSet, Topology};
pub use request::{EventRequest, RawEvent};
