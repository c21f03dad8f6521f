//! All that is needed to understand samples. Files keep it in their header, pipes in records.

use anyhow::{Context, Result, ensure};

use super::attr::Attr;
use super::events::{Event, Events};
use super::features::{Features, feature};
use super::record::{Bytes, Record, kind};
use crate::spe::{self, clock::Clock, data_src::Core};

/// The limit on the records that a pipe has in place of a header.
const MOST_RECORD_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub events: Events,
    pub features: Features,
    pub clock: Option<Clock>,
    pub spe: Option<spe::info::Info>,
    record_bytes: usize,
}

impl Metadata {
    /// A machine with several kinds of core has an SPE PMU for each.
    pub fn is_spe(&self, attr: &Attr) -> bool {
        let name = self.features.pmu_names.get(&attr.pmu_type);
        let named = name.is_some_and(|name| name.starts_with("arm_spe"));
        (self.spe.as_ref()).is_some_and(|spe| named || spe.pmu_type == attr.pmu_type)
    }

    pub fn spe_events(&self) -> impl Iterator<Item = &Event> {
        self.events.list.iter().filter(|it| self.is_spe(&it.attr))
    }

    /// The core that `cpu` is; without a CPU, the first that has SPE.
    pub fn spe_core(&self, cpu: Option<u32>) -> Core {
        let listed = self.spe.as_ref().and_then(|spe| {
            let first = || spe.cpus.values().find(|it| it.pmu_type.is_some());
            cpu.and_then(|cpu| spe.cpus.get(&cpu)).or_else(first)
        });
        let header_midr = || {
            let digits = self.features.cpu_id.as_ref()?.trim_start_matches("0x");
            u64::from_str_radix(digits, 16).ok()
        };
        match listed {
            Some(cpu) => Core::new(cpu.midr, cpu.event_filter),
            None => Core::new(header_midr().unwrap_or(0), 0),
        }
    }

    /// The SPE event that ran on `cpu`.
    pub fn spe_event(&self, cpu: Option<u32>) -> Option<usize> {
        let spe = self.spe.as_ref()?;
        let own = cpu.and_then(|cpu| spe.cpus.get(&cpu)?.pmu_type);
        let events = &self.events.list;
        let of_cpu = events.iter().position(|it| Some(it.attr.pmu_type) == own);
        of_cpu.or_else(|| events.iter().position(|it| self.is_spe(&it.attr)))
    }

    /// Gives `None` if the feature is malformed.
    pub fn add_feature(&mut self, feature: u64, bytes: Bytes) -> Option<()> {
        match feature {
            feature::EVENT_DESC => self.events.add_names(bytes),
            _ => self.features.add(feature, bytes),
        }
    }

    /// Takes in a record that the perf tool wrote. What is malformed stays unknown.
    pub fn add_record(&mut self, record: Record) -> Result<()> {
        let mut bytes = Bytes(record.body);
        match record.kind {
            kind::ATTR => {
                let attr = Attr::take(&mut bytes).context("an event's description is damaged")?;
                self.events.add(attr, bytes)?;
            }
            kind::FEATURE => _ = bytes.u64().map(|feature| self.add_feature(feature, bytes)),
            kind::EVENT_UPDATE => _ = self.events.update(bytes),
            kind::BUILD_ID => _ = self.features.add_build_id(record),
            kind::TIME_CONV => self.clock = Clock::parse(record.body),
            kind::AUXTRACE_INFO => self.spe = spe::info::Info::parse(record.body),
            _ => return Ok(()),
        }
        self.record_bytes += record.size();
        ensure!(
            self.record_bytes <= MOST_RECORD_BYTES,
            "it describes its events, files and machine in records past the limit of {} MiB; \
             record to a file, not to a pipe",
            MOST_RECORD_BYTES >> 20
        );
        Ok(())
    }
}
