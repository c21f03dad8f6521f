//! The way of each sample of a recording: through the scope and the filter, into its interval.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use memlens_common::{Field, FieldSet, Sample};

use super::catalog::{Catalog, Route};
use super::intervals::Intervals;
use super::layout;
use super::record::Record;
use super::timeline::Timeline;
use crate::cli::TaskOptions;
use crate::code::address_in;
use crate::filter::Gate;
use crate::hardware::CpuSet;

pub struct Counter<'a> {
    scope: &'a TaskOptions,
    gate: Gate,
    /// Those that keys, filter and scope read.
    fields: FieldSet,
    pub catalog: Catalog,
    pub intervals: Intervals,
    node_of_cpu: Vec<u64>,
    stack: Vec<u64>,
    /// No key tells apart addresses that differ only in these, so their samples share a group.
    pub ignored_address_bits: u64,
    /// Only `mapping` reads the address, so all the samples of a mapping can share one.
    pub groups_by_mapping: bool,
    pub seen: u64,
    pub first_ns: u64,
    pub last_ns: u64,
}

impl<'a> Counter<'a> {
    pub fn new(
        scope: &'a TaskOptions,
        gate: Gate,
        fields: FieldSet,
        timeline: &Timeline,
        catalog: Catalog,
        intervals: Intervals,
    ) -> Self {
        Self {
            scope,
            gate,
            fields,
            catalog,
            intervals,
            node_of_cpu: node_of_cpu(&timeline.metadata.features.node_cpus),
            stack: Vec::new(),
            ignored_address_bits: 0,
            groups_by_mapping: false,
            seen: 0,
            first_ns: u64::MAX,
            last_ns: 0,
        }
    }

    /// `sample` is scratch space.
    #[inline(always)]
    pub fn add_record(&mut self, record: Record, timeline: &mut Timeline, sample: &mut Sample) {
        let events = &timeline.metadata.events;
        let parsed = events.of_sample(record.body).and_then(|event| {
            Some((
                event,
                layout::read(&events.list[event].attr, record.body, sample)?,
            ))
        });
        let Some((event, rest)) = parsed else {
            timeline.malformed += 1;
            return;
        };
        let route = (self.catalog).route(&timeline.metadata, event, sample, rest.weights);
        if let Some(route) = route {
            sample.set_weights(rest.weights, route.latencies);
            if route.mislabelled {
                sample[Field::DataSrc] = sample.data_src().as_store().0;
            }
            if self.fields.contains(Field::Stack) {
                timeline.stacks.read(rest.callchain, &mut self.stack);
                sample[Field::Stack] = FixedState::default().hash_one(&self.stack);
            }
        }
        self.add(route, sample, record.in_kernel(), timeline);
    }

    #[inline(always)]
    pub fn add_spe(&mut self, event: usize, sample: &mut Sample, timeline: &mut Timeline) {
        let route = self.catalog.route(&timeline.metadata, event, sample, 0);
        if timeline.follows_tasks && sample[Field::Pid] == Sample::UNKNOWN {
            timeline.advance(sample[Field::Time]);
            timeline.tasks.find_process(sample);
        }
        self.stack.clear();
        let in_kernel = memlens_common::sample::is_kernel_address(sample[Field::Ip]);
        self.add(route, sample, in_kernel, timeline);
    }

    #[inline(always)]
    fn add(
        &mut self,
        route: Option<Route>,
        sample: &mut Sample,
        in_kernel: bool,
        timeline: &mut Timeline,
    ) {
        let time = sample[Field::Time];
        self.seen += 1;
        self.first_ns = self.first_ns.min(time);
        self.last_ns = self.last_ns.max(time);
        let kept = match route {
            Some(route) => self.admits(route.source, sample, in_kernel, timeline),
            None => false,
        };
        let tally = self.intervals.at(time);
        tally.counters.seen += 1;
        match (route, kept) {
            (None, _) => tally.counters.not_memory += 1,
            (_, false) => tally.counters.filtered += 1,
            (
                Some(Route {
                    source, latencies, ..
                }),
                true,
            ) => {
                if self.ignored_address_bits != 0 && address_in(sample, Field::Addr).is_some() {
                    let (pid, address) = (sample[Field::Pid] as u32, sample[Field::Addr]);
                    let shared = || timeline.names.code.representative(pid, address, time);
                    sample[Field::Addr] = (self.groups_by_mapping.then(shared).flatten())
                        .unwrap_or(address & !self.ignored_address_bits | 1);
                }
                (tally.aggregator).add_sample(source, sample, latencies, &self.stack);
                if tally.aggregator.is_full() {
                    tally.aggregator.flush(timeline.names());
                }
            }
        }
    }

    /// Completes the sample, and says whether it is wanted.
    #[inline(always)]
    fn admits(
        &mut self,
        source: usize,
        sample: &mut Sample,
        in_kernel: bool,
        timeline: &mut Timeline,
    ) -> bool {
        let (scope, cpu) = (self.scope, sample[Field::Cpu]);
        let excluded_mode = if in_kernel {
            scope.all_user
        } else {
            scope.all_kernel
        };
        if excluded_mode
            || scope
                .cpu
                .as_ref()
                .is_some_and(|cpus| !cpus.contains(cpu as u32))
        {
            return false;
        }
        let node = self.node_of_cpu.get(cpu as usize);
        sample[Field::Node] = node.copied().unwrap_or(Sample::UNKNOWN);
        if timeline.follows_tasks {
            timeline.advance(sample[Field::Time]);
            if !timeline.tasks.describe(sample) {
                return false;
            }
        }
        (self.gate).admits(sample, (&self.catalog.sources, source), &timeline.names)
    }
}

fn node_of_cpu(node_cpus: &[(u32, String)]) -> Vec<u64> {
    /// Well above the kernel's limit. Only a damaged list goes on after as many.
    const MOST_CPUS: usize = 1 << 16;
    let cpus = node_cpus.iter().flat_map(|(node, list)| {
        let CpuSet(cpus) = list.parse().unwrap_or_default();
        cpus.into_iter().map(|cpu| (cpu as usize, *node))
    });
    let mut nodes = Vec::new();
    for (cpu, node) in cpus.take(MOST_CPUS) {
        nodes.resize(nodes.len().max(cpu + 1), Sample::UNKNOWN);
        nodes[cpu] = node.into();
    }
    nodes
}
