//! Arm's Statistical Profiling Extension, whose hardware writes packets to an AUX buffer.

pub mod clock;
pub mod data_src;
pub mod decoder;
pub mod info;
pub mod live;
pub mod operation;
pub mod packet;
mod schedule;
mod shape;
pub mod trace;
