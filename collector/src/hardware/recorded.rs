//! What a recorded event can measure, judged by the machine that made the recording.

use memlens_common::{Part, PartSet};
use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use super::VENDORS;
use super::host::kernel_version;
use crate::spe::data_src::Core;
use crate::summary::{Facet, Source, SourceKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Load,
    Store,
    Other,
}

/// What a recording does not say is empty.
#[derive(Clone, Copy, Debug)]
pub struct RecordedEvent<'a> {
    pub architecture: &'a str,
    pub cpu_id: &'a str,
    pub kernel_release: &'a str,
    pub pmu: &'a str,
    pub pmu_type: u32,
    pub config: [u64; 3],
    pub precise: bool,
    pub spe_core: Option<Core>,
}

impl RecordedEvent<'_> {
    /// The source for the event's samples of one kind. It has a name only where the event's own
    /// will not do: for page faults, and for the halves of an event that samples both accesses.
    pub fn describe(&self, access: Access) -> Source {
        let mut source = Source {
            pmu: self.pmu.to_owned(),
            ..Source::default()
        };
        if self.pmu_type == PERF_TYPE_SOFTWARE {
            describe_software(self.config[0], &mut source);
            return source;
        }
        let mixed =
            (VENDORS.iter()).find_map(|it| (it.describe_recorded)(self, access, &mut source));
        match (mixed, access) {
            (Some(true), Access::Load) => source.event = "loads".to_owned(),
            (Some(true), Access::Store) => source.event = "stores".to_owned(),
            // Every driver writes the first part of the weight, and the rest may be garbage.
            (None, Access::Load | Access::Store) => {
                source.latencies = PartSet::EMPTY.with(Part::Weight);
                source.reports = vec![Facet::Level, Facet::Snoop, Facet::Remote, Facet::Tlb];
                source.reports.extend([Facet::Lock, Facet::Address]);
            }
            _ => {}
        }
        source
    }

    /// Whether it samples only stores, which its driver may call loads.
    pub fn mislabels_stores(&self) -> bool {
        super::intel::mislabels_stores(self)
    }

    pub(super) fn kernel(&self) -> (u32, u32) {
        kernel_version(self.kernel_release)
    }

    /// On x86 the fields are the vendor, the family and the model.
    pub(super) fn cpu_field(&self, index: usize) -> Option<&str> {
        self.cpu_id.split([',', '-']).nth(index)
    }

    pub(super) fn cpu_number(&self, index: usize) -> Option<u32> {
        self.cpu_field(index)?.parse().ok()
    }
}

fn describe_software(config: u64, source: &mut Source) {
    source.event = match config {
        2 => "page-faults",
        5 => "minor-faults",
        6 => "major-faults",
        _ => return,
    }
    .to_owned();
    source.kind = SourceKind::PageFaults;
    source.reports = vec![Facet::Address];
}
