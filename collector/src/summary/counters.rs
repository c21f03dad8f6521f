//! The account of every sample: where each one went, and what was lost before it was seen.

use serde::{Deserialize, Serialize};

macro_rules! counters {
    ($(#[doc = $help:literal] $name:ident,)*) => {
        /// `seen` is counted on its own, and equals the sum of the four counters after it.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Counters {
            $(#[doc = $help] pub $name: u64,)*
        }

        impl Counters {
            pub fn merge(&mut self, other: &Self) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
            }

            /// Each counter's name, description and value.
            pub fn entries(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
                [$((stringify!($name), $help.trim_start(), self.$name)),*].into_iter()
            }
        }
    };
}

counters! {
    /// Samples that reached memlens.
    seen,
    /// Samples of instructions that neither load nor store.
    not_memory,
    /// Samples dropped by the filter or the scope.
    filtered,
    /// Samples counted under their own key.
    aggregated,
    /// Samples that met a full table and are counted under "(other)".
    overflowed,
    /// Samples that the kernel or the hardware lost before memlens saw them.
    lost,
    /// Samples that the kernel delivered around the eBPF program, and that are not counted.
    bypassed,
    /// Times that records of mappings were lost, which leaves some code and data unnamed.
    lost_mappings,
    /// Times that an Arm SPE buffer was full, so that sampling stopped until it was read.
    truncations,
    /// Arm SPE buffers in which a sample was dropped because another was still in flight.
    collisions,
    /// Times that records of context switches were lost, which leaves Arm SPE samples unowned.
    lost_switches,
    /// Arm SPE packets that could not be decoded.
    bad_packets,
    /// Times that the kernel paused sampling because interrupts came too fast.
    throttled,
    /// Nanoseconds, summed over events and CPUs, for which an event waited for a counter.
    multiplexed_ns,
    /// Times that an event was reopened: on a CPU that came online, or after a protected program ran.
    reopened,
    /// Times that the sampling rate was lowered to keep within the overhead limit.
    slowed,
    /// Nanoseconds for which the PMU was released.
    paused_ns,
    /// Nanoseconds for which the source could not be sampled.
    down_ns,
    /// Attempts to write an interval that failed, and were made again later.
    failed_writes,
    /// Intervals that were merged with the one before, because an output had fallen behind.
    coalesced,
    /// Estimated nanoseconds of CPU time that sampling and memlens itself took.
    overhead_ns,
}
