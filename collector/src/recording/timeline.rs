//! All that a recording's records other than samples have said so far.
//!
//! Only these records are put in order of time. Samples, which are far more, stay as they come,
//! and look up what held at their time.

use std::collections::VecDeque;

use anyhow::Result;

use super::metadata::Metadata;
use super::record::{Record, kind};
use super::sideband::{Change, Sideband};
use super::tasks::Tasks;
use super::traces::Traces;
use crate::spe::trace::count_flags;
use crate::summary::{Counters, Names};

/// Past this the earlier half takes effect, so that a file without rounds cannot fill memory.
const MOST_PENDING: usize = 1 << 19;

#[derive(Default)]
pub struct Timeline {
    pub metadata: Metadata,
    pub names: Names,
    pub tasks: Tasks,
    pub traces: Traces,
    /// Whether anything depends on threads, on mappings, and on those of data. Records that
    /// nothing depends on are dropped.
    pub follows_tasks: bool,
    pub follows_mappings: bool,
    pub follows_data: bool,
    pub latest_ns: u64,
    /// Mappings that have taken effect since samples were last named.
    pub new_mappings: usize,
    pub malformed: u64,
    /// Samples that `perf record --filter` dropped.
    pub prefiltered: u64,
    /// Waiting for a sample that is as late; in order of time after [`Self::sort`].
    pending: VecDeque<Sideband>,
    unsorted: bool,
    events: Counters,
    /// perf reports a loss when it happens, and since 6.1 again in a total at the end.
    lost_records: u64,
    lost_samples: u64,
    lost_counted: u64,
    /// Every address and length of a mapping, or-ed together.
    mapping_bits: u64,
}

impl Timeline {
    pub fn following_all(metadata: Metadata) -> Self {
        Self {
            metadata,
            follows_tasks: true,
            follows_mappings: true,
            follows_data: true,
            ..Self::default()
        }
    }

    /// Takes in a record, which has to come before the samples that it explains.
    pub fn note(&mut self, record: Record) -> Result<()> {
        if record.kind >= kind::ATTR {
            return self.metadata.add_record(record);
        }
        let sample_type = self.metadata.events.sideband_sample_type(record);
        let Some(sideband) = Sideband::parse(record, sample_type) else {
            return Ok(());
        };
        self.latest_ns = self.latest_ns.max(sideband.time);
        let add = |total: &mut u64, count: u64| *total = total.saturating_add(count);
        match sideband.change {
            Change::Cgroup { id, ref path } => self.names.cgroups.insert(id, path),
            Change::Lost(count) => add(&mut self.lost_records, count),
            Change::LostSamples { count, filtered } => match filtered {
                true => add(&mut self.prefiltered, count),
                false => add(&mut self.lost_samples, count),
            },
            Change::Throttle => self.events.throttled += 1,
            Change::Aux { .. } | Change::Running(_) if self.metadata.spe.is_none() => {}
            Change::Aux { flags, .. } => {
                count_flags(flags, &mut self.events);
                self.traces.note(&sideband);
            }
            Change::Running(_) if self.follows_tasks => self.traces.note(&sideband),
            Change::Running(_) => {}
            Change::Mmap(ref mmap) => {
                self.mapping_bits |= if mmap.kernel {
                    0
                } else {
                    mmap.start | mmap.length
                };
                let wanted = self.follows_mappings && (self.follows_data || mmap.executable);
                self.hold(sideband, wanted);
            }
            Change::KernelSymbol { .. } => self.hold(sideband, self.follows_mappings),
            Change::Comm { .. } | Change::Fork { .. } | Change::Exit(_) => {
                self.hold(sideband, self.follows_tasks);
            }
        }
        Ok(())
    }

    fn hold(&mut self, sideband: Sideband, wanted: bool) {
        if !wanted {
            return;
        }
        self.unsorted |= self
            .pending
            .back()
            .is_some_and(|last| last.time > sideband.time);
        self.pending.push_back(sideband);
        if self.pending.len() >= MOST_PENDING {
            self.sort();
            self.advance(self.pending[MOST_PENDING / 2].time);
        }
    }

    fn sort(&mut self) {
        if std::mem::take(&mut self.unsorted) {
            self.pending.make_contiguous().sort_by_key(|it| it.time);
        }
    }

    /// Lets everything up to `time` take effect.
    #[inline]
    pub fn advance(&mut self, time: u64) {
        if self.unsorted || self.pending.front().is_some_and(|next| next.time <= time) {
            self.apply_until(time);
        }
    }

    #[cold]
    fn apply_until(&mut self, time: u64) {
        self.sort();
        while let Some(sideband) = self.pending.pop_front_if(|next| next.time <= time) {
            self.tasks.apply(&sideband);
            if self.follows_mappings {
                self.new_mappings += 1;
                self.names.code.apply(&sideband);
            }
        }
    }

    /// The names, with what the records so far have shown of the machine.
    pub fn names(&mut self) -> &mut Names {
        // The recording does not state the page size, but every mapping is made of whole pages.
        let architecture = self.metadata.features.architecture.as_deref();
        let varies = architecture.is_some_and(|it| it.starts_with("ppc") || it == "aarch64");
        if varies && self.mapping_bits != 0 {
            let page_bytes = 1 << self.mapping_bits.trailing_zeros().clamp(12, 16);
            self.names.code.machine_mut().page_size = Some(page_bytes);
        }
        &mut self.names
    }

    /// Moves the losses that have been seen so far into `counters`.
    pub fn count_losses(&mut self, counters: &mut Counters) {
        let lost = self.lost_records.max(self.lost_samples);
        self.events.lost = lost - std::mem::replace(&mut self.lost_counted, lost);
        self.traces.count_damage(&mut self.events);
        counters.merge(&std::mem::take(&mut self.events));
    }
}
