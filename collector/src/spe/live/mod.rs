//! Live SPE. The hardware never calls an eBPF program, so its buffers are decoded here.

mod buffer;
mod cpu;
mod existing;
mod pushdown;
mod sorter;
mod switches;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use aya::maps::{Array, MapData};
use memlens_common::{Field, FieldSet};
use rustix::time::{ClockId, clock_gettime};

pub use self::cpu::Flush;
pub use self::pushdown::narrow;
pub use self::sorter::{FIELDS, Sink};
use self::{buffer::Buffer, cpu::Cpu, cpu::News, sorter::Sorter, switches::Switches};
use crate::filter::Gate;
use crate::hardware::{CpuSet, Host, PlannedEvent, arm};
use crate::spe::trace::{Origin, Trace};
use crate::summary::{Counters, Rate};
use crate::sys::shared::SharedWords;

/// An AUX buffer holds the packets of about this many operations: a fifth of a second of a busy
/// CPU, if none is filtered out.
const BUFFERED_OPERATIONS: u64 = 1 << 29;
const RECORD_BYTES: u64 = 64;
/// At the default period and the least size, a CPU's buffers fit the 516 KiB that the kernel lets
/// a user lock without `CAP_IPC_LOCK`.
const BUFFER_BYTES: (usize, usize) = (128 << 10, 4 << 20);
const SWITCH_RING_BYTES: usize = 128 << 10;
/// At short periods each CPU gets at most an equal share of this.
const ALL_BUFFERS_BYTES: usize = 64 << 20;

pub struct Setup {
    pub events: Vec<PlannedEvent>,
    pub gate: Gate,
    pub key_fields: FieldSet,
    pub chosen_cpus: Option<CpuSet>,
    /// The kernel's state of each pid, with `--pid` or a command.
    pub processes: Option<SharedWords>,
    pub buffer_kibibytes: Option<u32>,
    /// Whether the pids that we see are those of the initial namespace.
    pub sees_all_pids: bool,
}

/// Without events it does nothing.
pub struct Sampler {
    events: Vec<PlannedEvent>,
    chosen_cpus: Option<CpuSet>,
    buffer_kibibytes: Option<u32>,
    sees_all_pids: bool,
    cpus: BTreeMap<u32, Cpu>,
    sorter: Sorter,
    switch_outputs: Option<Array<MapData, i32>>,
    stopping: bool,
}

impl Sampler {
    /// `trace_switches` is called if samples need their cgroups.
    pub fn new(
        mut setup: Setup,
        trace_switches: impl FnOnce() -> Result<Array<MapData, i32>>,
    ) -> Result<Self> {
        let sorter = Sorter::new(setup.gate, setup.key_fields, setup.processes);
        if sorter.fields.contains(Field::PhysAddr) {
            (setup.events.iter_mut()).for_each(|it| it.config[0] |= arm::PHYSICAL_ADDRESSES);
        }
        let needs_cgroups = sorter.needs_cgroups() && !setup.events.is_empty();
        Ok(Self {
            switch_outputs: needs_cgroups.then(trace_switches).transpose()?,
            events: setup.events,
            chosen_cpus: setup.chosen_cpus,
            buffer_kibibytes: setup.buffer_kibibytes,
            sees_all_pids: setup.sees_all_pids,
            cpus: BTreeMap::new(),
            sorter,
            stopping: false,
        })
    }

