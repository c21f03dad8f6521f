//! One CPU's sampling: flushing the hardware's buffer, and gathering what explains its packets.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::buffer::Buffer;
use super::switches::Switches;
use crate::code::now_ns;
use crate::recording::sideband::Sideband;
use crate::spe::trace::{Origin, Trace, is_truncation};
use crate::summary::Counters;

/// About a millisecond of a busy CPU, in operations.
const LONGEST_FORGOTTEN_PERIOD: u64 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Take only what the hardware has handed over.
    No,
    /// Interrupt the CPU for the rest, which would otherwise wait for the buffer to fill.
    Yes,
    AndStop,
}

/// What the records of all CPUs have said, beside what each keeps for itself.
#[derive(Default)]
pub struct News {
    /// To threads.
    pub changes: Vec<Sideband>,
    /// At least how far perf's clock is ahead of `CLOCK_MONOTONIC`, if a record has shown it.
    pub lead_ns: Option<i64>,
    /// The time of the latest record.
    pub latest_ns: u64,
}

pub struct Cpu {
    /// An index into the sampler's events.
    pub event: usize,
    pub node: u32,
    /// The hardware's. That of `origin` follows once the earlier packets have been decoded.
    pub period: u64,
    pub origin: Origin,
    pub buffer: Buffer,
    pub switches: Option<Switches>,
    pub trace: Trace,
    /// Taken from the buffer and not yet decoded.
    pub packets: Vec<u8>,
}

impl Cpu {
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let switches = self.switches.iter().map(|it| it.event.as_fd());
        switches.chain([self.buffer.fd()])
    }

    pub fn is_offline(&self) -> bool {
        self.buffer.event.has_lost_its_cpu()
    }

    /// Takes the packets and the records. A flush also changes to `period`.
    pub fn gather(
        &mut self,
        flush: Flush,
        period: u64,
        news: &mut News,
        counters: &mut Counters,
    ) -> io::Result<()> {
        let mut records = Vec::new();
        self.take(&mut records);
        let truncated = records.iter().any(is_truncation);
        if flush == Flush::Yes && period != self.period {
            // Packets do not say what their period was, so none of the old may be left behind.
            self.buffer.event.disable()?;
            self.take(&mut records);
            self.buffer.event.restart(period)?;
            self.buffer.event.enable()?;
            self.period = period;
        } else if flush != Flush::No || truncated {
            self.stop_briefly(flush, truncated)?;
            self.take(&mut records);
        }
        let lead_ns = (records.last()).map(|last| last.time.wrapping_sub(now_ns()) as i64);
        news.lead_ns = news.lead_ns.max(lead_ns);

        if let Some(switches) = &mut self.switches {
            switches.take_records(|it| records.push(it));
        }
        records.sort_by_key(|it| it.time);
        for record in records {
            news.latest_ns = news.latest_ns.max(record.time);
            if !self.trace.note(&record, counters) {
                news.changes.push(record);
            }
        }
        self.origin.clock = self.buffer.clock();
        Ok(())
    }

    fn take(&mut self, records: &mut Vec<Sideband>) {
        self.buffer.take_records(|it| records.push(it));
        self.buffer.take_packets(&mut self.packets);
    }

    /// The kernel hands over a part-filled buffer only when the event stops.
    fn stop_briefly(&self, flush: Flush, truncated: bool) -> io::Result<()> {
        let (event, period) = (&self.buffer.event, self.period);
        if flush == Flush::AndStop {
            return event.disable();
        }
        // Restarting leaves no gap, but forgets the operations since the last sample. A truncated
        // event is stopped and not always disabled, so enabling alone would not do.
        match truncated || period > LONGEST_FORGOTTEN_PERIOD {
            true => event.disable()?,
            false => event.restart(period)?,
        }
        // A full buffer can disable the event without any record.
        event.enable()
    }

    /// Drops the switches that no packet to come can need.
    pub fn forget_before(&mut self, time: u64) {
        self.trace.schedule.running_at(time);
        if let Some(switches) = &mut self.switches {
            switches.slice_at(time);
        }
    }
}
