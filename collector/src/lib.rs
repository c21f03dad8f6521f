//! The memlens library.

pub mod cgroup;
