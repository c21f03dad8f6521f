//! The memlens library.

pub mod cgroup;
pub mod recording;
pub mod spe;
