//! Arm's Statistical Profiling Extension, whose hardware writes packets to an AUX buffer.

pub mod clock;
pub mod decoder;
pub mod packet;
