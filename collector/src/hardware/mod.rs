//! What this host can sample, discovered from sysfs, and the plan for sampling it.
//!
//! What differs between CPUs is in one module for each vendor, listed in [`VENDORS`].

mod amd;
pub mod arm;
mod cpus;
mod event;
mod host;
mod intel;
mod plan;
mod pmu;
mod power;
pub mod recorded;
mod request;
#[cfg(test)]
pub mod tests;

use anyhow::Result;

pub use cpus::{CpuSet, Topology};
pub use event::PlannedEvent;
pub use host::Host;
pub use plan::{Plan, Wishes};
pub use pmu::Pmu;
pub use request::{EventRequest, RawEvent};

use crate::summary::Source;
use recorded::{Access, RecordedEvent};

const VENDORS: &[Vendor] = &[arm::VENDOR, intel::VENDOR, amd::VENDOR, power::VENDOR];

struct Vendor {
    owns: fn(&Pmu) -> bool,
    /// The terms of the events that sample these accesses above `ldlat`, if the PMU has any.
    memory_events: fn(&Host, &Pmu, Accesses, ldlat: Option<u32>) -> Result<MemoryEvents>,
    /// Says how any event of its PMU must be opened, and what it measures.
    describe: fn(&Host, &RawEvent, &mut PlannedEvent),
    /// If its CPU made the recording: says what the event measures, and gives whether the event
    /// samples both loads and stores.
    describe_recorded: fn(&RecordedEvent<'_>, Access, &mut Source) -> Option<bool>,
    /// If the host has its CPU: what was not found there, and the likely cause on bare metal.
    why_missing: fn(&Host) -> Option<[&'static str; 2]>,
}

impl Host {
    /// The likely cause and the fix, and what was looked for.
    fn why_no_memory_pmu(&self) -> String {
        let known = VENDORS.iter().find_map(|vendor| (vendor.why_missing)(self));
        let [missing, on_metal] = known.unwrap_or([
            "no PMU offers mem-loads, IBS or SPE",
            "the CPU, the firmware or a hypervisor does not provide one",
        ]);
        let cause = match self.is_virtual() {
            true => "this is a virtual machine, and most hide it",
            false => on_metal,
        };
        format!("this host cannot sample memory accesses: {missing}; {cause}")
    }
}

/// The terms of each event, and the accesses to keep of those that it samples.
type MemoryEvents = Vec<(String, Accesses)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Accesses {
    loads: bool,
    stores: bool,
}

impl Accesses {
    const LOADS: Self = Self {
        loads: true,
        stores: false,
    };
    const STORES: Self = Self {
        loads: false,
        stores: true,
    };

    /// The wanted ones of `mem-loads` and `mem-stores` that the PMU lists.
    fn named_events(self, pmu: &Pmu, load_terms: &str) -> MemoryEvents {
        let loads = self.loads && pmu.event("mem-loads").is_some();
        let stores = self.stores && pmu.event("mem-stores").is_some();
        let loads = loads.then(|| (format!("mem-loads{load_terms}"), Self::LOADS));
        let stores = stores.then(|| ("mem-stores".to_owned(), Self::STORES));
        loads.into_iter().chain(stores).collect()
    }
}
