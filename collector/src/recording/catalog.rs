//! Decides from the samples which events are memory events, and gives each a source.

use memlens_common::{Field, FieldSet, Op, Part, PartSet, Sample};

use super::attr::Attr;
use super::metadata::Metadata;
use super::record::sampled;
use crate::hardware::arm;
use crate::hardware::recorded::{Access, RecordedEvent};
use crate::spe::trace::effective_period;
use crate::summary::{Rate, Source, SourceKind};

#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// An index into [`Catalog::sources`].
    pub source: usize,
    pub latencies: PartSet,
    /// The samples say that they are loads, and are stores.
    pub mislabelled: bool,
}

#[derive(Clone, Copy, Default)]
struct Routes {
    by_access: [Option<Route>; 3],
    /// Whether the event's CPU and kernel write retire latency, once that has been looked up.
    can_retire: Option<bool>,
}

#[derive(Default)]
pub struct Catalog {
    /// In the order of their first samples.
    pub sources: Vec<Source>,
    origins: Vec<(usize, Access)>,
    by_event: Vec<Routes>,
}

impl Catalog {
    /// Where a sample counts, or `None` if it is not a memory sample.
    #[inline]
    pub fn route(
        &mut self,
        metadata: &Metadata,
        event: usize,
        sample: &Sample,
        weights: u64,
    ) -> Option<Route> {
        let access = match sample.data_src().op() {
            Op::Load | Op::Prefetch => Access::Load,
            Op::Store => Access::Store,
            Op::Exec | Op::NotAvailable => Access::Other,
        };
        match self
            .by_event
            .get(event)
            .and_then(|it| it.by_access[access as usize])
        {
            None => self.discover(metadata, event, access, weights),
            known => known,
        }
    }

    /// The sources' indexes in the order of the recording's events, loads first.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.sources.len()).collect();
        order.sort_by_key(|&index| self.origins[index]);
        order
    }

    fn discover(
        &mut self,
        metadata: &Metadata,
        event: usize,
        access: Access,
        weights: u64,
    ) -> Option<Route> {
        self.by_event
            .resize(metadata.events.list.len(), Routes::default());
        let attr = &metadata.events.list[event].attr;
        let routes = &mut self.by_event[event];
        let describe = |access| recorded_event(metadata, attr).describe(access);
        let labelled = access;
        let mislabelled =
            access == Access::Load && recorded_event(metadata, attr).mislabels_stores();
        let access = if mislabelled { Access::Store } else { access };
        let mut source = if access != Access::Other || attr.is_page_faults() {
            describe(access)
        } else if routes.by_access.iter().any(Option::is_some) {
            return None;
        } else if attr.sample_type & sampled::DATA_SRC == 0 && weights as u32 != 0 {
            // Without -d, only its latency shows that a sample was of a load.
            Source {
                reports: Vec::new(),
                ..describe(Access::Load)
            }
        } else if weights >> 48 != 0
            && *(routes.can_retire).get_or_insert_with(|| describe(access).measures(Part::Retire))
        {
            describe(access)
        } else {
            return None;
        };
        if attr.sample_type & sampled::WEIGHT_STRUCT == 0 && source.kind != SourceKind::ArmSpe {
            let has_weight = attr.sample_type & sampled::WEIGHT != 0;
            let kept = source.latencies.iter();
            source.latencies = kept
                .filter(|&it| has_weight && it == Part::Weight)
                .collect();
        }
        let route = Route {
            source: self.sources.len(),
            latencies: source.latencies,
            mislabelled,
        };
        routes.by_access[labelled as usize] = Some(route);
        self.add(metadata, (event, access), source);
        Some(route)
    }

    fn add(&mut self, metadata: &Metadata, (event, access): (usize, Access), mut source: Source) {
        let recorded = &metadata.events.list[event];
        let attr = &recorded.attr;
        let encoding = || format!("type={},config={:#x}", attr.pmu_type, attr.config);
        source.opened_as = recorded.name.clone().unwrap_or_else(encoding);
        source.rate = Some(match attr.is_frequency() {
            true => Rate::Frequency(attr.period),
            false if metadata.is_spe(attr) => Rate::Period(effective_period(attr.period)),
            false => Rate::Period(attr.period),
        });
        source.scope = match (attr.excludes_user(), attr.excludes_kernel()) {
            (false, true) => Some("user code".to_owned()),
            (true, false) => Some("kernel code".to_owned()),
            _ => None,
        };

        let operations = ["loads", "stores", "samples"][access as usize];
        let preferred = match (source.event.as_str(), &recorded.name) {
            ("", Some(name)) => name.clone(),
            ("", None) => operations.to_owned(),
            (as_live, _) => as_live.to_owned(),
        };
        let qualified = format!("{}:{operations}", source.opened_as);
        let numbered = format!("{qualified} #{}", event + 1);
        let free = |name: &String| self.sources.iter().all(|other| other.event != *name);
        source.event = [preferred, qualified]
            .into_iter()
            .find(free)
            .unwrap_or(numbered);
        self.sources.push(source);
        self.origins.push((event, access));
    }
}

