//! The SPE streams of a recording: one for each CPU, or with `--per-thread` for each thread.

use foldhash::HashMap;

use super::metadata::Metadata;
use super::record::{Bytes, Record};
use super::sideband::{Change, Sideband};
use crate::spe::trace::{Origin, Trace, effective_period, flag};
use crate::summary::Counters;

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
pub struct Traces(HashMap<Buffer, Trace>);

impl Traces {
    pub fn of(&mut self, origin: &Origin) -> &mut Trace {
        self.0
            .entry(Buffer::of(origin.cpu, origin.tid))
            .or_default()
    }

    pub fn note(&mut self, sideband: &Sideband) {
        let buffer = Buffer::of(sideband.cpu, sideband.current.map(|task| task.tid));
        match sideband.change {
            Change::Running(task) => {
                let trace = self.0.entry(buffer).or_default();
                trace.schedule.switch(sideband.time, task);
            }
            Change::Aux {
                offset,
                size,
                flags,
            } if flags & flag::PARTIAL != 0 => {
                let trace = self.0.entry(buffer).or_default();
                trace.cut_at(offset.wrapping_add(size));
            }
            _ => {}
        }
    }

    /// No sample from before this time is still to come. The hardware keeps its packets until
    /// its buffer is half full, so a quiet CPU can be any number of rounds behind.
    pub fn complete_until(&self, metadata: &Metadata) -> u64 {
        let events = metadata.events.list.iter();
        let spe_events = events.filter(|event| metadata.is_spe(&event.attr));
        let buffers: usize = spe_events.map(|event| event.instances.max(1)).sum();
        let times = self.0.values().map(|trace| trace.last_ns.unwrap_or(0));
        match self.0.len() < buffers {
            true => 0,
            false => times.min().unwrap_or(u64::MAX),
        }
    }

    pub fn end(&mut self) {
        self.0.values_mut().for_each(Trace::end);
    }

    pub fn count_damage(&mut self, counters: &mut Counters) {
        (self.0.values_mut()).for_each(|trace| trace.count_damage(counters));
    }
}
