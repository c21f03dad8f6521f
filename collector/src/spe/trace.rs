//! One CPU's or one thread's stream of SPE packets, turned into samples.

use memlens_common::{Field, Part, PartSet, Sample};

use super::clock::Clock;
use super::data_src::Core;
use super::decoder::{Damage, Decoder};
use super::operation::Operation;
use super::schedule::Schedule;
use crate::recording::sideband::Task;
use crate::summary::Counters;

pub const LATENCIES: PartSet = (PartSet::EMPTY.with(Part::Weight))
    .with(Part::Issue)
    .with(Part::Translation);

/// Flags of an `AUX` record.
pub mod flag {
    pub const TRUNCATED: u64 = 1;
    /// The stretch ends inside a record.
    pub const PARTIAL: u64 = 4;
    pub const COLLISION: u64 = 8;
}

pub fn count_flags(flags: u64, counters: &mut Counters) {
    counters.truncations += u64::from(flags & flag::TRUNCATED != 0);
    counters.collisions += u64::from(flags & flag::COLLISION != 0);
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
}

impl Trace {
    /// Notes that a stretch with the `PARTIAL` flag ends at `offset`.
    pub fn cut_at(&mut self, offset: u64) {
        const MOST_CUTS: usize = 1024;
        self.cuts.truncate(MOST_CUTS);
        self.cuts.insert(0, offset);
    }

    /// Says where in the AUX buffer the next packets come from.
    pub fn seek(&mut self, offset: u64) {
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
            self.decoder.feed(piece, |operation| {
                fill(&mut sample, operation, origin, &mut self.schedule);
                self.last_ns = Some(sample[Field::Time]);
                emit(&mut sample);
            });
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
        counters.lost = counters.lost.saturating_add(cut_records);
    }
}

#[inline(always)]
fn fill(sample: &mut Sample, operation: &Operation, origin: &Origin, schedule: &mut Schedule) {
    let time = match (operation.timestamp, &origin.clock) {
        (Some(ticks), Some(clock)) => clock.nanoseconds(ticks),
        _ => origin.fallback_ns,
    };
    let running = schedule.running_at(time);
    let context = operation.context.filter(|_| origin.trusts_context);
    let tid = (context.or(origin.tid)).or(running.map(|task| task.tid));
    let pid = running.and_then(|task: Task| (Some(task.tid) == tid).then_some(task.pid));
    sample[Field::Time] = time;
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