fn recorded_event<'a>(metadata: &'a Metadata, attr: &Attr) -> RecordedEvent<'a> {
    let features = &metadata.features;
    let pmu = features.pmu_names.get(&attr.pmu_type);
    RecordedEvent {
        architecture: features.architecture.as_deref().unwrap_or_default(),
        cpu_id: features.cpu_id.as_deref().unwrap_or_default(),
        kernel_release: features.kernel_release.as_deref().unwrap_or_default(),
        pmu: pmu.map_or("", String::as_str),
        pmu_type: attr.pmu_type,
        config: [attr.config, attr.config1, attr.config2],
        precise: attr.precise_ip() > 0,
        spe_core: metadata.is_spe(attr).then(|| metadata.spe_core(None)),
    }
}

/// The fields that some event of the recording provides.
pub fn recorded_fields(metadata: &Metadata) -> FieldSet {
    use Field::*;
    use sampled::*;
    const PROVIDES: [(u64, &[Field]); 14] = [
        (IP, &[Ip]),
        (
            TID,
            &[Pid, Tid, Image, Comm, CommTail, Process, ProcessTail],
        ),
        (TIME, &[Time]),
        (ADDR, &[Addr]),
        (CALLCHAIN, &[Stack]),
        (ID | IDENTIFIER, &[Id]),
        (CPU, &[Cpu, Node]),
        (WEIGHT | WEIGHT_STRUCT, &[Weight]),
        (DATA_SRC, &[DataSrc, Class]),
        (TRANSACTION, &[Transaction]),
        (PHYS_ADDR, &[PhysAddr]),
        (CGROUP, &[Cgroup, CgroupTerms]),
        (DATA_PAGE_SIZE, &[PageSize]),
        (CODE_PAGE_SIZE, &[CodePageSize]),
    ];
    let if_set = |condition: bool, bits: u64| if condition { bits } else { 0 };
    let sample_type = |attr: &Attr| match metadata.is_spe(attr) {
        true => {
            let timed = attr.config & arm::TIMESTAMPS != 0 && metadata.clock.is_some();
            let physical = attr.config & arm::PHYSICAL_ADDRESSES != 0;
            let always = IP | TID | ADDR | WEIGHT | DATA_SRC;
            always | attr.sample_type & CPU | if_set(timed, TIME) | if_set(physical, PHYS_ADDR)
        }
        false => if_set(!attr.is_dummy(), attr.sample_type),
    };
    let events = metadata.events.list.iter();
    let all = events.fold(0, |all, event| all | sample_type(&event.attr));
    let provided = PROVIDES.iter().filter(|(bits, _)| all & bits != 0);
    // Which latencies there are is a matter for the sources.
    let always = [
        Period,
        InstructionLatency,
        RetireLatency,
        IssueLatency,
        TranslationLatency,
    ];
    provided.fold(FieldSet::of(&always), |set, (_, fields)| {
        set | FieldSet::of(fields)
    })
}
