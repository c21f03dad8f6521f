//! Reading perf.data, and the records that perf's ring buffers share with it.
//!
//! [`file`] opens a recording and [`stream`] cuts it into records. The [`scout`] reads ahead into
//! the [`timeline`], while [`replay`] hands the samples to the [`counter`].

mod attr;
mod catalog;
mod counter;
mod cursor;
mod events;
mod features;
mod file;
mod inflate;
mod intervals;
mod layout;
mod metadata;
mod pending;
mod progress;
pub mod record;
mod replay;
mod scout;
mod setup;
pub mod sideband;
mod stacks;
mod stream;
mod summaries;
pub mod tasks;
mod tee;
mod timeline;
mod traces;
mod window;

pub use file::{LEAD_BYTES, MAGIC, Recording};
