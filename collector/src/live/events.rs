//! Keeps every planned event open on every CPU that it belongs on.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Result, anyhow};
use memlens_common::FieldSet;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::attributes;
use super::counter::Counter;
use super::enclosure::Enclosure;
use super::kernel::Kernel;
use crate::hardware::{CpuSet, Host, PlannedEvent};
use crate::summary::{Counters, SourceKind};
use crate::sys::perf::Tasks;

pub struct Events {
    pub planned: Vec<PlannedEvent>,
    pub enclosure: Option<Enclosure>,
    fields: FieldSet,
    chosen_cpus: Option<CpuSet>,
    /// By CPU and index into `planned`.
    counters: BTreeMap<(u32, usize), Counter>,
    tasks: Tasks,
    /// The count of device events, which moves when a CPU comes or goes.
    device_events: Option<String>,
}

impl Events {
    pub fn new(planned: Vec<PlannedEvent>, fields: FieldSet, chosen_cpus: Option<CpuSet>) -> Self {
        Self {
            planned,
            enclosure: None,
            fields,
            chosen_cpus,
            counters: BTreeMap::new(),
            tasks: Tasks::All,
            device_events: None,
        }
    }

    /// Opens and enables them all. With `for_command`, they follow only what this thread starts,
    /// if the PMU allows it, which spares other tasks the interrupts.
    pub fn open(&mut self, host: &Host, kernel: &Kernel, for_command: bool) -> Result<()> {
        // A CPU that comes online later could get no event that follows a running command.
        let may_grow = host.topology.possible()? != host.topology.online()?;
        let can_follow = self.planned.iter().all(|event| event.can_follow_tasks);
        let enclosed = self.enclosure.as_ref().map(Enclosure::tasks);
        let needs_counter = self
            .planned
            .iter()
            .any(|it| it.source.kind != SourceKind::PageFaults);
        // Says whether every event got a counter at once.
        let mut open = |tasks| {
            self.counters.clear();
            self.tasks = tasks;
            self.open_missing(host, kernel)?;
            anyhow::Ok(tasks != Tasks::All || self.counters.values().all(Counter::has_run))
        };
        if for_command && can_follow && !may_grow {
            // Only CPU-wide events can show, and make up for, waiting behind another profiler.
            if needs_counter && !open(Tasks::All)? || open(Tasks::ThisThread).is_ok() {
                return Ok(());
            }
        }
        if enclosed.is_some_and(|tasks| open(tasks).is_ok()) {
            return Ok(());
        }
        open(Tasks::All).map(drop)
    }

    /// Samples every task from now on if the cgroup that the events were confined to is gone.
    pub fn follow_enclosure(&mut self, host: &Host, kernel: &Kernel) -> Result<()> {
        let gone = self.enclosure.take_if(|it| it.is_gone()).is_some();
        if gone && matches!(self.tasks, Tasks::Cgroup(_)) && !self.counters.is_empty() {
            self.open(host, kernel, false)?;
        }
        Ok(())
    }

    /// Samples every task from now on if the events followed a command. The kernel takes such
    /// events away from a process that gains privileges, and so from all that it starts.
    /// Gives the number of events that were reopened.
    pub fn stop_following(&mut self, host: &Host, kernel: &Kernel) -> Result<u64> {
        if self.tasks != Tasks::ThisThread || self.counters.is_empty() {
            return Ok(0);
        }
        self.open(host, kernel, false)?;
        Ok(self.counters.len() as u64)
    }

    /// Divides the default rates, if possible without a gap in sampling. Says whether any fell,
    /// for that reason or because the kernel has lowered its limit.
    pub fn slow_by(&mut self, host: &Host, kernel: &Kernel, divisor: u64) -> Result<bool> {
        let changes = self
            .planned
            .iter_mut()
            .filter_map(|it| it.slow_by(host, divisor));
        let Some(fell) = changes.max() else {
            return Ok(false);
        };
        let set = |(&(_, index), counter): (&(u32, usize), &Counter)| {
            let rate = self.planned[index].source.rate;
            rate.is_none_or(|rate| counter.set_rate(rate).is_ok())
        };
        // A new rate would not reach the copies that a command's children hold.
        if self.tasks == Tasks::ThisThread || !self.counters.iter().all(set) {
            self.open(host, kernel, false)?;
        }
        Ok(fell)
    }

    /// Stops sampling, but keeps what [`Self::check`] needs.
    pub fn disable(&self) -> Result<()> {
        Ok(self.counters.values().try_for_each(Counter::disable)?)
    }

    /// Frees the hardware counters.
    pub fn close(&mut self) {
        self.counters.clear();
    }

    /// Whether a CPU may have come or gone since the last look.
    pub fn devices_changed(&mut self, host: &Host) -> bool {
        let before = std::mem::replace(
            &mut self.device_events,
            host.read("sys/kernel/uevent_seqnum"),
        );
        before.is_none() || before != self.device_events
    }

    /// Reopens the events of CPUs that came online, and gives the CPU of each.
    pub fn follow_hotplug(&mut self, host: &Host, kernel: &Kernel) -> Result<Vec<u32>> {
        if self.tasks == Tasks::ThisThread {
            return Ok(Vec::new());
        }
        self.counters.retain(|_, counter| !counter.is_dead());
        self.open_missing(host, kernel)
    }

    fn open_missing(&mut self, host: &Host, kernel: &Kernel) -> Result<Vec<u32>> {
        let mut opened = Vec::new();
        for (index, event) in self.planned.iter().enumerate() {
            let program = kernel.sampler(index)?;
            let attributes =
                attributes::of(event, event.allowed_rate(host), self.fields, self.tasks);
            let counters = event.open_on_cpus(
                host,
                self.chosen_cpus.as_ref(),
                |cpu| self.counters.contains_key(&(cpu, index)),
                |cpu| Counter::open(attributes, self.tasks, cpu, program),
            )?;
            opened.extend(counters.into_iter().map(|(cpu, it)| ((cpu, index), it)));
        }
        opened
            .iter_mut()
            .try_for_each(|(_, counter)| counter.enable())?;
        let cpus = opened.iter().map(|((cpu, _), _)| *cpu).collect();
        self.counters.extend(opened);
        Ok(cpus)
    }

    /// Counts one CPU's losses, and sets `scales` to the factor for each source's samples.
    pub fn check(&mut self, cpu: u32, exactly: bool, counters: &mut Counters, scales: &mut [f64]) {
        scales.fill(1.0);
        for (&(_, index), counter) in self.counters.range_mut((cpu, 0)..=(cpu, usize::MAX)) {
            let factor = counter.check(exactly, counters);
            for route in self.planned[index].routes {
                if let Some(scale) = scales.get_mut(route as usize) {
                    *scale = factor;
                }
            }
        }
    }
}

/// A large host needs several descriptors for each CPU.
pub fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If this fails, opening an event says so.
    let _ = setrlimit(Resource::Nofile, limit);
}

/// Any step of setting up can be the one that finds no descriptor left.
pub fn explain_descriptors(error: anyhow::Error) -> anyhow::Error {
    let cause = error.root_cause().downcast_ref::<io::Error>();
    match cause.and_then(io::Error::raw_os_error) {
        Some(libc::EMFILE) => anyhow!(
            "{error:#}; memlens needs a few descriptors for each CPU and may have {}; raise \
             `ulimit -Hn`",
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
        ),
        _ => error,
    }
}
