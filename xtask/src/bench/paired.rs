//! Small differences between profilers, which a machine's drift hides from one run to the next.
//!
//! All of them run at once, and their events are switched on in turn for a few milliseconds of one
//! workload. Bursts that are so close in time meet the same machine.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::ioctls;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::Tools;
use super::figures::Series;
use super::process::Running;

const BURST_FAULTS: u32 = 4096;
const TURNS: u32 = 300;
/// The faults that each profiler samples.
pub const FAULTS: u64 = (BURST_FAULTS * TURNS) as u64;

/// Copies of the descriptors of a profiler's events.
struct Events(Vec<OwnedFd>);

impl Events {
    fn of(profiler: &Running) -> Result<Self> {
        let process = pidfd_open(Pid::from_child(&profiler.0), PidfdFlags::empty())?;
        let mut events = Vec::new();
        for entry in fs::read_dir(format!("/proc/{}/fd", profiler.0.id()))?.flatten() {
            let target = fs::read_link(entry.path()).unwrap_or_default();
            if target == Path::new("anon_inode:[perf_event]") {
                let number = entry.file_name().to_string_lossy().parse()?;
                events.push(pidfd_getfd(&process, number, PidfdGetfdFlags::empty())?);
            }
        }
        ensure!(!events.is_empty(), "the profiler has opened no event");
        Ok(Self(events))
    }

    #[allow(unsafe_code)]
    fn switch(&self, on: bool) -> Result<()> {
        let request = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        for event in &self.0 {
            // SAFETY: The descriptor is an open perf event, and neither request takes a pointer.
            let status = unsafe { request(event.as_raw_fd(), 0) };
            ensure!(status == 0, io::Error::last_os_error());
        }
        Ok(())
    }
}

/// Nanoseconds that each of `profilers` takes for a fault, beyond what the first takes: the median
/// of the differences within a turn, plus the difference in the profilers' own CPU time.
pub fn costs_above_first(tools: &Tools, profilers: &mut [Command]) -> Result<Vec<f64>> {
    let mut workload = tools.workload(&format!("bursts {BURST_FAULTS}"));
    let mut workload = Running::start(workload.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut input = workload.0.stdin.take().context("it is piped")?;
    let mut answers = BufReader::new(workload.0.stdout.take().context("it is piped")?).lines();

    let running = profilers.iter_mut().map(Running::start);
    let mut running = running.collect::<Result<Vec<_>>>()?;
    running.iter().try_for_each(Running::await_quiet)?;
    let events = running.iter().map(Events::of).collect::<Result<Vec<_>>>()?;
    events.iter().try_for_each(|it| it.switch(false))?;
    let cpu_times =
        |running: &[Running]| -> Result<Vec<_>> { running.iter().map(Running::cpu_time).collect() };
    let before = cpu_times(&running)?;

    let mut differences = vec![Series::default(); events.len()];
    let mut order: Vec<_> = (0..events.len()).collect();
    for _ in 0..TURNS {
        let mut bursts = vec![0.0; events.len()];
        fastrand::shuffle(&mut order);
        for &index in &order {
            events[index].switch(true)?;
            input.write_all(b"\n")?;
            bursts[index] = answers.next().context("the workload ended")??.parse()?;
            events[index].switch(false)?;
        }
        for (series, burst) in differences.iter_mut().zip(&bursts) {
            (series.0).push((burst - bursts[0]) / f64::from(BURST_FAULTS));
        }
    }
    // For the last drain.
    sleep(Duration::from_millis(600));
    let after = cpu_times(&running)?;
    running.iter_mut().try_for_each(Running::interrupt)?;
    let own = |index: usize| (after[index] - before[index]).as_nanos() as f64 / FAULTS as f64;
    let costs = differences.iter().enumerate();
    Ok(costs
        .map(|(index, it)| it.median() + own(index) - own(0))
        .collect())
}
