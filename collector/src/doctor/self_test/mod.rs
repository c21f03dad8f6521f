//! `--self-test`: samples workloads whose behaviour is known, and judges what comes back.

mod judgement;
mod workloads;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::judgement::Loads;
pub use self::judgement::Outcome;
use self::workloads::{Chase, FreshPages, SharedLine};
use super::{Item, Topic};
use crate::hardware::{Host, Plan};
use crate::summary::Facet;

const PHASE: Duration = Duration::from_secs(2);
const NEAR_BYTES: usize = 8 << 10;

pub const CHECKS: [&str; 4] = [
    "page faults",
    "chase within L1",
    "chase beyond caches",
    "shared line",
];

/// One outcome for each of [`CHECKS`]. A check that cannot be carried out fails.
pub fn run(host: &Host, plan: &Plan, can_start: bool) -> [Outcome; 4] {
    let not_run = |why: &str| Outcome::NotRun(why.to_owned());
    if !can_start {
        return CHECKS.map(|_| not_run("live collection does not start"));
    }
    let faults = attempt(page_faults);
    if plan.no_memory_pmu.is_some() {
        let skipped = || not_run("needs a memory PMU");
        return [faults, skipped(), skipped(), skipped()];
    }
    // Intel and Arm leave out fast loads unless told otherwise.
    let every_load: &[&str] = match plan.sources.iter().any(|it| it.threshold.is_some()) {
        true => &["--ldlat=3"],
        false => &[],
    };
    let chase = |name, bytes| {
        let chase = Chase::covering(bytes);
        sample(name, every_load, &cores(host)?[..1], |_, stop| {
            chase.run(stop)
        })
    };
    let (mut near_loads, mut far_loads) = (Loads::default(), Loads::default());
    let near = attempt(|| {
        near_loads = chase(CHECKS[1], NEAR_BYTES)?;
        Ok(judgement::near(&near_loads))
    });
    let far = attempt(|| {
        let Some(bytes) = far_bytes(host) else {
            return Ok(not_run("too little memory is free"));
        };
        far_loads = chase(CHECKS[2], bytes)?;
        Ok(judgement::far(&far_loads, &near_loads, bytes))
    });
    let shared = attempt(|| {
        let (cores, line) = (cores(host)?, SharedLine::default());
        if !plan.sources.iter().any(|it| it.reports(Facet::Snoop)) {
            return Ok(not_run("this CPU does not report contention"));
        } else if cores.len() < 2 {
            return Ok(not_run("needs two cores"));
        }
        let loads = sample(CHECKS[3], &[], &cores, |thread, stop| {
            line.run(thread, stop)
        })?;
        Ok(judgement::shared(&loads, [&near_loads, &far_loads]))
    });
    [faults, near, far, shared]
}

pub fn topic(outcomes: &[Outcome; 4]) -> Topic {
    let item = |(name, outcome): (&&str, &Outcome)| match outcome {
        Outcome::Passed(seen) => Item::new(name, "pass", seen),
        Outcome::Failed(seen) => Item::new(name, "FAIL", seen),
        Outcome::NotRun(why) => Item::new(name, "not run", why),
    };
    Topic {
        heading: "Self-test",
        items: CHECKS.iter().zip(outcomes).map(item).collect(),
    }
}

fn attempt(check: impl FnOnce() -> Result<Outcome>) -> Outcome {
    check().unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")))
}

fn own_process() -> String {
    format!("--pid={}", std::process::id())
}

fn page_faults() -> Result<Outcome> {
    crate::notice(format_args!("self-test: {}", CHECKS[0]));
    let mut pages = FreshPages::new()?;
    let range = pages.addresses();
    let filter = format!("--filter=addr >= {} && addr < {}", range.start, range.end);
    let options = [
        "--event=page-faults",
        "--period=1",
        "--by=event",
        &own_process(),
        &filter,
    ];
    let collector = super::start(&options)?;
    pages.touch();
    let counted = collector.finish()?.samples.aggregated;
    Ok(judgement::faults(counted, FreshPages::COUNT as u64))
}

/// Runs `work` on a thread for each of `cpus`, and samples this process's loads meanwhile.
fn sample(
    name: &str,
    options: &[&str],
    cpus: &[usize],
    work: impl Fn(usize, &AtomicBool) + Sync,
) -> Result<Loads> {
    crate::notice(format_args!("self-test: {name}"));
    let usual = [
        "--event=loads",
        "--all-user",
        "--by=data_src",
        &own_process(),
    ];
    let mut collector = super::start(&[&usual, options].concat())?;
    let (stop, work) = (&AtomicBool::new(false), &work);
    thread::scope(|scope| {
        let pinned = |(index, &cpu): (usize, &usize)| {
            scope.spawn(move || {
                let mut only = CpuSet::new();
                only.set(cpu);
                sched_setaffinity(None, &only).map(|()| work(index, stop))
            })
        };
        let threads: Vec<_> = cpus.iter().enumerate().map(pinned).collect();
        // What was sampled while they started is thrown away.
        let waited = (collector.summary())
            .and_then(|_| collector.collect_until(Instant::now() + PHASE, &[]));
        let summary = waited.and_then(|_| collector.finish());
        stop.store(true, Relaxed);
        for thread in threads {
            let ended = thread.join().ok().context("a workload panicked")?;
            ended.context("cannot keep a workload on one CPU")?;
        }
        Ok(Loads::of(&summary?))
    })
}

/// One or two CPUs that this process may use, and that share no core.
fn cores(host: &Host) -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .collect();
    ensure!(!allowed.is_empty(), "no CPU is available");
    let core = |cpu| {
        host.read(&format!(
            "sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list"
        ))
    };
    let other = allowed.iter().find(|&&cpu| core(cpu) != core(allowed[0]));
    Ok([allowed[0]].into_iter().chain(other.copied()).collect())
}

/// Eight times the largest cache, within bounds; `None` if that would strain the host.
fn far_bytes(host: &Host) -> Option<usize> {
    let size = |index| {
        host.read(&format!(
            "sys/devices/system/cpu/cpu0/cache/index{index}/size"
        ))
    };
    let kibibytes = (0..8).filter_map(|index| size(index)?.strip_suffix('K')?.parse().ok());
    // Arm firmware often leaves the system cache out.
    let largest: usize = kibibytes.max().unwrap_or(0).max(32 << 10);
    let bytes = (largest << 13).next_power_of_two().min(1 << 30);
    let memory = host.read("proc/meminfo")?;
    let free = memory
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let free: usize = free.trim().strip_suffix(" kB")?.parse().ok()?;
    (bytes >> 10 <= free / 2).then_some(bytes)
}
