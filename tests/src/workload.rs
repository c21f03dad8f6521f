//! Driving a workload that was started with `--gate`.
//!
//! It prints a line when it is ready, works once it reads a line, prints another when it is done,
//! and exits when its input closes. Between the two lines it does the stated work and no other.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

pub struct Gated {
    child: Child,
    stdout: BufReader<ChildStdout>,
    /// What the workload said about itself, such as the address of its mapping.
    pub ready: Value,
}

impl Gated {
    /// Adds `--gate` to the command, starts it and waits until it is ready.
    pub fn start(command: &mut Command) -> Self {
        command.arg("--gate");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().expect("the workload starts");
        let mut gated = Self {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
            ready: Value::Null,
        };
        gated.ready = serde_json::from_str(&gated.line()).unwrap();
        gated
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Lets it work, and waits until it is done. It stays alive, and quiet, until dropped.
    pub fn run(&mut self) {
        self.release();
        self.wait();
    }

    pub fn release(&mut self) {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }

    pub fn wait(&mut self) {
        assert_eq!(self.line(), "done\n");
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "the workload ended early");
        line
    }
}

impl Drop for Gated {
    fn drop(&mut self) {
        // Waiting closes the child's input first, which ends it.
        self.child.wait().ok();
    }
}
