//! Running a command and checking what came of it, on the host or in a guest.

use std::fmt;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, Stdio};
use std::thread;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;

/// A finished command.
#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// As a shell reports it: 128 plus the number of a fatal signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn new(command: impl fmt::Debug, output: process::Output) -> Self {
        let signal = output.status.signal().map(|signal| 128 + signal);
        Self {
            command: format!("{command:?}"),
            status: output.status.code().or(signal).unwrap(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub fn success(&self) -> &Self {
        assert!(self.status == 0, "expected success from {self}");
        self
    }

    /// Expects an orderly failure, and returns its message.
    #[track_caller]
    pub fn refusal(&self) -> &str {
        let crashed = self.stderr.contains("panicked") || self.stderr.contains("backtrace");
        assert!(
            (1..128).contains(&self.status) && !crashed && !self.stderr.is_empty(),
            "expected a refusal from {self}"
        );
        &self.stderr
    }

    /// Expects `text` on standard error.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} from {self}");
        self
    }

    /// Expects success, and parses each line of standard output.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let lines = self.success().stdout.lines().map(serde_json::from_str);
        match lines.collect() {
            Ok(values) => values,
            Err(error) => panic!("{error} in the JSON from {self}"),
        }
    }

    /// Expects success and exactly one line of JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        let mut lines = self.json_lines();
        assert!(lines.len() == 1, "expected one line from {self}");
        lines.remove(0)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}\nstatus {}\n--- stdout\n{:.6000}\n--- stderr\n{:.6000}",
            self.command, self.status, self.stdout, self.stderr
        )
    }
}

/// Sends a signal to a process that the caller started. It may have ended already.
pub fn signal(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid as i32).expect("a pid is positive");
    kill_process(pid, signal).ok();
}

pub trait Run {
    /// Runs to the end and captures the output.
    fn run(&mut self) -> Output;

    /// The same, with `input` arriving through a pipe.
    fn run_with_input(&mut self, input: &[u8]) -> Output;
}

impl Run for Command {
    #[track_caller]
    fn run(&mut self) -> Output {
        match self.output() {
            Ok(output) => Output::new(self, output),
            Err(error) => panic!("cannot run {self:?}: {error}"),
        }
    }

    #[track_caller]
    fn run_with_input(&mut self, input: &[u8]) -> Output {
        self.stdin(Stdio::piped());
        self.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().expect("the command starts");
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            // A command may rightly stop reading early.
            scope.spawn(move || stdin.write_all(input).ok());
            Output::new(self, child.wait_with_output().unwrap())
        })
    }
}
