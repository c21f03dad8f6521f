//! The only `unsafe` in user space: system calls, wrapped in owned values.

#![allow(unsafe_code)]

pub mod bpf;
pub mod perf;
pub mod shared;
pub mod tracefs;
pub mod user;
