//! Completes each live SPE sample with its thread and cgroup, filters it, and counts it.

use std::sync::atomic::Ordering::Relaxed;

use memlens_common::config::{SourceConfig, process};
use memlens_common::{Field, FieldSet, Op, Sample};

use super::cpu::{Cpu, News};
use super::existing::{self, RunningCgroups};
use super::switches::Switches;
use crate::code::now_ns;
use crate::filter::Gate;
use crate::hardware::PlannedEvent;
use crate::recording::tasks::{self, Tasks};
use crate::spe::trace::LATENCIES;
use crate::summary::{Aggregator, Counters, Names, Source};
use crate::sys::shared::SharedWords;

/// What a filter can test: all but what the kernel alone would know.
pub const FIELDS: FieldSet = {
    use Field::{CodePageSize, Gid, Id, PageSize, Transaction, Uid};
    FieldSet(!FieldSet::of(&[Uid, Gid, PageSize, CodePageSize, Transaction, Id]).0)
};

/// Where samples go.
pub struct Sink<'a> {
    pub sources: &'a [Source],
    pub aggregator: &'a mut Aggregator,
    pub names: &'a mut Names,
    pub counters: &'a mut Counters,
}

pub struct Sorter {
    gate: Gate,
    pub fields: FieldSet,
    processes: Option<SharedWords>,
    tasks: Tasks,
    running_cgroups: RunningCgroups,
    /// How far perf's clock is ahead of `CLOCK_MONOTONIC`, which mappings are timed by.
    lead_ns: i64,
    /// On perf's clock: every earlier packet has been gathered.
    complete_ns: u64,
    latest_record_ns: u64,
}

impl Sorter {
    pub fn new(gate: Gate, key_fields: FieldSet, processes: Option<SharedWords>) -> Self {
        let scope = processes
            .as_ref()
            .map_or(FieldSet::EMPTY, |_| Field::Pid.into());
        Self {
            fields: gate.fields() | key_fields | scope,
            gate,
            processes,
            tasks: Tasks::default(),
            running_cgroups: RunningCgroups::default(),
            lead_ns: 0,
            complete_ns: 0,
            latest_record_ns: 0,
        }
    }

    pub fn needs_cgroups(&self) -> bool {
        (self.fields).intersects(FieldSet::of(&[Field::Cgroup, Field::CgroupTerms]))
    }

    pub fn needs_threads(&self) -> bool {
        self.needs_cgroups() || self.fields.intersects(tasks::FIELDS)
    }

    pub fn survey(&mut self) {
        self.tasks = Tasks::default();
        if self.fields.intersects(tasks::FIELDS) {
            existing::survey(&mut self.tasks);
        }
    }

    pub fn learn(&mut self, mut news: News, flushed: bool) {
        news.changes.sort_by_key(|change| change.time);
        news.changes
            .iter()
            .for_each(|change| self.tasks.apply(change));
        // A flush writes records while we wait, which bounds the lead tightly. The clocks drift,
        // so it replaces the older bounds, which other records can only improve.
        self.lead_ns = match news.lead_ns {
            Some(lead_ns) if !flushed && self.lead_ns != 0 => lead_ns.max(self.lead_ns),
            lead_ns => lead_ns.unwrap_or(self.lead_ns),
        };
        if flushed {
            self.complete_ns = self.latest_record_ns;
        }
        self.latest_record_ns = self.latest_record_ns.max(news.latest_ns);
    }

    pub fn count(&mut self, cpu: &mut Cpu, event: &PlannedEvent, sink: &mut Sink<'_>) {
        cpu.origin.fallback_ns = now_ns().wrapping_add_signed(self.lead_ns);
        cpu.trace.feed(&cpu.origin, &cpu.packets, |sample| {
            sink.counters.seen += 1;
            let route = event.routes[match sample.data_src().op() {
                Op::Load => 0,
                Op::Store => 1,
                _ => 2,
            }];
            if route == SourceConfig::NOT_MEMORY {
                sink.counters.not_memory += 1;
                return;
            }
            sample[Field::Node] = cpu.node.into();
            let source = route as usize;
            if route == SourceConfig::FILTERED
                || !self.complete(sample, cpu.switches.as_mut(), sink.names)
                || !self.gate.admits(sample, (sink.sources, source), sink.names)
            {
                sink.counters.filtered += 1;
                return;
            }
            sink.aggregator.add_sample(source, sample, LATENCIES, &[]);
            if sink.aggregator.is_full() {
                sink.aggregator.flush(sink.names);
            }
        });
        cpu.packets.clear();
        cpu.origin.period = cpu.period;
        cpu.trace.count_damage(sink.counters);
        cpu.forget_before(self.complete_ns);
    }

    /// Returns whether the sample's process is in scope.
    fn complete(
        &mut self,
        sample: &mut Sample,
        switches: Option<&mut Switches>,
        names: &Names,
    ) -> bool {
        let (tid, time) = (sample[Field::Tid] as u32, sample[Field::Time]);
        if self.fields.intersects(tasks::FIELDS) {
            if sample[Field::Pid] == Sample::UNKNOWN {
                self.tasks.find_process(sample);
            }
            self.tasks.describe(sample);
        }
        if self.needs_cgroups() {
            let slice = switches.and_then(|switches| switches.slice_at(time));
            let own = slice.filter(|slice| slice.tid == tid || slice.tid == u32::MAX);
            let running = || self.running_cgroups.of(tid, names.cgroups.hierarchy());
            sample[Field::Cgroup] = own.map(|slice| slice.cgroup).or_else(running).unwrap_or(0);
        }
        sample[Field::Time] = time.wrapping_add_signed(-self.lead_ns);
        self.processes.as_ref().is_none_or(|states| {
            let state = states.bytes().get(sample[Field::Pid] as usize);
            state.is_some_and(|state| state.load(Relaxed) == process::SELECTED)
        })
    }

    pub fn forget(&mut self) {
        self.gate.forget_cgroups();
        self.running_cgroups = RunningCgroups::default();
        self.tasks.forget_before(self.complete_ns);
    }
}
