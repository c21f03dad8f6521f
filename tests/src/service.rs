//! A memlens service that a test started, and its metrics endpoint.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::run::{Signal, signal};
use crate::{Output, Run, memlens};

/// It listens on a loopback port that the kernel chose, and is killed on drop.
pub struct Service {
    pub child: Child,
    pub address: String,
    scratch: TempDir,
}

impl Service {
    /// Adds `--listen` and a `--runtime-dir` of its own, and waits for its first attempt to sample.
    pub fn start(command: &mut Command) -> Self {
        Self::start_around(command, &[])
    }

    /// The same, with `inner` as the command to sample.
    pub fn start_around(command: &mut Command, inner: &[&str]) -> Self {
        let scratch = TempDir::new().unwrap();
        command
            .args(["--listen=0", "--runtime-dir"])
            .arg(scratch.path().join("run"));
        command.args(inner.first().map(|_| "--")).args(inner);
        command.stderr(File::create(scratch.path().join("stderr")).unwrap());
        let mut service = Self {
            child: command.spawn().expect("memlens starts"),
            address: String::new(),
            scratch,
        };
        service.address = eventually("memlens to listen", || {
            let notices = service.notices();
            assert!(service.child.try_wait().unwrap().is_none(), "{notices}");
            Some(
                notices
                    .split_once("http://")?
                    .1
                    .split_once('/')?
                    .0
                    .to_owned(),
            )
        });
        service
    }

    pub fn notices(&self) -> String {
        fs::read_to_string(self.scratch.path().join("stderr")).unwrap()
    }

    pub fn runtime_dir(&self) -> PathBuf {
        self.scratch.path().join("run")
    }

    /// Runs `memlens pause` or `memlens resume` against this service alone.
    pub fn control(&self, arguments: &[&str]) -> Output {
        (memlens()
            .args(arguments)
            .arg("--runtime-dir")
            .arg(self.runtime_dir()))
        .run()
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    /// The sum of the series of `name` whose labels contain `label`.
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        metric(&self.get("/metrics").1, name, label)
    }

    /// Ends it as systemd would, and returns whether it succeeded.
    pub fn stop(&mut self) -> bool {
        signal(self.child.id(), Signal::TERM);
        self.child.wait().unwrap().success()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// The sum of the series of `name` in Prometheus text whose labels contain `label`.
pub fn metric(text: &str, name: &str, label: &str) -> f64 {
    let series = text.lines().filter_map(|line| line.strip_prefix(name));
    (series.filter(|rest| rest.starts_with(['{', ' ']) && rest.contains(label)))
        .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

/// Polls until `look` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_mins(1);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        sleep(Duration::from_millis(20));
    }
}