    /// Samples on every CPU that should be sampled and is not. Returns on how many it began.
    pub fn open(&mut self, host: &Host) -> Result<u64> {
        if self.events.is_empty() {
            return Ok(0);
        }
        let (online, first) = (host.topology.online()?, self.cpus.is_empty());
        self.stopping = false;
        self.cpus.retain(|_, cpu| !cpu.is_offline());
        let mut opened = Vec::new();
        for (index, event) in self.events.iter().enumerate() {
            let bytes = self.buffer_bytes(event, online.0.len());
            opened.extend(event.open_on_cpus(
                host,
                self.chosen_cpus.as_ref(),
                |number| self.cpus.get(&number).is_some_and(|cpu| cpu.event == index),
                |number| self.open_cpu(host, index, number, bytes),
            )?);
        }
        for (number, cpu) in &opened {
            if let (Some(outputs), Some(switches)) = (&mut self.switch_outputs, &cpu.switches) {
                outputs.set(*number, switches.event.as_fd().as_raw_fd(), 0)?;
            }
        }
        // Between the two, so that no thread falls between the survey and the records.
        if first {
            self.sorter.survey();
        }
        (opened.iter()).try_for_each(|(_, cpu)| cpu.buffer.event.enable())?;
        let count = opened.len() as u64;
        self.cpus.extend(opened);
        Ok(count)
    }

    /// A power of two.
    fn buffer_bytes(&self, event: &PlannedEvent, cpus: usize) -> usize {
        let wanted = (BUFFERED_OPERATIONS / period_of(event) * RECORD_BYTES) as usize;
        let usual = (wanted.min(ALL_BUFFERS_BYTES / cpus)).clamp(BUFFER_BYTES.0, BUFFER_BYTES.1);
        let chosen = self
            .buffer_kibibytes
            .map(|kibibytes| (kibibytes as usize) << 10);
        1 << chosen.unwrap_or(usual).ilog2()
    }

    fn open_cpu(&self, host: &Host, index: usize, number: u32, bytes: usize) -> io::Result<Cpu> {
        let event = &self.events[index];
        let switches = || Switches::open(number, SWITCH_RING_BYTES);
        let period = period_of(event);
        Ok(Cpu {
            event: index,
            node: host.topology.node_of(number),
            period,
            origin: Origin {
                core: arm::core_of(host, &event.pmu, number),
                clock: None,
                period,
                cpu: Some(number),
                tid: None,
                trusts_context: self.sees_all_pids,
                fallback_ns: 0,
            },
            buffer: Buffer::open(event, period, number, bytes)?,
            switches: self.sorter.needs_threads().then(switches).transpose()?,
            trace: Trace::default(),
            packets: Vec::new(),
        })
    }

    pub fn events(&self) -> &[PlannedEvent] {
        &self.events
    }

    /// Divides the default rates, from the next flush on. Says whether any changed, and if so
    /// whether any fell.
    pub fn slow_by(&mut self, host: &Host, divisor: u64) -> Option<bool> {
        let events = self.events.iter_mut();
        events.filter_map(|it| it.slow_by(host, divisor)).max()
    }

    /// Makes the next drain the last.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// Frees the PMU.
    pub fn close(&mut self) {
        self.cpus.clear();
    }

    /// Those that become readable when a buffer should be emptied before the next drain.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.values().flat_map(Cpu::fds)
    }

    /// Takes the packets out of the kernel. Cgroups and mappings are to be caught up with next.
    pub fn gather(&mut self, flush: Flush, counters: &mut Counters) -> Result<()> {
        let flush = if self.stopping { Flush::AndStop } else { flush };
        let mut news = News::default();
        for cpu in self.cpus.values_mut() {
            cpu.gather(
                flush,
                period_of(&self.events[cpu.event]),
                &mut news,
                counters,
            )?;
        }
        self.sorter.learn(news, flush != Flush::No);
        Ok(())
    }

    /// Counts what has been gathered, and tells `charge` the time that each CPU's packets took.
    pub fn count(&mut self, sink: &mut Sink<'_>, mut charge: impl FnMut(u32, Duration)) {
        // The wall clock would also count the time that we are kept waiting.
        let cpu_time =
            || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        for (&number, cpu) in &mut self.cpus {
            let began = (!cpu.packets.is_empty()).then(cpu_time);
            self.sorter.count(cpu, &self.events[cpu.event], sink);
            if let Some(began) = began {
                charge(number, cpu_time() - began);
            }
        }
        self.sorter.forget();
    }
}

fn period_of(event: &PlannedEvent) -> u64 {
    match event.source.rate {
        Some(Rate::Period(period)) => period,
        _ => unreachable!("the plan gives SPE a period"),
    }
}
