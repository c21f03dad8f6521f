//! One CPU's or one thread's stream of SPE packets, turned into samples.

use memlens_common::{Field, Part, PartSet, Sample};
use perf_event_open_sys::bindings::{
    PERF_AUX_FLAG_COLLISION, PERF_AUX_FLAG_PARTIAL, PERF_AUX_FLAG_TRUNCATED,
};

use super::clock::Clock;
use super::data_src::Core;
use super::decoder::{Damage, Decoder};
use super::operation::Operation;
use super::schedule::Schedule;
use crate::recording::sideband::{Change, Sideband, Task};
use crate::summary::Counters;

pub const LATENCIES: PartSet = (PartSet::EMPTY.with(Part::Weight))
    .with(Part::Issue)
    .with(Part::Translation);

/// perf pads each stretch to a multiple of this, and the next starts where the padding did.
const STRETCH_ALIGNMENT: u64 = 8;

/// Whether the record says that the buffer was full, which stops the event.
pub fn is_truncation(record: &Sideband) -> bool {
    has_flag(record, PERF_AUX_FLAG_TRUNCATED)
}

fn has_flag(record: &Sideband, flag: u32) -> bool {
    matches!(record.change, Change::Aux { flags, .. } if flags & u64::from(flag) != 0)
}

/// The hardware takes the period in multiples of 256.
pub fn effective_period(requested: u64) -> u64 {
    requested.clamp(256, 0xffff_ff00) & !0xff
}

/// What a stream's packets do not say.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub core: Core,
    pub clock: Option<Clock>,
    pub period: u64,
    pub cpu: Option<u32>,
    /// The thread, if the buffer belongs to one.
    pub tid: Option<u32>,
    /// Context packets number threads as the initial pid namespace does.
    pub trusts_context: bool,
    /// The time of samples that have no timestamp.
    pub fallback_ns: u64,
}

#[derive(Debug, Default)]
pub struct Trace {
    decoder: Decoder,
    /// Offsets at which the hardware cut a record short, latest first.
    cuts: Vec<u64>,
    pub schedule: Schedule,
    pub last_ns: Option<u64>,
    /// Samples from before this time came in an earlier snapshot.
    new_from_ns: u64,
}

impl Trace {
    /// Takes in a record of this stream's CPU or thread. Returns whether it was about the stream.
    pub fn note(&mut self, record: &Sideband, counters: &mut Counters) -> bool {
        const MOST_CUTS: usize = 1024;
        match record.change {
            Change::Running(task) => self.schedule.switch(record.time, task),
            Change::Lost(_) => {
                counters.lost_switches += 1;
                self.schedule.lose_track(record.time);
            }
            Change::Aux { offset, size, .. } => {
                counters.truncations += u64::from(is_truncation(record));
                counters.collisions += u64::from(has_flag(record, PERF_AUX_FLAG_COLLISION));
                if has_flag(record, PERF_AUX_FLAG_PARTIAL) {
                    self.cuts.truncate(MOST_CUTS);
                    self.cuts.insert(0, offset.wrapping_add(size));
                }
            }
            _ => return false,
        }
        true
    }

    /// Says where in the AUX buffer the next packets come from.
    pub fn seek(&mut self, offset: u64) {
        // Once the buffer has wrapped, each snapshot of `perf record -S` holds all of it.
        if offset.saturating_add(STRETCH_ALIGNMENT) <= self.decoder.position() {
            self.new_from_ns = self.last_ns.map_or(0, |time| time.saturating_add(1));
        }
        if offset != self.decoder.position() {
            self.decoder.restart(offset);
        }
    }

    /// Decodes the next piece. A sample's pid is unknown where only a context packet names its
    /// thread.
    #[inline]
    pub fn feed(&mut self, origin: &Origin, mut bytes: &[u8], mut emit: impl FnMut(&mut Sample)) {
        let mut sample = Sample::default();
        sample[Field::Period] = origin.period;
        sample[Field::Cpu] = origin.cpu.map_or(Sample::UNKNOWN, u64::from);
        while !bytes.is_empty() {
            let position = self.decoder.position();
            while let Some(cut) = self.cuts.pop_if(|cut| *cut <= position) {
                if cut == position {
                    self.decoder.restart(position);
                }
            }
            let to_cut = self.cuts.last().map_or(u64::MAX, |cut| cut - position);
            let (piece, rest) = bytes.split_at(to_cut.min(bytes.len() as u64) as usize);
            bytes = rest;
            self.decoder.feed(
                piece,
                #[inline(always)]
                |operation| {
                    let clocked = operation.timestamp.zip(origin.clock.as_ref());
                    let time = clocked.map(|(ticks, clock)| clock.nanoseconds(ticks));
                    if time.is_some_and(|time| time < self.new_from_ns) {
                        return;
                    }
                    let running = time.and_then(|time| self.schedule.running_at(time));
                    sample[Field::Time] = time.unwrap_or(origin.fallback_ns);
                    fill(&mut sample, operation, origin, running);
                    self.last_ns = Some(sample[Field::Time]);
                    emit(&mut sample);
                },
            );
        }
    }

    /// Says that no more packets will come.
    pub fn end(&mut self) {
        self.decoder.restart(self.decoder.position());
    }

    /// Moves the count of what could not be decoded into `counters`.
    pub fn count_damage(&mut self, counters: &mut Counters) {
        let Damage {
            bad_packets,
            cut_records,
        } = std::mem::take(&mut self.decoder.damage);
        counters.bad_packets += bad_packets;
        counters.lost_switches += u64::from(std::mem::take(&mut self.schedule.has_missed));
        counters.lost = counters.lost.saturating_add(cut_records);
    }
}

#[inline(always)]
fn fill(sample: &mut Sample, operation: &Operation, origin: &Origin, running: Option<Task>) {
    let context = operation.context.filter(|_| origin.trusts_context);
    let tid = (context.or(origin.tid)).or(running.map(|task| task.tid));
    let pid = running.and_then(|task| (Some(task.tid) == tid).then_some(task.pid));
    sample[Field::Pid] = pid.map_or(Sample::UNKNOWN, u64::from);
    sample[Field::Tid] = tid.map_or(Sample::UNKNOWN, u64::from);
    sample[Field::DataSrc] = origin.core.data_src(operation).0;
    sample[Field::Ip] = operation.pc;
    sample[Field::Addr] = operation.address;
    sample[Field::PhysAddr] = operation.physical_address;
    sample[Field::Weight] = operation.total_cycles.into();
    sample[Field::IssueLatency] = operation.issue_cycles.into();
    sample[Field::TranslationLatency] = operation.translation_cycles.into();
}
