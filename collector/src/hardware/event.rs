//! One hardware event: how it is to be opened, at what rate, and on which CPUs.

use std::io;

use anyhow::{Result, anyhow};
use memlens_common::config::SourceConfig;

use super::pmu::Config;
use super::{CpuSet, Host, Pmu};
use crate::summary::{Rate, Source};

pub(super) const DEFAULT_FREQUENCY: u64 = 1000;

#[derive(Clone, Debug)]
pub struct PlannedEvent {
    pub pmu: Pmu,
    pub config: Config,
    /// An event that must lead this one's group.
    pub leader: Option<Config>,
    pub precise: u64,
    pub excluded_modes: u32,
    pub can_exclude_modes: bool,
    pub can_follow_tasks: bool,
    /// The registers do not hold the sampled instruction, so its address must be asked for.
    pub needs_ip: bool,
    /// It samples loads and stores, which are counted apart.
    pub mixed: bool,
    /// It samples only stores, but its driver may call them loads.
    pub mislabels_stores: bool,
    /// The user chose the rate, so memlens does not adjust it.
    pub rate_is_chosen: bool,
    pub(super) wanted_rate: Rate,
    /// A period that gives about the default rate, for where a frequency cannot be used.
    pub(super) usual_period: u64,
    /// The period that the driver uses in place of the given one.
    pub(super) fit_period: fn(&Pmu, u64) -> u64,
    divisor: u64,
    /// What its entries in [`super::Plan::sources`] share.
    pub source: Source,
    /// As in [`SourceConfig::routes`]; the numbers index [`super::Plan::sources`].
    pub routes: [u64; 3],
}

impl PlannedEvent {
    /// An event of a PMU without quirks.
    pub(super) fn new(pmu: &Pmu, config: Config, chosen_rate: Option<Rate>) -> Self {
        Self {
            pmu: pmu.clone(),
            config,
            leader: None,
            precise: 0,
            excluded_modes: 0,
            can_exclude_modes: true,
            can_follow_tasks: true,
            needs_ip: false,
            mixed: false,
            mislabels_stores: false,
            rate_is_chosen: chosen_rate.is_some(),
            wanted_rate: chosen_rate.unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY)),
            usual_period: 1_000_003,
            fit_period: |_, period| period,
            divisor: 1,
            source: Source {
                pmu: pmu.name.clone(),
                simulated: pmu.capability("simulated").is_some(),
                ..Source::default()
            },
            routes: [SourceConfig::FILTERED; 3],
        }
    }

    /// In perf's syntax.
    pub(super) fn encoding(&self) -> String {
        let [config, rest @ ..] = self.config;
        let rest = (1..).zip(rest).filter(|&(_, word)| word != 0);
        let rest: String = rest
            .map(|(index, word)| format!(",config{index}={word:#x}"))
            .collect();
        let precise = "p".repeat(self.precise as usize);
        format!("{}/config={config:#x}{rest}/{precise}", self.pmu.name)
    }

    /// The rate nearest to the wanted one that the driver and the kernel accept just now.
    pub fn allowed_rate(&self, host: &Host) -> Rate {
        match self.wanted_rate {
            Rate::Frequency(hertz) => {
                Rate::Frequency((hertz / self.divisor).clamp(1, host.max_sample_rate()))
            }
            Rate::Period(period) => {
                let period = (period * self.divisor).min(u32::MAX.into());
                Rate::Period((self.fit_period)(&self.pmu, period))
            }
        }
    }

    /// Divides a rate that the user did not choose, and brings the source's rate up to date. Says
    /// whether that changed, and if so whether it fell.
    pub fn slow_by(&mut self, host: &Host, divisor: u64) -> Option<bool> {
        self.divisor = if self.rate_is_chosen { 1 } else { divisor };
        let rate = self.allowed_rate(host);
        match (self.source.rate.replace(rate)?, rate) {
            (Rate::Period(old), Rate::Period(new)) if old != new => Some(new > old),
            (Rate::Frequency(old), Rate::Frequency(new)) if old != new => Some(new < old),
            _ => None,
        }
    }

    /// The online CPUs that its PMU serves, among the `chosen`.
    pub fn cpus(&self, host: &Host, chosen: Option<&CpuSet>) -> Result<CpuSet> {
        let mut cpus = host.topology.online()?;
        for set in self.pmu.cpus().iter().chain(chosen) {
            cpus.0.retain(|&cpu| set.contains(cpu));
        }
        Ok(cpus)
    }

    /// Calls `open` for each of [`Self::cpus`] on which the event is not open yet.
    pub fn open_on_cpus<T>(
        &self,
        host: &Host,
        chosen: Option<&CpuSet>,
        is_open: impl Fn(u32) -> bool,
        mut open: impl FnMut(u32) -> io::Result<T>,
    ) -> Result<Vec<(u32, T)>> {
        let mut opened = Vec::new();
        for cpu in self.cpus(host, chosen)?.iter().filter(|&cpu| !is_open(cpu)) {
            match open(cpu) {
                Ok(it) => opened.push((cpu, it)),
                // It is going offline. A PMU that serves only some CPUs says ENOENT once it has.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(_) if !self.cpus(host, chosen)?.contains(cpu) => {}
                Err(error) => return Err(self.explain(host, cpu, error)),
            }
        }
        Ok(opened)
    }

    fn explain(&self, host: &Host, cpu: u32, error: io::Error) -> anyhow::Error {
        let failure = format!("cannot open {} on CPU {cpu}", self.source.opened_as);
        let advice = match error.raw_os_error().unwrap_or(0) {
            libc::EACCES | libc::EPERM => &format!(
                "kernel.perf_event_paranoid is {}, so run memlens with sudo, or give it \
                 CAP_PERFMON (CAP_SYS_ADMIN at 3 or more on Debian, CAP_IPC_LOCK if `ulimit -l` is \
                 low)",
                host.sysctl("perf_event_paranoid").unwrap_or_default()
            ),
            libc::EMFILE | libc::ENFILE | libc::ENOMEM => return anyhow!(error).context(failure),
            libc::EBUSY => "another profiler has this PMU to itself; stop it first",
            _ => {
                "the PMU refuses this encoding, precision or rate; `memlens doctor` shows what works"
            }
        };
        anyhow!("{failure}: {error}; {advice}")
    }
}
