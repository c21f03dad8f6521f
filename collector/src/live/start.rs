//! Sets a collection up: plans, checks what the user asked, loads the program and opens events.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use memlens_common::Field;
use memlens_common::config::SourceConfig;

use super::config::Needs;
use super::enclosure::Enclosure;
use super::events::{Events, explain_descriptors, raise_descriptor_limit};
use super::governor::Governor;
use super::kernel::{Kernel, Sizes, Table};
use super::marks::Marker;
use super::messages::Messages;
use super::{Collector, Interval, processes};
use crate::cgroup::Cgroups;
use crate::cli::LiveOptions;
use crate::code::Code;
use crate::filter::Gate;
use crate::hardware::{Host, Plan, PlannedEvent, Wishes};
use crate::spe;
use crate::spe::live::{Sampler, Setup};
use crate::summary::{Key, Names, Source, SourceKind};
use crate::view::View;

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub options: &'a LiveOptions,
    /// Decides the keys where the user named none.
    pub view: View,
    /// With no events named and no memory PMU, sample page faults and do not fail.
    pub may_fall_back: bool,
    /// Sample only what the calling thread starts next.
    pub launches_command: bool,
}

impl Collector {
    /// Sampling has begun when this returns.
    pub fn start(settings: Settings<'_>) -> Result<Self> {
        let (host, options) = (Host::this(), settings.options);
        let excluded = |mode, by_option: bool| if by_option { mode } else { 0 };
        let wishes = Wishes {
            events: options.sampling.events(),
            rate: options.sampling.rate(),
            ldlat: options.sampling.ldlat,
            excluded_modes: excluded(SourceConfig::KERNEL, options.tasks.all_user)
                | excluded(SourceConfig::USER, options.tasks.all_kernel),
            may_fall_back: settings.may_fall_back,
        };
        let plan = Plan::new(&host, &wishes)?;
        Self::start_with(settings, host, plan, 0).map_err(explain_descriptors)
    }

