//! Live collection: the eBPF program counts, and this drains its table into summaries.

mod attributes;
mod config;
mod counter;
mod enclosure;
mod events;
mod governor;
mod kernel;
mod marks;
mod messages;
mod processes;
mod replay;
mod start;
mod subject;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use memlens_common::Field;
use memlens_common::table::Layout;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::time::{ClockId, clock_gettime};

use crate::code::now_ns;
use crate::hardware::Host;
use crate::spe::live::{Flush, Sampler, Sink};
use crate::summary::{Aggregator, Counters, Names, Source, Summary};
use events::Events;
use governor::Governor;
use kernel::{Kernel, Table};
use messages::Messages;

pub use kernel::KernelPath;
pub use replay::Replayer;
pub use start::Settings;

/// The table is drained this often whatever the interval is, and sooner if it fills.
const DRAIN_PERIOD: Duration = Duration::from_millis(500);
/// Removed cgroups keep their names until the next naming, which comes early after this many.
const MAX_REMOVED_CGROUPS: usize = 1000;

/// Dropping it, or the death of the process, detaches everything.
pub struct Collector {
    host: Host,
    cpus: u32,
    events: Events,
    spe: Sampler,
    kernel: Kernel,
    table: Table,
    messages: Messages,
    governor: Governor,
    aggregator: Aggregator,
    names: Names,
    sources: Vec<Source>,
    notices: Vec<String>,
    no_memory_pmu: Option<String>,
    unweighted: bool,
    interval: Interval,
    drained: Instant,
    /// Every sample from before this time has left the kernel.
    flipped_ns: u64,
    paused_since: Option<Instant>,
    /// The table has been drained since [`Self::tend`] last ran.
    must_tend: bool,
}

struct Interval {
    start: SystemTime,
    began: Instant,
    /// The CPU time that memlens had used by then.
    cpu_time: Duration,
    counters: Counters,
}

impl Interval {
    fn starting(start: SystemTime, began: Instant, cpu_time: Duration) -> Self {
        Self {
            start,
            began,
            cpu_time,
            counters: Counters::default(),
        }
    }
}

impl Collector {
    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// The kernel memory that the table takes.
    pub fn table_bytes(&self) -> u64 {
        self.table.bytes()
    }

    /// Why page faults stand in for memory accesses, if they do.
    pub fn no_memory_pmu(&self) -> Option<&str> {
        self.no_memory_pmu.as_deref()
    }

