//! `--max-overhead`: lowers the default rate when sampling costs too much, and restores it.
//!
//! Estimates stay unbiased across a change, since each sample is counted by its own period.

use std::time::{Duration, Instant};

use crate::hardware::PlannedEvent;
use crate::summary::SourceKind;

/// What an interrupt is taken to cost, program included. Software cannot time the entry and the
/// exit, so this is the mean at which the kernel itself calls a sampling interrupt too slow.
const INTERRUPT_NS: u64 = 2_500;
/// The same for a page fault, which needs no interrupt: a few times what the benchmark finds.
const SOFTWARE_NS: u64 = 500;
const WINDOW: Duration = Duration::from_secs(1);

pub struct Governor {
    limit: f64,
    sample_ns: u64,
    /// The default rates are divided by this.
    divisor: u64,
    since: Instant,
    samples_by_cpu: Vec<u64>,
    draining: Duration,
    decoding_by_cpu: Vec<Duration>,
}

impl Governor {
    pub fn new(events: &[PlannedEvent], limit: f64, cpus: u32) -> Self {
        let software = events
            .iter()
            .all(|it| it.source.kind == SourceKind::PageFaults);
        Self {
            limit,
            sample_ns: if software { SOFTWARE_NS } else { INTERRUPT_NS },
            divisor: 1,
            since: Instant::now(),
            samples_by_cpu: vec![0; cpus as usize],
            draining: Duration::ZERO,
            decoding_by_cpu: vec![Duration::ZERO; cpus as usize],
        }
    }

    /// Notes a CPU's samples and the time taken to drain them, and gives their cost in the kernel.
    pub fn record(&mut self, cpu: u32, samples: u64, draining: Duration) -> u64 {
        self.samples_by_cpu[cpu as usize] += samples;
        self.draining += draining;
        samples * self.sample_ns
    }

    /// Notes the time taken by a CPU's Arm SPE samples, which cost nothing in the kernel.
    pub fn record_decoding(&mut self, cpu: u32, time: Duration) {
        self.decoding_by_cpu[cpu as usize] += time;
    }

    /// Once in each window, gives the number by which to divide the default rates.
    pub fn adjust(&mut self) -> Option<u64> {
        let elapsed = self.since.elapsed();
        if elapsed < WINDOW {
            return None;
        }
        let total: u64 = self.samples_by_cpu.iter().sum();
        let each_ns = self.sample_ns as f64 + self.draining.as_nanos() as f64 / total.max(1) as f64;
        let cpus = self.samples_by_cpu.iter().zip(&self.decoding_by_cpu);
        let costs_ns =
            cpus.map(|(&samples, time)| samples as f64 * each_ns + time.as_nanos() as f64);
        let load = costs_ns.fold(0.0, f64::max) / elapsed.as_nanos() as f64 / self.limit;
        // The gap between the two keeps the rate from swinging.
        if load > 1.0 {
            self.divisor = ((self.divisor as f64 * load * 1.25).ceil() as u64).min(1 << 20);
        } else if load < 0.25 {
            self.divisor = self.divisor.div_ceil(2);
        }
        self.samples_by_cpu.fill(0);
        self.decoding_by_cpu.fill(Duration::ZERO);
        (self.since, self.draining) = (Instant::now(), Duration::ZERO);
        Some(self.divisor)
    }
}
