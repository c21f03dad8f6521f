//! Sets a collection up: plans, checks what the user asked, loads the program and opens events.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use memlens_common::Field;
use memlens_common::config::SourceConfig;

use super::config::Needs;
use super::enclosure::Enclosure;
use super::events::{Events, explain_descriptors, raise_descriptor_limit};
use super::governor::Governor;
use super::kernel::{Kernel, Sizes, Table};
use super::messages::Messages;
use super::subject::Subject;
use super::{Collector, Interval, processes};
use crate::cgroup::Cgroups;
use crate::cli::LiveOptions;
use crate::code::Code;
use crate::filter::Gate;
use crate::hardware::{CpuSet, Host, Plan, PlannedEvent, Wishes};
use crate::spe;
use crate::spe::live::{Sampler, Setup};
use crate::summary::{Names, SourceKind};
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
        check_cpus(&host, &plan, options.tasks.cpu.as_ref())?;
        let Subject {
            filter,
            selection,
            keys,
            mut cgroups,
        } = Subject::new(settings, &host, &mut plan)?;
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
        let cpus = host.topology.slots()?;
        let needs = Needs {
            settings,
            plan: &plan,
            filter: &filter,
            selection: &selection,
            key_fields: match selection.has_pods() {
                true => aggregator.fields() | Field::Cgroup.into(),
                false => aggregator.fields(),
            },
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
        let mut events = Events::new(plan.events, fields, options.tasks.cpu.clone());
        events.enclosure =
            (cgroups.hierarchy()).and_then(|it| Enclosure::find(it, &selection, &events.planned));

        raise_descriptor_limit();
        let for_command = settings.launches_command && options.tasks.pid.is_empty();
        // Started early, to survey the running processes while the program loads. If it fails for
        // lack of privileges, the steps that follow explain that better.
        let existing = (!for_command).then(|| options.tasks.pid.clone());
        let code = Code::live(&aggregator, &host.topology.online()?, existing);
        let mut kernel = Kernel::load(&mut config, sizes, options.sampling.kernel_path)?;
        if config.selects_processes != 0 {
            processes::select(&mut kernel, &options.tasks.pid, settings.launches_command)?;
        }
        let mut messages = Messages::new(&mut kernel)?;
        if fields.contains(Field::Cgroup) {
            let marks = (config.marks_cgroups != 0).then_some((filter, selection));
            (plan.notices).extend(messages.follow_cgroups(&mut kernel, &mut cgroups, marks)?);
        } else {
            cgroups = Cgroups::default();
        }
        let table = Table::new(&mut kernel, config.layout)?;
        table.set_nodes(&host, 0..cpus);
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
            must_tend: false,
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

/// Refuses a choice of CPUs on which nothing would be sampled.
fn check_cpus(host: &Host, plan: &Plan, chosen: Option<&CpuSet>) -> Result<()> {
    let Some(chosen) = chosen else {
        return Ok(());
    };
    let (possible, online) = (host.topology.possible()?, host.topology.online()?);
    ensure!(
        chosen.0.is_subset(&possible.0) && !chosen.0.is_disjoint(&online.0),
        "--cpu {chosen} names CPUs that are not here; those online are {online}"
    );
    let mut served = CpuSet::default();
    for event in &plan.events {
        served.0.extend(event.cpus(host, None)?.iter());
    }
    ensure!(
        plan.events.is_empty() || !chosen.0.is_disjoint(&served.0),
        "--cpu {chosen} names no CPU that has these events; those that do are {served}"
    );
    Ok(())
}
