//! AMD IBS: one event that samples every kind of micro-op.

use anyhow::{Result, ensure};
use memlens_common::Part;

use super::{Accesses, Host, MemoryEvent, PlannedEvent, Pmu, RawEvent, Vendor};
use crate::summary::{Facet, Source, SourceKind};

pub(super) const VENDOR: Vendor = Vendor {
    owns: |pmu| pmu.name == "ibs_op",
    memory_events,
    describe,
};

/// With `cnt_ctl` the period counts micro-ops and not cycles, so periods add up to accesses.
fn memory_events(pmu: &Pmu, wanted: Accesses, ldlat: Option<u32>) -> Result<Vec<MemoryEvent>> {
    let Some(ldlat) = ldlat.filter(|&cycles| cycles > 0) else {
        return Ok(vec![("cnt_ctl=1".to_owned(), wanted)]);
    };
    // An older driver would ignore the term.
    ensure!(
        pmu.capability("ldlat").is_some() && (128..=2048).contains(&ldlat),
        "IBS has a latency threshold only from Zen 5 and Linux 6.15, between 128 and 2048; \
         use --min-weight {ldlat}"
    );
    // The threshold drops every store.
    let loads = (format!("cnt_ctl=1,ldlat={ldlat}"), Accesses::LOADS);
    Ok(wanted.loads.then_some(loads).into_iter().collect())
}

fn describe(host: &Host, pmu: &Pmu, _: &RawEvent, event: &mut PlannedEvent) -> Result<()> {
    const ZEN_3_AND_4: &str = "25";
    let zen_3 = host.cpu_info("cpu family").as_deref() == Some(ZEN_3_AND_4)
        && pmu.capability("zen4_ibs_extensions").is_none();
    let threshold = pmu
        .capability("ldlat")
        .and(pmu.decode(&event.config, "ldlat"));
    measure(zen_3, host.kernel(), threshold, &mut event.source);
    event.precise = 0;
    event.mixed = true;
    event.can_exclude_modes = false;
    event.usual_period = 1 << 21;
    Ok(())
}

pub(super) fn measure(zen_3: bool, kernel: (u32, u32), ldlat: Option<u64>, source: &mut Source) {
    source.kind = SourceKind::AmdIbs;
    // The third part is never written.
    source.latencies = [Part::Weight, Part::Instruction].into_iter().collect();
    source.threshold = ldlat.filter(|&it| it > 0).map(|it| it as u32);
    source.reports = vec![
        Facet::Level,
        Facet::Remote,
        Facet::Tlb,
        Facet::Lock,
        Facet::Address,
    ];
    source.reports.extend((!zen_3).then_some(Facet::Snoop));
    (source.reports).extend((kernel > (6, 1)).then_some(Facet::Hops));
}
