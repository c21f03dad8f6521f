//! POWER's randomly marked loads and stores.

use anyhow::{Result, ensure};
use memlens_common::{Part, PartSet};

use super::recorded::{Access, RecordedEvent};
use super::{Accesses, Host, MemoryEvents, PlannedEvent, Pmu, RawEvent, Vendor};
use crate::summary::{Facet, Source, SourceKind};

pub(super) const VENDOR: Vendor = Vendor {
    owns: |pmu| pmu.name == "cpu" && (pmu.event("mem-loads").or(pmu.event(POWER8))).is_some(),
    memory_events,
    describe,
    describe_recorded,
    why_missing: |_| None,
};

/// Loads and stores together.
const POWER8: &str = "mem_access";
const POWER8_CONFIG: u64 = 0x10401e0;
/// The processor version that recordings give for POWER10.
const POWER10_VERSION: u32 = 0x80;
/// The bits above the 32nd of `mem-loads` on POWER9, the last to write only one weight part.
const POWER9_THRESHOLD_CONTROL: u64 = 0x34;

fn memory_events(
    _: &Host,
    pmu: &Pmu,
    wanted: Accesses,
    ldlat: Option<u32>,
) -> Result<MemoryEvents> {
    ensure!(
        ldlat.is_none(),
        "POWER has no latency threshold; use --min-weight"
    );
    Ok(match pmu.event("mem-loads") {
        Some(_) => wanted.named_events(pmu, ""),
        None => vec![(POWER8.to_owned(), wanted)],
    })
}

fn describe(_: &Host, _: &RawEvent, event: &mut PlannedEvent) {
    let pmu = &event.pmu;
    let is = |name| pmu.encoding_of(name) == Some(event.config);
    event.precise = 0;
    event.needs_ip = true;
    // Loads and stores take turns, and only CPU-wide events can be scaled for that.
    event.can_follow_tasks = false;
    event.source.kind = SourceKind::Power;
    if !(is("mem-loads") || is("mem-stores") || is(POWER8)) {
        return;
    }
    let loads = pmu.encoding_of("mem-loads");
    let power10 = loads.is_some_and(|config| config[0] >> 32 > POWER9_THRESHOLD_CONTROL);
    event.mixed = loads.is_none();
    event.usual_period = 10_007;
    measure(power10, &mut event.source);
}

fn describe_recorded(
    event: &RecordedEvent<'_>,
    access: Access,
    source: &mut Source,
) -> Option<bool> {
    if !event.architecture.starts_with("ppc") || access == Access::Other {
        return None;
    }
    // A POWER10 that poses as a POWER9 has its events too.
    let power10 = event.cpu_number(0) >= Some(POWER10_VERSION)
        && event.config[0] >> 32 != POWER9_THRESHOLD_CONTROL;
    measure(power10, source);
    Some(event.config[0] == POWER8_CONFIG)
}

fn measure(power10: bool, source: &mut Source) {
    source.kind = SourceKind::Power;
    source.latencies = PartSet::EMPTY.with(Part::Weight);
    if power10 {
        source.latencies = source.latencies.with(Part::Instruction).with(Part::Retire);
    }
    source.reports = vec![
        Facet::Level,
        Facet::Snoop,
        Facet::Remote,
        Facet::Hops,
        Facet::Address,
    ];
}
