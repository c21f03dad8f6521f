//! `--max-overhead`: lowers the default rate when sampling costs too much, and restores it.
//!
//! Estimates stay unbiased across a change, since each sample is counted by its own period.

use std::time::{Duration, Instant};

use crate::hardware::PlannedEvent;
use crate::summary::{Rate, SourceKind};

/// What an interrupt is taken to cost, program included. Software cannot time the entry and the
/// exit, so this is the mean at which the kernel itself calls a sampling interrupt too slow.
const INTERRUPT_NS: u64 = 2_500;
/// The same for a page fault, which needs no interrupt: a few times what the benchmark finds.
const SOFTWARE_NS: u64 = 500;
const WINDOW: Duration = Duration::from_secs(1);

pub struct Governor {
    limit: f64,
    sample_ns: u64,
    planned_rates: Vec<Option<Rate>>,
    /// The default rates are divided by this.
    divisor: u64,
    since: Instant,
    samples_by_cpu: Vec<u64>,
    draining: Duration,
}

impl Governor {
    pub fn new(events: &[PlannedEvent], limit: f64, cpus: u32) -> Self {
        let software = events
            .iter()
            .all(|it| it.source.kind == SourceKind::PageFaults);
        Self {
            limit,
            sample_ns: if software { SOFTWARE_NS } else { INTERRUPT_NS },
            planned_rates: events.iter().map(|event| event.source.rate).collect(),
            divisor: 1,
            since: Instant::now(),
            samples_by_cpu: vec![0; cpus as usize],
            draining: Duration::ZERO,
        }
    }

    /// Notes a CPU's samples and the time taken to drain them, and gives their cost in the kernel.
    pub fn record(&mut self, cpu: u32, samples: u64, draining: Duration) -> u64 {
        self.samples_by_cpu[cpu as usize] += samples;
        self.draining += draining;
        samples * self.sample_ns
    }

    /// Once in each window, sets the rates that `events` should have. Says whether any changed,
    /// and if so whether any was lowered.
    pub fn adjust(
        &mut self,
        events: &mut [PlannedEvent],
        kernel_limit: impl FnOnce() -> u64,
    ) -> Option<bool> {
        let elapsed = self.since.elapsed();
        if elapsed < WINDOW {
            return None;
        }
        let total: u64 = self.samples_by_cpu.iter().sum();
        let busiest = self.samples_by_cpu.iter().copied().max().unwrap_or(0);
        let each_ns = self.sample_ns as f64 + self.draining.as_nanos() as f64 / total.max(1) as f64;
        let load = busiest as f64 * each_ns / elapsed.as_nanos() as f64 / self.limit;
        // The gap between the two keeps the rate from swinging.
        if load > 1.0 {
            self.divisor = ((self.divisor as f64 * load * 1.25).ceil() as u64).min(1 << 20);
        } else if load < 0.25 {
            self.divisor = self.divisor.div_ceil(2);
        }
        self.samples_by_cpu.fill(0);
        (self.since, self.draining) = (Instant::now(), Duration::ZERO);

        let (kernel_limit, mut outcome) = (kernel_limit(), None);
        for (event, planned) in events.iter_mut().zip(&self.planned_rates) {
            let divisor = if event.rate_is_chosen {
                1
            } else {
                self.divisor
            };
            let rate = planned.map(|rate| match rate {
                Rate::Frequency(hertz) => Rate::Frequency((hertz / divisor).clamp(1, kernel_limit)),
                Rate::Period(period) => Rate::Period((period * divisor).min(u32::MAX.into())),
            });
            let lowered = match (std::mem::replace(&mut event.source.rate, rate), rate) {
                (old, new) if old == new => continue,
                (Some(Rate::Period(old)), Some(Rate::Period(new))) => new > old,
                (Some(Rate::Frequency(old)), Some(Rate::Frequency(new))) => new < old,
                _ => false,
            };
            *outcome.get_or_insert(false) |= lowered;
        }
        outcome
    }
}
