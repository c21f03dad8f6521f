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

use anyhow::Result;
use aya::maps::{Array, MapData};
use memlens_common::{Field, FieldSet};

pub use self::cpu::Flush;
pub use self::pushdown::narrow;
pub use self::sorter::{FIELDS, Sink};
use self::{buffer::Buffer, cpu::Cpu, sorter::Sorter, switches::Switches};
use crate::code::now_ns;
use crate::filter::Gate;
use crate::hardware::{CpuSet, Host, PlannedEvent, arm};
use crate::spe::trace::{Origin, Trace};
use crate::summary::{Counters, Rate};
use crate::sys::shared::SharedWords;

/// Each CPU's AUX buffer gets an equal share of this, within the bounds.
const ALL_BUFFERS_BYTES: usize = 32 << 20;
const BUFFER_BYTES: (usize, usize) = (256 << 10, 1 << 20);
const SWITCH_RING_BYTES: usize = 256 << 10;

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
        let bytes = match self.buffer_kibibytes {
            Some(kibibytes) => (kibibytes as usize) << 10,
            None => (ALL_BUFFERS_BYTES / online.0.len()).clamp(BUFFER_BYTES.0, BUFFER_BYTES.1),
        };
        self.stopping = false;
        self.cpus.retain(|_, cpu| !cpu.is_offline());
        let mut opened = Vec::new();
        for (index, event) in self.events.iter().enumerate() {
            opened.extend(event.open_on_cpus(
                host,
                self.chosen_cpus.as_ref(),
                |number| self.cpus.get(&number).is_some_and(|cpu| cpu.event == index),
                |number| self.open_cpu(host, index, number, 1 << bytes.ilog2()),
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

    fn open_cpu(&self, host: &Host, index: usize, number: u32, bytes: usize) -> io::Result<Cpu> {
        let event = &self.events[index];
        let switches = || Switches::open(number, SWITCH_RING_BYTES);
        let (Some(Rate::Period(period)) | Some(Rate::Frequency(period))) = event.source.rate else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        Ok(Cpu {
            event: index,
            node: host.topology.node_of(number),
            origin: Origin {
                core: arm::core_of(host, &event.pmu, number),
                clock: None,
                period,
                cpu: Some(number),
                tid: None,
                trusts_context: self.sees_all_pids,
                fallback_ns: 0,
            },
            buffer: Buffer::open(event, number, bytes)?,
            switches: self.sorter.needs_threads().then(switches).transpose()?,
            trace: Trace::default(),
            packets: Vec::new(),
        })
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
        let began_ns = now_ns();
        let (mut changes, mut lead_ns) = (Vec::new(), None);
        for cpu in self.cpus.values_mut() {
            lead_ns = lead_ns.max(cpu.gather(flush, &mut changes, counters)?);
        }
        self.sorter
            .learn(changes, lead_ns, (flush != Flush::No).then_some(began_ns));
        Ok(())
    }

    /// Counts what has been gathered.
    pub fn count(&mut self, sink: &mut Sink<'_>) {
        for cpu in self.cpus.values_mut() {
            self.sorter.count(cpu, &self.events[cpu.event], sink);
        }
        self.sorter.forget();
    }
}
