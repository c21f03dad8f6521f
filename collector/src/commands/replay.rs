//! `memlens replay`, hidden: runs the loaded eBPF program on samples from a file, so that tests
//! can check it and benchmarks can time it without a PMU.

use std::fs;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use memlens_common::Sample;
use rustix::time::{ClockId, clock_gettime};

use crate::cli::{LiveOptions, OutputOptions};
use crate::live::{Replayer, Settings};

#[derive(clap::Args)]
pub struct Replay {
    /// Each sample is the 32 native words of memlens_common::Sample
    file: PathBuf,
    /// How many of the weight's parts are valid
    #[arg(long, default_value_t = 3)]
    parts: usize,
    /// Drain the table after this many samples
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..))]
    batch: u64,
    /// Print the nanoseconds that a sample takes in the kernel, and to drain and name
    #[arg(long)]
    time: bool,
    /// Write over this many KiB before each sample, as a workload would
    #[arg(long, default_value_t = 0)]
    evict: usize,
    #[command(flatten)]
    live: LiveOptions,
    #[command(flatten)]
    output: OutputOptions,
}

impl Replay {
    pub fn run(self) -> Result<ExitCode> {
        let bytes =
            fs::read(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        let samples: &[Sample] = bytemuck::try_cast_slice(&bytes).map_err(|it| anyhow!("{it}"))?;
        let settings = Settings {
            options: &self.live,
            view: self.output.view(&self.live.grouping),
            may_fall_back: false,
            launches_command: false,
        };
        let mut replayer = Replayer::new(settings, samples, self.parts)?;
        let count = samples.len() as u64;
        let mut ballast = vec![0_u64; self.evict * 128];
        let mut timed = |replayer: &mut Replayer, index| {
            black_box(&mut ballast)
                .iter_mut()
                .step_by(8)
                .for_each(|line| *line += 1);
            let began = Instant::now();
            // An outlier is the scheduler's doing.
            replayer
                .run([index])
                .map(|()| began.elapsed().min(Duration::from_micros(20)))
        };
        let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
        let [mut counting, mut idle, mut draining] = [Duration::ZERO; 3];
        for first in (0..count).step_by(self.batch as usize) {
            for index in first..count.min(first + self.batch) {
                counting += timed(&mut replayer, index)?;
                if self.time {
                    idle += timed(&mut replayer, count)?;
                }
            }
            let began = cpu_time()?;
            replayer.drain()?;
            draining += cpu_time()? - began;
        }
        let began = cpu_time()?;
        let summary = replayer.summary()?;
        draining += cpu_time()? - began;
        let mut output = self.output.open(&self.live.grouping)?;
        output.write(&summary)?;
        output.finish()?;
        if self.time {
            let each = |time: Duration| time.as_nanos() as f64 / count as f64;
            eprintln!(
                "{:.1} {:.1}",
                each(counting.saturating_sub(idle)),
                each(draining)
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}
