//! What /proc knows of threads that no record has told of.

use std::fs;
use std::os::unix::fs::MetadataExt;

use foldhash::HashMap;

use crate::cgroup::Hierarchy;
use crate::recording::sideband::{Change, Sideband, Task};
use crate::recording::tasks::Tasks;

/// Names every thread that runs now.
pub fn survey(tasks: &mut Tasks) {
    for pid in numbers_in("/proc") {
        for tid in numbers_in(&format!("/proc/{pid}/task")) {
            let Ok(mut name) = fs::read(format!("/proc/{pid}/task/{tid}/comm")) else {
                continue;
            };
            name.pop_if(|last| *last == b'\n');
            let task = Task { pid, tid };
            tasks.apply(&Sideband {
                time: 0,
                cpu: None,
                current: None,
                change: Change::Comm {
                    task,
                    name,
                    exec: false,
                },
            });
        }
    }
}

fn numbers_in(directory: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The cgroups of threads whose slice has not ended, each looked up once.
#[derive(Default)]
pub struct RunningCgroups(HashMap<u32, Option<u64>>);

impl RunningCgroups {
    pub fn of(&mut self, tid: u32, hierarchy: Option<&Hierarchy>) -> Option<u64> {
        *self.0.entry(tid).or_insert_with(|| {
            let list = fs::read(format!("/proc/{tid}/task/{tid}/cgroup")).ok()?;
            let list = String::from_utf8_lossy(&list);
            let seen = list.lines().find_map(|line| line.strip_prefix("0::"))?;
            let path = hierarchy?.translate(seen);
            let directory = hierarchy?.directory(path.as_deref().unwrap_or(seen))?;
            Some(fs::metadata(directory).ok()?.ino())
        })
    }
}
