//! Intel PEBS.

use anyhow::{Result, ensure};
use memlens_common::{Part, PartSet};

use super::recorded::{Access, RecordedEvent};
use super::{Accesses, Host, MemoryEvents, PlannedEvent, Pmu, RawEvent, Vendor};
use crate::summary::{Facet, Source, SourceKind};

pub(super) const VENDOR: Vendor = Vendor {
    owns: |pmu| pmu.name.starts_with("cpu_") || (pmu.name == "cpu" && pmu.has_format("ldlat")),
    memory_events,
    describe,
    describe_recorded,
    why_missing,
};

const NAME: &str = "GenuineIntel";

/// perf's threshold. Below it nearly every sample is an L1 hit.
const DEFAULT_LDLAT: u32 = 30;
/// 3 needs a counter that loads may not use, and 1 reports the instruction after the access.
const PRECISE: u64 = 2;
/// The event and umask of `mem-stores` from Haswell to Ice Lake, which do not time stores.
const UNTIMED_STORES: u64 = 0x82d0;
const EFFICIENT_STORES: u64 = 0x06d0;

fn memory_events(
    host: &Host,
    pmu: &Pmu,
    wanted: Accesses,
    ldlat: Option<u32>,
) -> Result<MemoryEvents> {
    // A hybrid's PMUs list the events whatever the machine has. One whose cores are absent lacks
    // the format.
    let lacks_pebs = max_precise(pmu).is_none() && host.is_virtual() && !host.has_cpu_flag("pebs");
    if !pmu.has_format("ldlat") || lacks_pebs {
        return Ok(Vec::new());
    }
    let ldlat = ldlat.unwrap_or(DEFAULT_LDLAT);
    ensure!(
        (3..=65_535).contains(&ldlat),
        "on Intel, --ldlat must lie between 3 and 65535"
    );
    Ok(wanted.named_events(pmu, &format!(",ldlat={ldlat}")))
}

/// The driver says 0 until the first event since boot has been opened, so 0 means nothing.
fn max_precise(pmu: &Pmu) -> Option<u64> {
    pmu.capability("max_precise")?
        .parse()
        .ok()
        .filter(|&it| it != 0)
}

fn describe(host: &Host, raw: &RawEvent, event: &mut PlannedEvent) {
    let pmu = &event.pmu;
    let code = |name| pmu.encoding_of(name).map(|config| config[0] & 0xffff);
    let is = |name| code(name) == Some(event.config[0] & 0xffff);
    let access = match (is("mem-loads"), is("mem-stores")) {
        (true, _) => Access::Load,
        (_, true) => Access::Store,
        _ => Access::Other,
    };
    let leader = pmu.encoding_of("mem-loads-aux");
    // Golden Cove went back to the encoding of Sandy Bridge and Ivy Bridge.
    let bridge = (pmu.capability("pmu_name")).is_some_and(|name| name.ends_with("bridge"));
    let core = match code("mem-stores") {
        None if pmu.capability("pmu_name").as_deref() == Some("westmere") => Core::Westmere,
        None => Core::Nehalem,
        _ if bridge => Core::Bridge,
        Some(UNTIMED_STORES) => Core::HaswellToIceLake,
        _ if code("mem-loads").is_some_and(|code| code & 0xff == 0xd0) => Core::Efficient,
        _ if leader.is_some() => Core::GoldenCove,
        _ => Core::RedwoodCove,
    };

    if raw.precise.is_none() && (access != Access::Other || raw.exact) {
        event.precise = PRECISE.min(max_precise(pmu).unwrap_or(PRECISE));
    }
    measure(
        core,
        host.kernel(),
        access,
        event.precise > 0,
        &mut event.source,
    );
    if access == Access::Load {
        event.source.threshold = pmu.decode(&event.config, "ldlat").map(|it| it as u32);
        event.leader = leader;
        event.usual_period = 1_009;
    }
    // Only recent stable kernels correct the operation in the table that they share with loads.
    event.mislabels_stores = access == Access::Store && core == Core::Efficient;
}

