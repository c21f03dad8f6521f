//! Arm SPE: one event that samples every kind of operation into an AUX buffer.

use anyhow::{Result, ensure};

use super::recorded::{Access, RecordedEvent};
use super::{Accesses, Host, MemoryEvents, PlannedEvent, Pmu, RawEvent, Vendor};
use crate::spe::data_src::Core;
use crate::spe::trace::{LATENCIES, effective_period};
use crate::summary::{Facet, Rate, Source, SourceKind};

pub(super) const VENDOR: Vendor = Vendor {
    owns: |pmu| pmu.name.starts_with("arm_spe"),
    memory_events,
    describe,
    describe_recorded,
    why_missing,
};

// The driver's bits of `config`. `config2` is the least total latency.
pub const TIMESTAMPS: u64 = 1;
pub const PHYSICAL_ADDRESSES: u64 = 1 << 1;
const LOADS: u64 = 1 << 33;
const STORES: u64 = 1 << 34;
pub const MOST_MIN_LATENCY: u32 = 0xfff;

/// perf's threshold.
const DEFAULT_MIN_LATENCY: u32 = 30;
/// Operations a second on a busy core that pass the default filters, roughly. The period counts
/// all operations, and this turns a frequency into one.
const KEPT_PER_SECOND: u64 = 1000 << 18;

/// Jitter keeps the period from falling into step with a loop.
fn memory_events(_: &Host, _: &Pmu, wanted: Accesses, ldlat: Option<u32>) -> Result<MemoryEvents> {
    let min_latency = ldlat.unwrap_or(DEFAULT_MIN_LATENCY);
    ensure!(
        min_latency <= MOST_MIN_LATENCY,
        "on Arm, --ldlat must lie between 0 and {MOST_MIN_LATENCY}; use --min-weight"
    );
    let (loads, stores) = (u8::from(wanted.loads), u8::from(wanted.stores));
    let terms =
        format!("jitter=1,load_filter={loads},store_filter={stores},min_latency={min_latency}");
    Ok(vec![(terms, wanted)])
}

fn describe(host: &Host, _: &RawEvent, event: &mut PlannedEvent) {
    let pmu = &event.pmu;
    let first_cpu = pmu.cpus().and_then(|cpus| cpus.iter().next());
    let core = core_of(host, pmu, first_cpu.unwrap_or(0));
    measure(core, event.config[2], &mut event.source);
    // Without them a sample could not be matched with its thread.
    event.config[0] |= TIMESTAMPS;
    event.precise = 0;
    event.mixed = true;
    event.can_follow_tasks = false;
    // SPE has no frequency, and silently rounds its period.
    if let Rate::Frequency(hertz) = event.wanted_rate {
        event.wanted_rate = Rate::Period((KEPT_PER_SECOND / hertz).max(1));
    }
    event.fit_period = |pmu, period| {
        let least = pmu
            .capability("min_interval")
            .and_then(|it| it.parse().ok());
        effective_period(period.max(least.unwrap_or(0)))
    };
}

fn describe_recorded(event: &RecordedEvent<'_>, _: Access, source: &mut Source) -> Option<bool> {
    measure(event.spe_core?, event.config[2], source);
    Some(true)
}

fn why_missing(host: &Host) -> Option<[&'static str; 2]> {
    host.cpu_info("CPU implementer").and(Some([
        "there is no arm_spe PMU",
        "try `modprobe arm_spe_pmu`; the driver also needs kpti=off and SPE enabled in firmware, \
         and most virtual machines hide it",
    ]))
}

pub fn core_of(host: &Host, pmu: &Pmu, cpu: u32) -> Core {
    let hex = |text: Option<String>| u64::from_str_radix(text?.trim_start_matches("0x"), 16).ok();
    let midr = host.read(&format!(
        "sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"
    ));
    let event_filter = pmu.capability("event_filter");
    Core::new(hex(midr).unwrap_or(0), hex(event_filter).unwrap_or(0))
}

pub fn set_filters(event: &mut PlannedEvent, loads: bool, stores: bool, min_latency: u32) {
    let kept = u64::from(loads) * LOADS + u64::from(stores) * STORES;
    event.config[0] = event.config[0] & !(LOADS | STORES) | kept;
    event.config[2] = min_latency.into();
    event.source.threshold = (min_latency > 0).then_some(min_latency);
    event.source.opened_as = event.encoding();
}

fn measure(core: Core, config2: u64, source: &mut Source) {
    let min_latency = config2 as u32 & MOST_MIN_LATENCY;
    source.kind = SourceKind::ArmSpe;
    source.latencies = LATENCIES;
    source.threshold = (min_latency > 0).then_some(min_latency);
    source.reports = vec![Facet::Level, Facet::Remote, Facet::Tlb, Facet::Address];
    (source.reports).extend(core.reports_snoops().then_some(Facet::Snoop));
}
