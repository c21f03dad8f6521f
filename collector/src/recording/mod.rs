//! Reading perf.data, and the records that perf's ring buffers share with it.

pub mod record;
pub mod sideband;
