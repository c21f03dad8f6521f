//! What an event was and what it can measure, so that unlike numbers are never mixed.

use memlens_common::{Part, PartSet};
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum SourceKind {
    IntelPebs,
    AmdIbs,
    Power,
    ArmSpe,
    PageFaults,
    #[default]
    Other,
}

impl SourceKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::IntelPebs => "Intel PEBS",
            Self::AmdIbs => "AMD IBS",
            Self::Power => "POWER",
            Self::ArmSpe => "Arm SPE",
            Self::PageFaults => "software",
            Self::Other => "other PMU",
        }
    }
}

/// Something that one CPU reports and another does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Facet {
    /// The operation and the level.
    Level,
    /// Snoop results, and so contention.
    Snoop,
    Remote,
    Hops,
    Tlb,
    Lock,
    Blocked,
    Region,
    Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rate {
    /// Samples a second on a busy CPU.
    Frequency(u64),
    /// Events between samples.
    Period(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    /// The value of the `event` key in this source's rows.
    pub event: String,
    pub kind: SourceKind,
    pub pmu: String,
    /// The event in perf's syntax, as it was opened.
    pub opened_as: String,
    pub rate: Option<Rate>,
    /// The hardware sampled only accesses slower than this many cycles.
    pub threshold: Option<u32>,
    #[serde(with = "super::json::part_set")]
    pub latencies: PartSet,
    pub reports: Vec<Facet>,
    pub filter: Option<String>,
    pub scope: Option<String>,
    /// The samples were made up, by the test PMU or for a demonstration.
    pub simulated: bool,
}

impl Source {
    /// The scope of a run of `-- COMMAND` ends in this.
    pub const COMMAND: &str = "the command";
    /// The scope of a merge of runs that had different ones.
    pub const SEVERAL_SCOPES: &str = "several scopes";

    pub fn reports(&self, facet: Facet) -> bool {
        self.reports.contains(&facet)
    }

    pub fn measures(&self, part: Part) -> bool {
        self.latencies.contains(part)
    }

    /// Whether the two sample the same accesses in the same way, so that their numbers add up.
    pub fn is_like(&self, other: &Self) -> bool {
        let traits = |it: &Self| (it.kind, it.threshold, it.latencies, it.simulated);
        traits(self) == traits(other) && self.filter == other.filter
    }

    /// What a reader must know to judge the numbers, in a few words.
    pub fn describe(&self) -> String {
        let weighed = self.measures(Part::Weight);
        let words = [
            self.simulated.then(|| "SIMULATED".to_owned()),
            Some(self.kind.title().to_owned()),
            self.threshold.map(|it| format!("over {it} cycles only")),
            (weighed && self.kind == SourceKind::AmdIbs).then(|| "latency of L1 misses".into()),
            (weighed && self.kind == SourceKind::ArmSpe).then(|| "total latency".into()),
            self.filter.as_ref().map(|it| format!("filter {it}")),
            self.scope.clone(),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
