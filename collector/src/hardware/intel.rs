//! Intel PEBS.

use anyhow::{Result, ensure};
use memlens_common::{Part, PartSet};

use super::{Accesses, Host, MemoryEvent, PlannedEvent, Pmu, RawEvent, Vendor};
use crate::summary::{Facet, SourceKind};

pub(super) const VENDOR: Vendor = Vendor {
    owns: |pmu| pmu.name.starts_with("cpu_") || (pmu.name == "cpu" && pmu.has_format("ldlat")),
    memory_events,
    describe,
};

/// perf's threshold. Below it nearly every sample is an L1 hit.
const DEFAULT_LDLAT: u32 = 30;
/// 3 needs a counter that loads may not use, and 1 reports the instruction after the access.
const PRECISE: u64 = 2;
/// The event and umask of `mem-stores` from Haswell to Ice Lake, which do not time stores.
const UNTIMED_STORES: u64 = 0x82d0;

fn memory_events(pmu: &Pmu, wanted: Accesses, ldlat: Option<u32>) -> Result<Vec<MemoryEvent>> {
    let ldlat = ldlat.unwrap_or(DEFAULT_LDLAT);
    ensure!(
        (3..=65_535).contains(&ldlat),
        "on Intel, --ldlat must lie between 3 and 65535"
    );
    Ok(wanted.named_events(pmu, &format!(",ldlat={ldlat}")))
}

fn describe(host: &Host, pmu: &Pmu, raw: &RawEvent, event: &mut PlannedEvent) -> Result<()> {
    let code = |name| pmu.encoding_of(name).map(|config| config[0] & 0xffff);
    let is = |name| code(name) == Some(event.config[0] & 0xffff);
    let (loads, stores) = (is("mem-loads"), is("mem-stores"));
    let leader = pmu.encoding_of("mem-loads-aux");
    let efficient = code("mem-loads").is_some_and(|code| code & 0xff == 0xd0);
    // Golden Cove went back to the encoding of Sandy Bridge and Ivy Bridge.
    let bridge = (pmu.capability("pmu_name")).is_some_and(|name| name.ends_with("bridge"));
    let modern = code("mem-stores").is_some_and(|code| code != UNTIMED_STORES) && !bridge;
    // Linux 6.3 writes retire latency where the CPU has it, and 6.11 writes 0 where it has not.
    let kernel = host.kernel();
    let has_retire = modern && leader.is_none() && !efficient;
    let retire_written = kernel >= (6, 11) || (kernel >= (6, 3) && has_retire);

    let max_precise = pmu.capability("max_precise").and_then(|it| it.parse().ok());
    if raw.precise.is_none() && (loads || stores || raw.exact) {
        event.precise = PRECISE.min(max_precise.unwrap_or(PRECISE));
    }
    let source = &mut event.source;
    source.kind = SourceKind::IntelPebs;
    if loads || (stores && modern) {
        source.latencies = PartSet::EMPTY.with(Part::Weight);
        source.reports = vec![Facet::Level, Facet::Snoop, Facet::Remote, Facet::Tlb];
        source
            .reports
            .extend(code("mem-stores").map(|_| Facet::Lock));
        source
            .reports
            .extend((modern && loads).then_some(Facet::Blocked));
        source
            .reports
            .extend((modern && kernel >= (7, 0)).then_some(Facet::Region));
        if modern {
            source.latencies = source.latencies.with(Part::Instruction);
        }
    } else if stores {
        source.reports = vec![Facet::Level];
        source.reports.extend(
            bridge
                .then_some([Facet::Tlb, Facet::Lock])
                .into_iter()
                .flatten(),
        );
    }
    source
        .reports
        .extend((event.precise > 0).then_some(Facet::Address));
    if event.precise > 0 && retire_written && (has_retire || efficient || !(loads || stores)) {
        source.latencies = source.latencies.with(Part::Retire);
    }
    if loads {
        source.threshold = pmu.decode(&event.config, "ldlat").map(|it| it as u32);
        event.leader = leader;
        event.usual_period = 1_009;
    }
    Ok(())
}
