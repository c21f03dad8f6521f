//! What a live collection samples, how often, and on which tasks and CPUs.

use clap::value_parser;

use crate::hardware::{CpuSet, EventRequest};
use crate::live::KernelPath;
use crate::summary::Rate;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingOptions {
    /// loads, stores, page-faults, or pmu/term=value,name=N/ with :p or :R; repeatable
    /// [default: the host's loads and stores]
    #[arg(short, long = "event", value_name = "EVENT", value_parser = EventRequest::parse_list)]
    events: Vec<Vec<EventRequest>>,
    /// Samples a second on each busy CPU [default: 1000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..))]
    pub freq: Option<u64>,
    /// Sample every Nth event
    #[arg(short = 'c', long, value_name = "N", conflicts_with = "freq")]
    #[arg(value_parser = value_parser!(u64).range(1..=u32::MAX.into()))]
    pub period: Option<u64>,
    /// Have the hardware sample only loads slower than this [default: 30 on Intel and Arm]
    #[arg(long, value_name = "CYCLES")]
    pub ldlat: Option<u32>,
    /// Lower the default rate if sampling takes more than this share of a CPU
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = parse_percent)]
    pub max_overhead: f64,
    /// KiB of kernel table for each CPU [default: 384, and more for wide keys at high rates]
    #[arg(long, value_name = "KIB", value_parser = value_parser!(u32).range(16..=1 << 20))]
    pub table_size: Option<u32>,
    /// For tests and benchmarks.
    #[arg(long, hide = true, value_enum, default_value_t)]
    pub kernel_path: KernelPath,
}

impl SamplingOptions {
    pub fn events(&self) -> Vec<EventRequest> {
        self.events.concat()
    }

    /// The rate, if the user chose one.
    pub fn rate(&self) -> Option<Rate> {
        (self.period.map(Rate::Period)).or(self.freq.map(Rate::Frequency))
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Scope")]
pub struct TaskOptions {
    /// Only these processes, with their threads and children, present and future
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST")]
    pub cpu: Option<CpuSet>,
    /// Only accesses by user code
    #[arg(long, conflicts_with = "all_kernel")]
    pub all_user: bool,
    /// Only accesses by the kernel
    #[arg(long)]
    pub all_kernel: bool,
}

impl TaskOptions {
    /// The scope in words, for a summary's sources.
    pub fn describe(&self) -> Vec<String> {
        let pids = self.pid.iter().map(|pid| format!("pid {pid}"));
        pids.chain(self.cpu.iter().map(|cpus| format!("CPUs {cpus}")))
            .chain(self.all_user.then(|| "user code".to_owned()))
            .chain(self.all_kernel.then(|| "kernel code".to_owned()))
            .collect()
    }
}

/// `1%` or `1` as the fraction 0.01.
fn parse_percent(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(percent) if percent > 0.0 && percent <= 100.0 => Ok(percent / 100.0),
        _ => Err("it must be a percentage above 0 and up to 100, such as 0.5%".to_owned()),
    }
}
