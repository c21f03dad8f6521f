//! A memlens that runs beside a test and reports in short intervals.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use crate::run::{Signal, signal};
use crate::summary::assert_accounted;

const PATIENCE: Duration = Duration::from_secs(60);

/// Ends memlens on drop. Its notices go to the test's standard error.
pub struct Profiler {
    child: Child,
    summaries: Receiver<Value>,
}

impl Profiler {
    /// Adds the options that count every page fault, and waits until memlens does.
    /// `command` may reach memlens through wrappers such as `unshare`.
    pub fn of_faults(command: &mut Command) -> Self {
        command.args([
            "-e",
            "page-faults",
            "-c",
            "1",
            "-I",
            "50ms",
            "--format",
            "json",
        ]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let notices = BufReader::new(child.stderr.take().unwrap()).lines();
        // Through the test harness, which shows them only on a failure.
        thread::spawn(|| {
            notices
                .map_while(Result::ok)
                .for_each(|it| eprintln!("{it}"))
        });
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, summaries) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = lines.map_while(Result::ok);
            lines.try_for_each(|line| sender.send(serde_json::from_str(&line).unwrap()))
        });
        let profiler = Self { child, summaries };
        profiler.catch_up();
        profiler
    }

    /// The summaries since the last call. They cover everything that happened before this one.
    #[track_caller]
    pub fn catch_up(&self) -> Vec<Value> {
        let mut summaries: Vec<_> = self.summaries.try_iter().collect();
        // One may be in the pipe, and the interval of the next may have ended already.
        for _ in 0..3 {
            let summary = self.summaries.recv_timeout(PATIENCE);
            summaries.push(summary.expect("memlens keeps reporting"));
        }
        assert_accounted(&summaries);
        summaries
    }

    /// Does `work` while memlens is stopped, so that only the kernel's side can react to it.
    pub fn while_stopped(&self, work: impl FnOnce()) {
        signal(self.pid(), Signal::STOP);
        let stat = format!("/proc/{}/stat", self.pid());
        while !fs::read_to_string(&stat).unwrap().contains(") T ") {
            thread::yield_now();
        }
        work();
        signal(self.pid(), Signal::CONT);
    }

    /// Of memlens itself, below any wrappers.
    pub fn pid(&self) -> u32 {
        let mut pid = self.child.id();
        loop {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
            match children.unwrap_or_default().split_whitespace().next() {
                Some(child) => pid = child.parse().unwrap(),
                None => return pid,
            }
        }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        signal(self.pid(), Signal::KILL);
        self.child.wait().ok();
    }
}