    /// What the user should be told once, about how the collection departs from the request.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Keeps the table drained until `deadline`. Returns true, earlier, if one of `wake` is readable.
    pub fn collect_until(&mut self, deadline: Instant, wake: &[BorrowedFd<'_>]) -> Result<bool> {
        loop {
            if std::mem::take(&mut self.must_tend) {
                self.tend()?;
            }
            if std::mem::take(&mut self.messages.privileged_exec) {
                self.interval.counters.reopened +=
                    self.events.stop_following(&self.host, &self.kernel)?;
            }
            let next_drain = self.drained + DRAIN_PERIOD;
            let wait = deadline
                .min(next_drain)
                .saturating_duration_since(Instant::now());
            let fds = wake.iter().copied().chain([self.messages.fd()]);
            let own_fds = wake.len() + 1;
            let mut fds: Vec<_> = fds
                .chain(self.spe.fds())
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                .collect();
            match poll(&mut fds, Some(&wait.try_into()?)) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            if fds[..wake.len()].iter().any(|fd| !fd.revents().is_empty()) {
                return Ok(true);
            }
            let spe_filling = fds[own_fds..].iter().any(|fd| !fd.revents().is_empty());
            if spe_filling {
                self.spe.gather(Flush::No, &mut self.interval.counters)?;
                self.names.code.catch_up();
            }
            let filling = self.messages.receive(&mut self.names.cgroups, false)?;
            if spe_filling {
                self.count_spe();
            }
            self.events.follow_enclosure(&self.host, &self.kernel)?;
            // The summary that follows a deadline drains anyway.
            if filling || (Instant::now() >= next_drain && next_drain < deadline) {
                self.drain(false)?;
            }
            if Instant::now() >= deadline {
                return Ok(false);
            }
        }
    }

    /// Ends the interval and starts the next, with no gap between them.
    pub fn summary(&mut self) -> Result<Summary> {
        let (now, wall) = (Instant::now(), SystemTime::now());
        self.drain(true)?;
        self.count_pause(now);
        let cpu_time = clock_gettime(ClockId::ProcessCPUTime).try_into()?;
        let ended = std::mem::replace(&mut self.interval, Interval::starting(wall, now, cpu_time));
        let mut counters = ended.counters;
        counters.overhead_ns += (cpu_time - ended.cpu_time).as_nanos() as u64;
        let sampled = (now - ended.began).saturating_sub(Duration::from_nanos(counters.paused_ns));
        let sources = self.sources.clone();
        let mut summary =
            (self.aggregator).finish(&mut self.names, sources, counters, ended.start, sampled);
        self.forget_what_ended();
        summary.end = wall.max(summary.start);
        summary.down = self.no_memory_pmu.clone();
        if self.unweighted {
            summary.unweighted = true;
            summary.sort();
        }
        Ok(summary)
    }

    /// Stops sampling for good, so that the last summary leaves nothing behind.
    pub fn finish(mut self) -> Result<Summary> {
        self.events.disable()?;
        self.spe.stop();
        self.summary()
    }

    /// Frees the hardware counters for another profiler.
    pub fn pause(&mut self) -> Result<()> {
        if self.paused_since.is_none() {
            self.events.disable()?;
            self.spe.stop();
            self.drain(true)?;
            self.events.close();
            self.spe.close();
            self.paused_since = Some(Instant::now());
        }
        Ok(())
    }

    /// If this fails, the collector stays paused and it can be tried again.
    pub fn resume(&mut self) -> Result<()> {
        if self.paused_since.is_some() {
            self.table.set_nodes(&self.host, 0..self.cpus);
            self.spe.open(&self.host)?;
            self.events.open(&self.host, &self.kernel, false)?;
            self.count_pause(Instant::now());
            self.paused_since = None;
        }
        Ok(())
    }

    fn count_pause(&mut self, now: Instant) {
        if let Some(since) = &mut self.paused_since {
            self.interval.counters.paused_ns +=
                (now - std::mem::replace(since, now)).as_nanos() as u64;
        }
    }

    /// Moves what the program has counted into the aggregator.
    fn drain(&mut self, exactly: bool) -> Result<()> {
        (self.drained, self.must_tend) = (Instant::now(), true);
        self.flipped_ns = now_ns();
        self.table.flip()?;
        self.spe.gather(Flush::Yes, &mut self.interval.counters)?;
        self.names.code.catch_up();
        // After the flip, so that every cgroup in the idle bank has been heard of.
        let rescan = self.table.take_messages_lost() || self.messages.must_look;
        if self.messages.receive(&mut self.names.cgroups, rescan)? {
            // It may be the new bank that is filling.
            self.drained -= DRAIN_PERIOD;
        }
        self.count_spe();
        let mut scales = vec![1.0; self.sources.len()];
        let counters = &mut self.interval.counters;
        for cpu in 0..self.cpus {
            let began = Instant::now();
            self.events.check(cpu, exactly, counters, &mut scales);
            let counts = self.table.drain(cpu, |cell| {
                if scales[cell.event] > 1.0 {
                    cell.stats.scale(scales[cell.event]);
                }
                match cell.key {
                    Some(key)
                        if (self.messages.marker.as_ref()).is_some_and(|it| {
                            it.was_unwanted(&self.names.cgroups, key.sample[Field::Cgroup])
                        }) =>
                    {
                        counters.filtered += cell.stats.samples;
                    }
                    Some(key) => self.aggregator.add_cell(cell.event, key, cell.stats),
                    None => self.aggregator.add_overflow(cell.event, cell.stats),
                }
                if self.aggregator.is_full() {
                    self.aggregator.flush(&mut self.names);
                }
            });
            counters.seen += counts.seen;
            counters.not_memory += counts.not_memory;
            counters.filtered += counts.filtered;
            counters.overhead_ns += self.governor.record(cpu, counts.seen, began.elapsed());
        }
        // An address must be named while its mapping is known.
        let urgent = self.aggregator.fields().intersects(Layout::ADDRESSES);
        if !exactly && (urgent || self.messages.removed > MAX_REMOVED_CGROUPS) {
            self.aggregator.flush(&mut self.names);
            self.forget_what_ended();
        }
        Ok(())
    }

    fn count_spe(&mut self) {
        let mut sink = Sink {
            sources: &self.sources,
            aggregator: &mut self.aggregator,
            names: &mut self.names,
            counters: &mut self.interval.counters,
        };
        (self.spe).count(&mut sink, |cpu, time| {
            self.governor.record_decoding(cpu, time)
        });
    }

    fn forget_what_ended(&mut self) {
        self.names.cgroups.forget_removed();
        self.names.code.forget_before(self.flipped_ns);
        self.messages.removed = 0;
    }

    /// Follows what changes under a running collection: its cost, the kernel's limit, the CPUs.
    fn tend(&mut self) -> Result<()> {
        if self.paused_since.is_some() {
            return Ok(());
        }
        if let Some(divisor) = self.governor.adjust() {
            let fell = self.events.slow_by(&self.host, &self.kernel, divisor)?;
            let spe_fell = self.spe.slow_by(&self.host, divisor);
            if spe_fell.is_some() {
                self.drain(false)?;
            }
            self.interval.counters.slowed += u64::from(fell || spe_fell == Some(true));
            for event in self.events.planned.iter().chain(self.spe.events()) {
                for route in event.routes {
                    if let Some(source) = self.sources.get_mut(route as usize) {
                        source.rate = event.source.rate;
                    }
                }
            }
        }
        if !self.events.devices_changed(&self.host) {
            return Ok(());
        }
        self.names.code.follow_cpus(&self.host.topology.online()?)?;
        let reopened = self.events.follow_hotplug(&self.host, &self.kernel)?;
        self.table.set_nodes(&self.host, reopened.iter().copied());
        self.interval.counters.reopened += reopened.len() as u64 + self.spe.open(&self.host)?;
        Ok(())
    }
}