/// As [`PlannedEvent::mislabels_stores`].
pub(super) fn mislabels_stores(event: &RecordedEvent<'_>) -> bool {
    recorded_core(event) == Some(Core::Efficient) && event.config[0] & 0xffff == EFFICIENT_STORES
}

fn recorded_core(event: &RecordedEvent<'_>) -> Option<Core> {
    (event.cpu_field(0)? == NAME).then_some(())?;
    Some(Core::of_model(
        event.cpu_number(1)?,
        event.cpu_number(2)?,
        event.pmu,
    ))
}

fn describe_recorded(
    event: &RecordedEvent<'_>,
    access: Access,
    source: &mut Source,
) -> Option<bool> {
    let core = recorded_core(event)?;
    measure(core, event.kernel(), access, event.precise, source);
    let ldlat = event.config[1] as u32 & 0xffff;
    source.threshold = (access == Access::Load && ldlat > 0).then_some(ldlat);
    Some(false)
}

fn why_missing(host: &Host) -> Option<[&'static str; 2]> {
    (host.cpu_info("vendor_id")? == NAME).then_some([
        "no cpu PMU offers mem-loads",
        "PEBS is off, the kernel is older than this CPU, or it is an Atom before Gracemont",
    ])
}

/// The generations that differ in what they report, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Core {
    Nehalem,
    Westmere,
    Bridge,
    HaswellToIceLake,
    GoldenCove,
    /// E-cores from Gracemont on.
    Efficient,
    /// P-cores from Granite Rapids and Meteor Lake on.
    RedwoodCove,
}

impl Core {
    /// For recordings, which do not list the PMU's events. An unknown model is a new one.
    fn of_model(family: u32, model: u32, pmu: &str) -> Self {
        match (family, model) {
            _ if matches!(pmu, "cpu_atom" | "cpu_lowpower") => Self::Efficient,
            (6, 0x2a | 0x2d | 0x3a | 0x3e) => Self::Bridge,
            (6, 0x25 | 0x2c | 0x2f) => Self::Westmere,
            (6, ..0x30) => Self::Nehalem,
            (6, 0x8f | 0xcf | 0x97 | 0x9a | 0xb7 | 0xba | 0xbf | 0xd7) => Self::GoldenCove,
            (6, 0xaf | 0xb6 | 0xbe | 0xdd) => Self::Efficient,
            (6, ..0xaa) => Self::HaswellToIceLake,
            _ => Self::RedwoodCove,
        }
    }
}

fn measure(core: Core, kernel: (u32, u32), access: Access, precise: bool, source: &mut Source) {
    let (loads, stores) = (access == Access::Load, access == Access::Store);
    let modern = core >= Core::GoldenCove;
    source.kind = SourceKind::IntelPebs;
    if loads || (stores && modern) {
        source.latencies = PartSet::EMPTY.with(Part::Weight);
        source.reports = vec![Facet::Level, Facet::Snoop, Facet::Remote];
        let later = [
            (core > Core::Nehalem, Facet::Tlb),
            (core > Core::Nehalem, Facet::Lock),
            (modern && loads, Facet::Blocked),
            (core > Core::GoldenCove && kernel >= (7, 0), Facet::Region),
        ];
        (source.reports).extend(later.into_iter().filter(|it| it.0).map(|it| it.1));
        if modern {
            source.latencies = source.latencies.with(Part::Instruction);
        }
    } else if stores && core == Core::Bridge {
        source.reports = vec![Facet::Level, Facet::Tlb, Facet::Lock];
    } else if stores {
        source.reports = vec![Facet::Level];
    }
    source.reports.extend(precise.then_some(Facet::Address));
    // Linux 6.3 writes retire latency where the CPU has it, and 6.11 writes 0 where it has not.
    let retire_written = match core {
        Core::RedwoodCove => kernel >= (6, 3),
        _ => kernel >= (6, 11) && (core == Core::Efficient || access == Access::Other),
    };
    if precise && retire_written {
        source.latencies = source.latencies.with(Part::Retire);
    }
}
