//! One CPU's sampling: flushing the hardware's buffer, and gathering what explains its packets.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::buffer::Buffer;
use super::switches::Switches;
use crate::code::now_ns;
use crate::recording::sideband::{Change, Sideband};
use crate::spe::trace::{Origin, Trace, count_flags, flag};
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

pub struct Cpu {
    /// An index into the sampler's events.
    pub event: usize,
    pub node: u32,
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

    /// Takes the packets, and adds the changes to threads to `changes`. Returns at least how far
    /// perf's clock is ahead of `CLOCK_MONOTONIC`, if a record has shown it.
    pub fn gather(
        &mut self,
        flush: Flush,
        changes: &mut Vec<Sideband>,
        counters: &mut Counters,
    ) -> io::Result<Option<i64>> {
        let mut records = Vec::new();
        self.buffer.take_records(|it| records.push(it));
        self.buffer.take_packets(&mut self.packets);
        let truncated = |it: &Sideband| matches!(it.change, Change::Aux { flags, .. } if flags & flag::TRUNCATED != 0);
        let truncated = records.iter().any(truncated);
        if flush != Flush::No || truncated {
            self.stop_briefly(flush, truncated)?;
            self.buffer.take_records(|it| records.push(it));
            self.buffer.take_packets(&mut self.packets);
        }
        let lead_ns = (records.last()).map(|last| last.time.wrapping_sub(now_ns()) as i64);

        if let Some(switches) = &mut self.switches {
            switches.take_records(|it| records.push(it));
        }
        records.sort_by_key(|it| it.time);
        for record in records {
            match record.change {
                Change::Running(task) => self.trace.schedule.switch(record.time, task),
                Change::Aux {
                    offset,
                    size,
                    flags,
                } => {
                    count_flags(flags, counters);
                    if flags & flag::PARTIAL != 0 {
                        self.trace.cut_at(offset + size);
                    }
                }
                Change::Lost(_) => {
                    counters.lost_switches += 1;
                    self.trace.schedule.lose_track(record.time);
                }
                _ => changes.push(record),
            }
        }
        self.origin.clock = self.buffer.clock();
        Ok(lead_ns)
    }

    /// The kernel hands over a part-filled buffer only when the event stops.
    fn stop_briefly(&self, flush: Flush, truncated: bool) -> io::Result<()> {
        let (event, period) = (&self.buffer.event, self.origin.period);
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
