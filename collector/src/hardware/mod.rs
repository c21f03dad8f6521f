//! What this host can sample, discovered from sysfs, and the plan for sampling it.
//!
//! What differs between CPUs is in one module for each vendor, listed in [`VENDORS`].

mod amd;
pub mod arm;
mod cpus;
mod host;
mod intel;
mod missing;
mod plan;
mod pmu;
mod power;
pub mod recorded;
mod request;
#[cfg(test)]
mod tests;

use anyhow::Result;

pub use cpus::{CpuSet, Topology};
pub use host::Host;
pub use plan::{Plan, PlannedEvent, Wishes};
pub use pmu::Pmu;
pub use request::{EventRequest, RawEvent};

const VENDORS: &[Vendor] = &[intel::VENDOR, amd::VENDOR, power::VENDOR, arm::VENDOR];

struct Vendor {
    owns: fn(&Pmu) -> bool,
    /// The terms of the events that sample these accesses above `ldlat`, if the PMU has any.
    memory_events: fn(&Pmu, Accesses, ldlat: Option<u32>) -> Result<Vec<MemoryEvent>>,
    /// Says how any event of this PMU must be opened, and what it measures.
    describe: fn(&Host, &Pmu, &RawEvent, &mut PlannedEvent) -> Result<()>,
}

/// The terms of an event, and the accesses to keep of those that it samples.
type MemoryEvent = (String, Accesses);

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
    fn named_events(self, pmu: &Pmu, load_terms: &str) -> Vec<MemoryEvent> {
        let loads = self.loads && pmu.event("mem-loads").is_some();
        let stores = self.stores && pmu.event("mem-stores").is_some();
        let loads = loads.then(|| (format!("mem-loads{load_terms}"), Self::LOADS));
        let stores = stores.then(|| ("mem-stores".to_owned(), Self::STORES));
        loads.into_iter().chain(stores).collect()
    }
}
