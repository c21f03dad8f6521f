//! What a recorded event can measure, judged by the machine that made the recording.

use memlens_common::{Part, PartSet};

use super::host::kernel_version;
use super::{amd, arm, intel, power};
use crate::spe::data_src::Core;
use crate::summary::{Facet, Source, SourceKind};

const TYPE_SOFTWARE: u32 = 1;
/// `mem_access`, which samples loads and stores alike.
const POWER8_ACCESSES: u64 = 0x10401e0;
const POWER10_VERSION: u32 = 0x80;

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
        let kernel = kernel_version(self.kernel_release);
        let [config, config1, config2] = self.config;
        let fields: Vec<&str> = self.cpu_id.split([',', '-']).collect();
        let number = |index: usize| fields.get(index).and_then(|it| it.parse::<u32>().ok());
        let mut mixed = false;
        match (fields[0], number(1), number(2), self.spe_core) {
            _ if self.pmu_type == TYPE_SOFTWARE => describe_software(config, &mut source),
            (.., Some(core)) => {
                arm::measure(core, config2, &mut source);
                mixed = true;
            }
            ("GenuineIntel", Some(family), Some(model), _) => {
                let core = intel::Core::of_model(family, model, self.pmu);
                intel::measure(core, kernel, access, self.precise, &mut source);
                let ldlat = config1 as u32 & 0xffff;
                source.threshold = (access == Access::Load && ldlat > 0).then_some(ldlat);
            }
            // Only IBS reports accesses there, though precise cycles are redirected to it.
            ("AuthenticAMD" | "HygonGenuine", family, model, _) => {
                let zen_3 = matches!((family, model), (Some(25), Some(..0x10 | 0x20..0x60)));
                let ldlat = (self.pmu == "ibs_op").then_some(config1 & 0xfff);
                amd::measure(zen_3, kernel, ldlat, &mut source);
                mixed = true;
            }
            _ if access == Access::Other => {}
            _ if self.architecture.starts_with("ppc") => {
                // A POWER10 that poses as a POWER9 has its events too.
                let power10 = number(0).is_some_and(|version| version >= POWER10_VERSION)
                    && config >> 32 != power::POWER9_THRESHOLD_CONTROL;
                power::measure(power10, &mut source);
                mixed = config == POWER8_ACCESSES;
            }
            // Every driver writes the first part of the weight, and the rest may be garbage.
            _ => {
                source.latencies = PartSet::EMPTY.with(Part::Weight);
                source.reports = vec![Facet::Level, Facet::Snoop, Facet::Remote, Facet::Tlb];
                source.reports.extend([Facet::Lock, Facet::Address]);
            }
        }
        match access {
            Access::Load if mixed => source.event = "loads".to_owned(),
            Access::Store if mixed => source.event = "stores".to_owned(),
            _ => {}
        }
        source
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
