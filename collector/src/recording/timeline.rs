//! All that a recording's records other than samples have said so far.
//!
//! Only these records are put in order of time. Samples, which are far more, stay as they come,
//! and look up what held at their time.

use anyhow::Result;

use super::metadata::Metadata;
use super::pending::Pending;
use super::record::{Bytes, Record, kind};
use super::sideband::{Change, Sideband};
use super::stacks::Stacks;
use super::tasks::Tasks;
use super::traces::Traces;
use crate::summary::{Counters, Names};
use crate::view::Cell::Count;

/// A cgroup's name is kept to the end. This is room for some 200,000.
const MOST_CGROUP_BYTES: usize = 128 << 20;
const CGROUP_OVERHEAD_BYTES: usize = 512;

#[derive(Default)]
pub struct Timeline {
    pub metadata: Metadata,
    pub names: Names,
    pub tasks: Tasks,
    pub traces: Traces,
    pub stacks: Stacks,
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
    prefiltered: u64,
    pending: Pending,
    /// Whether a record had to take effect before its time, for lack of room.
    hurried: bool,
    cgroup_bytes: usize,
    unnamed_cgroups: u64,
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
        if record.kind == kind::CALLCHAIN_DEFERRED && self.follows_mappings {
            self.stacks.add_deferred(Bytes(record.body));
        }
        let sample_type = self.metadata.events.sideband_sample_type(record);
        let Some(sideband) = Sideband::parse(record, sample_type) else {
            return Ok(());
        };
        self.latest_ns = self.latest_ns.max(sideband.time);
        let add = |total: &mut u64, count: u64| *total = total.saturating_add(count);
        let traced = self.metadata.spe.is_some();
        match sideband.change {
            Change::Cgroup { id, ref path } => self.name_cgroup(id, path),
            Change::Running(_) if !self.follows_tasks => {}
            // SPE's samples never pass through the ring, so what it loses are other records.
            Change::Aux { .. } | Change::Running(_) | Change::Lost(_) if traced => {
                self.traces.note(&sideband, &mut self.events)?;
            }
            Change::LostSamples { .. } if traced => {}
            Change::Aux { .. } | Change::Running(_) => {}
            Change::Lost(count) => add(&mut self.lost_records, count),
            Change::LostSamples { count, filtered } => match (filtered, sideband.time) {
                (true, _) => add(&mut self.prefiltered, count),
                (false, 0) => add(&mut self.lost_samples, count),
                // Only the kernel's have a time. They tell of samples that the hardware dropped.
                (false, _) => add(&mut self.events.lost, count),
            },
            Change::Throttle => self.events.throttled += 1,
            Change::Mmap(ref mmap) => {
                if !mmap.kernel {
                    self.mapping_bits |= mmap.start | mmap.length;
                }
                if self.follows_mappings && (self.follows_data || mmap.executable) {
                    self.hold(sideband, record);
                }
            }
            Change::KernelSymbol { .. } if !self.follows_mappings => {}
            _ if !self.follows_tasks => {}
            Change::KernelSymbol { .. }
            | Change::Comm { .. }
            | Change::Fork { .. }
            | Change::Exit(_) => {
                self.hold(sideband, record);
            }
        }
        Ok(())
    }

    fn name_cgroup(&mut self, id: u64, path: &str) {
        if self.names.cgroups.get(id).is_none() {
            self.cgroup_bytes += CGROUP_OVERHEAD_BYTES + path.len();
            match self.cgroup_bytes <= MOST_CGROUP_BYTES {
                true => self.names.cgroups.insert(id, path),
                false => self.unnamed_cgroups += 1,
            }
        }
    }

    fn hold(&mut self, sideband: Sideband, record: Record) {
        self.pending.push(sideband, record.size());
        while self.pending.is_overfull() {
            // What perf found in place at the start cannot come too early.
            self.hurried |= !self.pending.has_any_until(0);
            self.apply_earliest();
        }
    }

    /// Lets everything up to `time` take effect.
    #[inline]
    pub fn advance(&mut self, time: u64) {
        while self.pending.has_any_until(time) {
            self.apply_earliest();
        }
    }

    #[cold]
    fn apply_earliest(&mut self) {
        if let Some(sideband) = self.pending.pop_earliest() {
            self.tasks.apply(&sideband);
            if self.follows_mappings {
                self.new_mappings += 1;
                self.names.code.apply(&sideband);
            }
        }
    }

    /// What was left out, or may be wrong.
    pub fn notices(&self) -> Vec<String> {
        let counts = [
            (
                self.malformed,
                "samples do not fit their event's description, and were left out",
            ),
            (
                self.prefiltered,
                "samples were dropped by perf record's own filter",
            ),
            (
                self.unnamed_cgroups,
                "cgroups are past the limit on their names, and have none",
            ),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let mut notices: Vec<_> = counts
            .map(|(count, what)| format!("{} {what}", Count(count)))
            .collect();
        if self.hurried || self.tasks.has_guessed {
            notices.push(
                "its history of threads and mappings is past the limit, so some samples may have a \
                 wrong name or none; record for a shorter time, or without --threads"
                    .to_owned(),
            );
        }
        let mut spe_events = self.metadata.spe_events();
        if self.follows_tasks && spe_events.any(|event| event.attr.has_chosen_clock()) {
            notices.push(
                "Arm SPE does not follow the clock of perf record -k, so samples may have the wrong \
                 thread; record without -k"
                    .to_owned(),
            );
        }
        notices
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
        let news = lost - std::mem::replace(&mut self.lost_counted, lost);
        self.events.lost = self.events.lost.saturating_add(news);
        self.traces.count_damage(&mut self.events);
        counters.merge(&std::mem::take(&mut self.events));
    }
}
