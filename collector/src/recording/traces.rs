//! The SPE streams of a recording: one for each CPU, or with `--per-thread` for each thread.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::metadata::Metadata;
use super::record::{Bytes, Record};
use super::sideband::Sideband;
use crate::spe::trace::{Origin, Trace, effective_period};
use crate::summary::Counters;

/// The most CPUs that the kernel supports.
const MOST_BUFFERS: usize = 8192;
/// The limit on the switches, of all CPUs together, that wait for their packets: 48 MiB.
const MOST_SWITCHES: usize = 1 << 21;

/// What an `AUXTRACE` record says of the packets that follow it.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub event: usize,
    pub offset: u64,
    pub origin: Origin,
}

impl Stretch {
    /// Gives `None` for a trace that is not SPE's.
    pub fn parse(record: Record, metadata: &Metadata, fallback_ns: u64) -> Option<Self> {
        let mut bytes = Bytes(record.body);
        let (_size, offset, _reference) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
        let (_index, tid, cpu) = (bytes.u32()?, bytes.u32()?, bytes.u32()?);
        let given = |number: u32| (number != u32::MAX).then_some(number);
        let event = metadata.spe_event(given(cpu))?;
        let attr = &metadata.events.list[event].attr;
        let origin = Origin {
            core: metadata.spe_core(given(cpu)),
            clock: metadata.clock,
            period: effective_period(attr.period),
            cpu: given(cpu),
            // A CPU's buffer names the first thread of a command, whose children write to it too.
            tid: given(tid).filter(|_| given(cpu).is_none()),
            trusts_context: true,
            fallback_ns,
        };
        Some(Self {
            event,
            offset,
            origin,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Buffer {
    OfCpu(u32),
    OfThread(Option<u32>),
}

impl Buffer {
    fn of(cpu: Option<u32>, tid: Option<u32>) -> Self {
        cpu.map_or(Self::OfThread(tid), Self::OfCpu)
    }
}

#[derive(Default)]
pub struct Traces {
    by_buffer: HashMap<Buffer, Trace>,
    notes: usize,
    /// As last worked out, unless packets have come since.
    complete_ns: Option<u64>,
}

impl Traces {
    pub fn of(&mut self, origin: &Origin) -> Result<&mut Trace> {
        self.complete_ns = None;
        self.get(Buffer::of(origin.cpu, origin.tid))
    }

    fn get(&mut self, buffer: Buffer) -> Result<&mut Trace> {
        ensure!(
            self.by_buffer.len() < MOST_BUFFERS || self.by_buffer.contains_key(&buffer),
            "it has more than {MOST_BUFFERS} Arm SPE buffers; record without --per-thread"
        );
        Ok(self.by_buffer.entry(buffer).or_default())
    }

    pub fn note(&mut self, sideband: &Sideband, counters: &mut Counters) -> Result<()> {
        let buffer = Buffer::of(sideband.cpu, sideband.current.map(|task| task.tid));
        self.get(buffer)?.note(sideband, counters);
        self.notes += 1;
        if self.notes.is_multiple_of(MOST_SWITCHES / 8) {
            self.bound_switches();
        }
        Ok(())
    }

    /// perf records the switches of every CPU, even of those from which no packet ever comes.
    fn bound_switches(&mut self) {
        let traces = self.by_buffer.values_mut();
        let mut schedules: Vec<_> = traces.map(|trace| &mut trace.schedule).collect();
        if schedules.iter().map(|it| it.switches()).sum::<usize>() > MOST_SWITCHES {
            let share = MOST_SWITCHES / 2 / schedules.len();
            schedules.iter_mut().for_each(|it| it.keep_latest(share));
        }
    }

    /// No sample from before this time is still to come. The hardware keeps its packets until
    /// its buffer is half full, so a quiet CPU can be any number of rounds behind.
    pub fn complete_until(&mut self, metadata: &Metadata) -> u64 {
        *self.complete_ns.get_or_insert_with(|| {
            let buffers: usize = metadata.spe_events().map(|it| it.instances.max(1)).sum();
            let times = self.by_buffer.values().filter_map(|trace| trace.last_ns);
            match times.clone().count() < buffers {
                true => 0,
                false => times.min().unwrap_or(u64::MAX),
            }
        })
    }

    pub fn end(&mut self) {
        self.by_buffer.values_mut().for_each(Trace::end);
    }

    pub fn count_damage(&mut self, counters: &mut Counters) {
        (self.by_buffer.values_mut()).for_each(|trace| trace.count_damage(counters));
    }
}

#[cfg(test)]
mod tests {
    use super::super::sideband::{Change, Task};
    use super::*;

    #[test]
    fn switches_that_no_packet_asks_for_are_bounded() {
        let (mut traces, mut counters) = (Traces::default(), Counters::default());
        let latest = MOST_SWITCHES as u32 / 8 * 9;
        for tid in 1..=latest {
            let switch = Sideband {
                time: tid.into(),
                cpu: Some(0),
                current: None,
                change: Change::Running(Task { pid: 1, tid }),
            };
            traces.note(&switch, &mut counters).unwrap();
        }
        let schedule = &mut traces.get(Buffer::OfCpu(0)).unwrap().schedule;
        assert_eq!(schedule.switches(), MOST_SWITCHES / 2);
        assert_eq!(schedule.running_at(5), None);
        assert_eq!(schedule.running_at(latest.into()).unwrap().tid, latest);
        traces.count_damage(&mut counters);
        assert_eq!(counters.lost_switches, 1);
    }
}