    pub(super) fn start_with(
        settings: Settings<'_>,
        host: Host,
        mut plan: Plan,
        replayed_samples: u32,
    ) -> Result<Self> {
        let options = settings.options;
        let (mut cgroups, no_cgroups) = match Cgroups::live() {
            Ok(cgroups) => (cgroups, None),
            Err(why) => (Cgroups::default(), Some(why)),
        };
        let filter = options.filtering.filter(cgroups.hierarchy())?;
        let selection = options.filtering.selection(cgroups.hierarchy())?;
        let mut keys = options.grouping.keys(settings.view, &plan.sources);
        if let Some(why) = no_cgroups {
            let of_cgroups = |key: &Key| key.fields().contains(Field::Cgroup);
            if options.grouping.by.iter().any(of_cgroups)
                || !selection.selects_all()
                || filter.fields().contains(Field::CgroupTerms)
            {
                return Err(why);
            }
            keys.retain(|key| !of_cgroups(key));
            plan.notices.push(format!("{why:#}. Cgroups are left out."));
        }
        if options.grouping.by.contains(&Key::Cgroup) && cgroups.are_only_in_v1() {
            plan.notices.push(
                "this host keeps its cgroups in v1 hierarchies, which memlens does not read; \
                 in the v2 hierarchy every task is in /"
                    .to_owned(),
            );
        }
        filter.check_sources(&plan.sources)?;
        filter.check_cgroups(cgroups.iter().map(|(_, cgroup)| cgroup))?;
        selection.check(cgroups.iter().map(|(_, cgroup)| cgroup))?;
        let mut scope = [options.filtering.describe(), options.tasks.describe()].concat();
        scope.extend(
            settings
                .launches_command
                .then(|| Source::COMMAND.to_owned()),
        );
        for source in &mut plan.sources {
            source.filter = filter.text().map(str::to_owned);
            source.scope = (!scope.is_empty()).then(|| scope.join(", "));
        }

        let latency = (options.grouping.latency.or(plan.latency))
            .unwrap_or_else(|| options.grouping.latency(&plan.sources));
        let aggregator = options.grouping.aggregator(&keys, latency);
        let host_name = crate::service::host_name();
        let is_spe = |event: &mut PlannedEvent| event.source.kind == SourceKind::ArmSpe;
        let mut spe_events: Vec<_> = plan.events.extract_if(.., is_spe).collect();
        for event in &mut spe_events {
            filter.check_fields(spe::live::FIELDS)?;
            spe::live::narrow(event, &mut plan.sources, &filter, &host_name);
        }
        let gate = Gate::new(&filter, &selection);
        let cpus = host.topology.possible()?.iter().max().unwrap_or(0) + 1;
        let needs = Needs {
            settings,
            plan: &plan,
            filter: &filter,
            selection: &selection,
            key_fields: aggregator.fields(),
            latency,
            host: &host_name,
            cpus,
        };
        let mut config = needs.config();
        let fields = config.early_fields | config.late_fields;
        let governor = Governor::new(&plan.events, options.sampling.max_overhead, cpus);
        let sizes = Sizes {
            sources: plan.events.len(),
            replayed_samples,
        };
        let mut events = Events::new(&host, plan.events, fields, options.tasks.cpu.clone())?;
        events.enclosure =
            (cgroups.hierarchy()).and_then(|it| Enclosure::find(it, &selection, &events.planned));

        raise_descriptor_limit();
        let for_command = settings.launches_command && options.tasks.pid.is_empty();
        // Started early, to survey the running processes while the program loads. If it fails for
        // lack of privileges, the steps that follow explain that better.
        let existing = (!for_command).then(|| options.tasks.pid.clone());
        let code = Code::live(aggregator.fields(), &host.topology.online()?, existing);
        let mut kernel = Kernel::load(&mut config, sizes, options.sampling.kernel_path)?;
        let marks = config.marks_cgroups != 0;
        let mut must_look = false;
        if fields.contains(Field::Cgroup) {
            match kernel.trace(["cgroup_mkdir", "cgroup_rmdir"]) {
                Err(error) if marks => return Err(error),
                Err(error) => {
                    must_look = true;
                    plan.notices
                        .push(format!("{error:#}. Short-lived cgroups may go unnamed."));
                }
                Ok(()) => {}
            }
        } else {
            cgroups = Cgroups::default();
        }
        if config.selects_processes != 0 {
            processes::select(&mut kernel, &options.tasks.pid, settings.launches_command)?;
        }
        let mut messages = Messages {
            ring: kernel.take_map("MESSAGES")?,
            marker: marks
                .then(|| Marker::new(&mut kernel, filter, selection))
                .transpose()?,
            must_look,
            removed: 0,
        };
        // Cgroups may have come between the first look and the tracepoints.
        messages.receive(&mut cgroups, true)?;
        let table = Table::new(&mut kernel, config.layout)?;
        (0..cpus).for_each(|cpu| table.set_node(cpu, host.topology.node_of(cpu)));
        events.open(&host, &kernel, for_command)?;
        let selects = config.selects_processes != 0 && !spe_events.is_empty();
        let setup = Setup {
            events: spe_events,
            gate,
            key_fields: aggregator.fields(),
            chosen_cpus: options.tasks.cpu.clone(),
            processes: selects.then(|| kernel.share("PROCESSES")).transpose()?,
            buffer_kibibytes: options.sampling.table_size,
            sees_all_pids: config.pid_namespace == 0,
        };
        let mut spe = Sampler::new(setup, || kernel.trace_switches())?;
        spe.open(&host)?;
        let names = Names {
            host: host_name.into(),
            cgroups,
            cgroup_depth: options.grouping.cgroup_depth,
            code: code?,
        };
        Ok(Self {
            interval: Interval::starting(SystemTime::now(), Instant::now(), Duration::ZERO),
            drained: Instant::now(),
            flipped_ns: 0,
            paused_since: None,
            unweighted: options.grouping.unweighted,
            sources: plan.sources,
            notices: plan.notices,
            no_memory_pmu: plan.no_memory_pmu,
            host,
            cpus,
            events,
            spe,
            kernel,
            table,
            messages,
            governor,
            aggregator,
            names,
        })
    }
}
