//! Temporary cgroups on the v2 hierarchy, wherever this host mounts it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

pub fn mount() -> PathBuf {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mut entries = mounts.lines().map(|line| line.split(' ').collect());
    let fields: Option<Vec<_>> = entries.find(|fields: &Vec<_>| fields[2] == "cgroup2");
    fields.expect("cgroup v2 is mounted")[1].into()
}

/// A cgroup that is removed, with its descendants and their processes, on drop.
pub struct TempCgroup {
    name: String,
}

impl TempCgroup {
    /// A new child of the root, with a unique name.
    pub fn create() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        Self::at(format!("/memlens-test-{}-{number}", process::id()))
    }

    /// A descendant; `relative` may have several levels.
    pub fn child(&self, relative: &str) -> Self {
        Self::at(format!("{}/{relative}", self.name))
    }

    fn at(name: String) -> Self {
        let cgroup = Self { name };
        fs::create_dir_all(cgroup.directory()).expect("root may create cgroups");
        cgroup
    }

    /// The path from the hierarchy's root, as memlens shows it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn directory(&self) -> PathBuf {
        mount().join(&self.name[1..])
    }

    /// Moves a running process here, with all its threads.
    pub fn add(&self, pid: u32) {
        fs::write(self.directory().join("cgroup.procs"), pid.to_string()).unwrap();
    }

    /// A command that runs `program` here from its first instruction.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]);
        command.arg(self.directory()).arg(program.as_ref());
        command
    }
}

impl Drop for TempCgroup {
    fn drop(&mut self) {
        let directory = self.directory();
        fs::write(directory.join("cgroup.kill"), "1").ok();
        // Killed processes take a moment to leave.
        for _ in 0..500 {
            remove_tree(&directory);
            if !directory.exists() {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

fn remove_tree(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            remove_tree(&entry.path());
        }
    }
    fs::remove_dir(directory).ok();
}
