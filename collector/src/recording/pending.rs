//! Records that wait, in order of time, for a sample that is as late.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::sideband::Sideband;

/// Some 500,000 records.
pub const MOST_BYTES: usize = 128 << 20;
/// What holding a record takes beside its own size.
const OVERHEAD_BYTES: usize = 160;

/// Records of one time keep the order in which they came.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Held {
    time: u64,
    arrival: u64,
    bytes: usize,
    sideband: Sideband,
}

#[derive(Default)]
pub struct Pending {
    heap: BinaryHeap<Reverse<Held>>,
    arrivals: u64,
    bytes: usize,
}

impl Pending {
    pub fn push(&mut self, sideband: Sideband, record_bytes: usize) {
        let bytes = OVERHEAD_BYTES + record_bytes;
        self.bytes += bytes;
        self.arrivals += 1;
        self.heap.push(Reverse(Held {
            time: sideband.time,
            arrival: self.arrivals,
            bytes,
            sideband,
        }));
    }

    pub fn is_overfull(&self) -> bool {
        self.bytes > MOST_BYTES
    }

    #[inline]
    pub fn has_any_until(&self, time: u64) -> bool {
        self.heap.peek().is_some_and(|next| next.0.time <= time)
    }

    pub fn pop_earliest(&mut self) -> Option<Sideband> {
        let Reverse(held) = self.heap.pop()?;
        self.bytes -= held.bytes;
        Some(held.sideband)
    }
}
