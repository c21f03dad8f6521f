//! Works out the program's constants: which fields it reads, and how large its table is.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bytemuck::Zeroable;
use memlens_common::config::{Config, SourceConfig};
use memlens_common::table::{Demand, Layout, PARTS};
use memlens_common::{Field, FieldSet, Part, PartSet};

use super::Settings;
use crate::cgroup::Selection;
use crate::filter::Filter;
use crate::hardware::{Plan, PlannedEvent};
use crate::summary::{Facet, Rate, Source, SourceKind};

/// Bytes of table for each CPU. With the other maps that stays under 512 KiB.
const USUAL_TABLE: u64 = 384 << 10;
/// With `--contention` nearly every sample has a cell of its own, and a lost one skews a verdict.
const CONTENTION_TABLE: u64 = 4 << 20;
/// What memlens takes unasked when the user's rate needs more: for each CPU, and in all.
const LARGEST_TABLE: u64 = 32 << 20;
const LARGEST_TABLES: u64 = 256 << 20;
/// `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

pub struct Needs<'a> {
    pub settings: Settings<'a>,
    pub plan: &'a Plan,
    pub filter: &'a Filter,
    pub selection: &'a Selection,
    pub key_fields: FieldSet,
    pub latency: Part,
    pub host: &'a str,
    pub cpus: u32,
}

impl Needs<'_> {
    pub fn config(&self) -> Box<Config> {
        let (plan, options) = (self.plan, self.settings.options);
        let mut config = Box::new(Config::zeroed());
        for (source, event) in config.sources.iter_mut().zip(&plan.events) {
            *source = self.source(event.routes, &event.source);
            if !event.can_exclude_modes {
                source.corrections |= event.excluded_modes;
            }
            if event.mislabels_stores {
                source.corrections |= SourceConfig::LABEL_AS_STORE;
            }
        }
        if plan.events.is_empty() {
            config.sources[0] = self.source([0; 3], &plan.sources[0]);
        }
        let valid = PartSet(config.sources.iter().fold(0, |all, it| all | it.valid.0));
        let filtered =
            (config.sources.iter()).fold(FieldSet::EMPTY, |all, it| all | it.filter.fields());
        let marks = !self.selection.selects_all() || filtered.contains(Field::CgroupTerms);
        let selects = self.settings.launches_command || !options.tasks.pid.is_empty();
        let latencies = FieldSet::of(&PARTS.map(Part::field));
        let routed = plan.sources.iter().any(|it| it.reports(Facet::Level));
        let modes = SourceConfig::USER | SourceConfig::KERNEL;
        let tests_mode = config.sources.iter().any(|it| it.corrections & modes != 0);

        let early = filtered
            | when(routed || filtered.contains(Field::Class), Field::DataSrc)
            | when(tests_mode, Field::Ip)
            | when(marks, Field::Cgroup)
            | when(selects, Field::Pid)
            | when(filtered.intersects(latencies), latencies);
        let all = self.key_fields
            | Field::Period.into()
            | when(self.key_fields.intersects(Layout::ADDRESSES), Field::Time)
            | FieldSet::of(&valid.iter().map(Part::field).collect::<Vec<_>>())
            | when(valid != PartSet::EMPTY, Field::Weight);
        (config.early_fields, config.late_fields) = (early, FieldSet(all.0 & !early.0));
        let filters = config.sources.iter().any(|it| it.filter.length != 0);
        config.decides = (filters || early != FieldSet::EMPTY).into();
        config.marks_cgroups = marks.into();
        config.only_included = self.selection.has_inclusions().into();
        config.inherited_terms = self.filter.inherited_terms();
        config.selects_processes = selects.into();
        config.pid_namespace = pid_namespace();
        config.layout = self.layout(valid);
        config
    }

    fn layout(&self, parts: PartSet) -> Layout {
        let (plan, options) = (self.plan, self.settings.options);
        let least = if options.grouping.contention {
            CONTENTION_TABLE
        } else {
            USUAL_TABLE
        };
        let bytes = match options.sampling.table_size.map(|it| u64::from(it) << 10) {
            Some(chosen) => chosen..=chosen,
            None => table_bytes(least, self.cpus),
        };
        // A bank must last until user space has been woken and has flipped it. It is woken at a
        // quarter, so this leaves most of a quarter of a second.
        let cells = plan
            .events
            .iter()
            .map(|it| self.new_keys_per_second(it))
            .sum::<u64>()
            / 4;
        Layout::new(&Demand {
            fields: self.key_fields,
            parts,
            chosen: self.latency,
            events: plan.sources.len() as u64,
            cpus: self.cpus.into(),
            cells,
            bytes,
        })
    }

    fn source(&self, routes: [u64; 3], shared: &Source) -> SourceConfig {
        let mut fed: Vec<_> = (routes.iter())
            .filter_map(|&it| self.plan.sources.get(it as usize))
            .collect();
        fed.dedup();
        SourceConfig {
            routes,
            valid: PARTS
                .into_iter()
                .filter(|&it| shared.measures(it))
                .collect(),
            corrections: 0,
            filter: self.filter.program(&fed, self.host).find_guards(),
        }
    }

    /// A bound for one CPU, where the user's rate can outrun the usual table.
    fn new_keys_per_second(&self, event: &PlannedEvent) -> u64 {
        const FAULTS: u64 = 2_000_000;
        // A storm of the shortest processes faults in about this many instructions.
        const INSTRUCTIONS: u64 = 80_000;
        // Faster than this, the kernel throttles.
        const INTERRUPTS: u64 = 100_000;
        let faults = event.source.kind == SourceKind::PageFaults;
        let only_code = !self.key_fields.intersects(FieldSet::of(&[
            Field::Addr,
            Field::PhysAddr,
            Field::Stack,
        ]));
        match event.source.rate {
            Some(Rate::Frequency(frequency)) => frequency,
            _ if !event.rate_is_chosen => 0,
            // With no latency and no address there are only as many keys as tasks.
            _ if faults && !self.key_fields.intersects(Layout::ADDRESSES) => 0,
            Some(Rate::Period(period)) if faults && only_code => INSTRUCTIONS.min(FAULTS / period),
            Some(Rate::Period(period)) if faults => FAULTS / period,
            _ => INTERRUPTS,
        }
    }
}

