//! AMD IBS: one event that samples every kind of micro-op.

use anyhow::{Result, ensure};
use memlens_common::Part;

use super::recorded::{Access, RecordedEvent};
use super::{Accesses, Host, MemoryEvents, PlannedEvent, Pmu, RawEvent, Vendor};
use crate::summary::{Facet, Source, SourceKind};

pub(super) const VENDOR: Vendor = Vendor {
    owns: |pmu| pmu.name == "ibs_op",
    memory_events,
    describe,
    describe_recorded,
    why_missing,
};

const NAMES: [&str; 2] = ["AuthenticAMD", "HygonGenuine"];
/// The family of Zen 3 and Zen 4.
const ZEN_3_AND_4: u32 = 25;

/// With `cnt_ctl` the period counts micro-ops and not cycles, so periods add up to accesses.
fn memory_events(
    _: &Host,
    pmu: &Pmu,
    wanted: Accesses,
    ldlat: Option<u32>,
) -> Result<MemoryEvents> {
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

fn describe(host: &Host, _: &RawEvent, event: &mut PlannedEvent) {
    let pmu = &event.pmu;
    let zen_3 = host.cpu_info("cpu family") == Some(ZEN_3_AND_4.to_string())
        && pmu.capability("zen4_ibs_extensions").is_none();
    let threshold = pmu
        .capability("ldlat")
        .and(pmu.decode(&event.config, "ldlat"));
    measure(zen_3, host.kernel(), threshold, &mut event.source);
    event.precise = 0;
    event.mixed = true;
    event.can_exclude_modes = false;
    event.usual_period = 1 << 21;
    // The low four bits are silently dropped, and new drivers refuse anything shorter.
    event.fit_period = |_, period| period.max(144) & !0xf;
}

/// Only IBS reports accesses there, though precise cycles are redirected to it.
fn describe_recorded(event: &RecordedEvent<'_>, _: Access, source: &mut Source) -> Option<bool> {
    NAMES.contains(&event.cpu_field(0)?).then_some(())?;
    let zen_3 = matches!(
        (event.cpu_number(1), event.cpu_number(2)),
        (Some(ZEN_3_AND_4), Some(..0x10 | 0x20..0x60))
    );
    let ldlat = (event.pmu == "ibs_op").then_some(event.config[1] & 0xfff);
    measure(zen_3, event.kernel(), ldlat, source);
    Some(true)
}

fn why_missing(host: &Host) -> Option<[&'static str; 2]> {
    let cause = match host.has_cpu_flag("ibs") {
        true => {
            "the CPU has IBS but its driver did not start: see dmesg, and the IBS setting in \
             firmware"
        }
        false => "IBS is probably switched off in firmware: enable it in the BIOS setup",
    };
    let missing = match host.is_virtual() {
        true => "there is no ibs_op PMU (on bare metal, enable IBS in firmware)",
        false => "there is no ibs_op PMU",
    };
    (NAMES.contains(&&*host.cpu_info("vendor_id")?)).then_some([missing, cause])
}

fn measure(zen_3: bool, kernel: (u32, u32), ldlat: Option<u64>, source: &mut Source) {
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
    // Earlier drivers give no hops for caches or RAM.
    (source.reports).extend((kernel >= (6, 6)).then_some(Facet::Hops));
}
