//! What a process cost.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memlens_tests::run::{Signal, signal};
use wait4::Wait4;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub wall: Duration,
    pub cpu: Duration,
    pub peak_bytes: u64,
}

/// Runs a command to its successful end, with its output discarded.
pub fn measure(command: &mut Command) -> Result<Usage> {
    let began = Instant::now();
    let ended = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?
        .wait4()?;
    ensure!(
        ended.status.success(),
        "{command:?} failed: {}",
        ended.status
    );
    Ok(Usage {
        wall: began.elapsed(),
        cpu: ended.rusage.utime + ended.rusage.stime,
        peak_bytes: ended.rusage.maxrss,
    })
}

/// A process in the background, killed on drop.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stderr(Stdio::null()).spawn();
        Ok(Self(
            child.with_context(|| format!("cannot run {command:?}"))?,
        ))
    }

    /// The CPU time of its living threads so far. It is exact while they sleep.
    pub fn cpu_time(&self) -> Result<Duration> {
        cpu_time_of(self.0.id())
    }

    /// A profiler is ready once it has gone quiet.
    pub fn await_quiet(&self) -> Result<()> {
        let mut before = Duration::MAX;
        while self.cpu_time()?.abs_diff(before) > Duration::from_millis(2) {
            before = self.cpu_time()?;
            sleep(Duration::from_millis(300));
        }
        Ok(())
    }

    pub fn anonymous_bytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        Ok(field(&status, "RssAnon:").context("the process has ended")? * 1024)
    }

    /// Ends it as Ctrl-C would, and waits.
    pub fn interrupt(&mut self) -> Result<()> {
        signal(self.0.id(), Signal::INT);
        Ok(self.0.wait().map(drop)?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub fn cpu_time_of(pid: u32) -> Result<Duration> {
    let mut total = 0;
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let text = fs::read_to_string(task?.path().join("schedstat"))?;
        total += text.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(total))
}

/// The number after `name` in a file of /proc.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}