fn when(wanted: bool, fields: impl Into<FieldSet>) -> FieldSet {
    if wanted {
        fields.into()
    } else {
        FieldSet::EMPTY
    }
}

/// As in [`Config::pid_namespace`].
fn pid_namespace() -> u64 {
    let inode = fs::metadata("/proc/self/ns/pid").map(|it| it.ino()).ok();
    inode.filter(|&it| it != INITIAL_PID_NAMESPACE).unwrap_or(0)
}

/// What each CPU's table may take when the user has not said.
fn table_bytes(least: u64, cpus: u32) -> std::ops::RangeInclusive<u64> {
    let largest = (LARGEST_TABLES / u64::from(cpus)).clamp(USUAL_TABLE, LARGEST_TABLE);
    least.min(largest)..=largest
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::LiveOptions;
    use crate::hardware::tests::{AUX, INTEL_FORMATS, REDWOOD_COVE, machine};
    use crate::hardware::{Host, Wishes};
    use crate::view::View;

    #[derive(Parser)]
    struct Arguments {
        #[command(flatten)]
        options: LiveOptions,
    }

    /// The plan and the table for a Sapphire Rapids with 512 CPUs, eight of them offline.
    fn on_a_large_host(arguments: &str) -> (Vec<usize>, Layout) {
        let cpus = "sys/devices/system/cpu";
        let root = machine(
            "6.12.0",
            &format!("{cpus}/possible 0-511;{cpus}/online 0-99,108-511"),
            &[("cpu", &[INTEL_FORMATS, REDWOOD_COVE, AUX])],
        );
        let host = Host::under(root.path());
        let options = &Arguments::parse_from(arguments.split(' ')).options;
        let wishes = Wishes {
            rate: options.sampling.rate(),
            ..Wishes::default()
        };
        let plan = Plan::new(&host, &wishes).unwrap();
        let keys = options.grouping.keys(View::default(), &plan.sources);
        let aggregator = options.grouping.aggregator(&keys, Part::Weight);
        let needs = Needs {
            settings: Settings {
                options,
                view: View::default(),
                may_fall_back: false,
                launches_command: false,
            },
            plan: &plan,
            filter: &options.filtering.filter(None).unwrap(),
            selection: &options.filtering.selection(None).unwrap(),
            key_fields: aggregator.fields(),
            latency: Part::Weight,
            host: "large",
            cpus: host.topology.slots().unwrap(),
        };
        let opened = |event: &PlannedEvent| event.cpus(&host, None).unwrap().0.len();
        (
            plan.events.iter().map(opened).collect(),
            needs.config().layout,
        )
    }

    #[test]
    fn a_large_host_needs_under_half_a_mebibyte_for_each_cpu() {
        let (opened, layout) = on_a_large_host("memlens");
        assert_eq!((opened, layout.cpus), (vec![504, 504], 512));
        assert!(layout.bytes() <= 512 * (385 << 10));
        // Half a second of loads and stores, each with a key of its own.
        assert!(layout.hashed_pages * layout.cells_per_page >= 1000);
        for greedy in ["memlens -F 100000 --by stack,page", "memlens --contention"] {
            let bytes = on_a_large_host(greedy).1.bytes();
            assert!(
                (250 << 20..=(256 << 20) + 4096).contains(&bytes),
                "{greedy}"
            );
        }
    }
}
