//! The names of one host's files in an output directory, and which of them to delete.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Policy;

const SUFFIX: &str = ".jsonl.zst";

/// Names the files of one host, so that several can share a directory.
pub struct Files {
    directory: PathBuf,
    prefix: String,
}

pub struct Kept {
    pub path: PathBuf,
    bytes: u64,
    modified: SystemTime,
}

impl Files {
    pub fn new(directory: &Path, host: &str) -> Self {
        let is_odd = |it: char| !it.is_ascii_alphanumeric() && !"-.".contains(it);
        Self {
            directory: directory.to_owned(),
            prefix: format!("memlens-{}-", host.replace(is_odd, "_")),
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Names sort by time, and are valid on Windows.
    pub fn path(&self, created: SystemTime) -> PathBuf {
        let time = humantime::format_rfc3339_micros(created).to_string();
        let name = format!("{}{}{SUFFIX}", self.prefix, time.replace(['-', ':'], ""));
        self.directory.join(name)
    }

    fn is_ours(&self, name: &str) -> bool {
        let time = (name.strip_prefix(&self.prefix)).and_then(|rest| rest.strip_suffix(SUFFIX));
        time.is_some_and(|time| {
            time.replace(|it: char| it.is_ascii_digit(), "0") == "00000000T000000.000000Z"
        })
    }

    /// The regular files that have exactly such a name, oldest first.
    pub fn list(&self) -> io::Result<Vec<Kept>> {
        let mut kept = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            if entry
                .file_name()
                .to_str()
                .is_some_and(|it| self.is_ours(it))
                && let Ok(metadata) = entry.metadata()
                && metadata.is_file()
            {
                kept.push(Kept {
                    path: entry.path(),
                    bytes: metadata.len(),
                    modified: metadata.modified()?,
                });
            }
        }
        kept.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(kept)
    }

    /// Deletes the oldest files until the rest meet `policy` with `room` bytes to spare.
    pub fn prune(&self, policy: &Policy, room: u64) -> io::Result<()> {
        let kept = self.list()?;
        let mut bytes = room + kept.iter().map(|file| file.bytes).sum::<u64>();
        for file in kept {
            let is_old = file
                .modified
                .elapsed()
                .is_ok_and(|age| age > policy.keep_for);
            // A locked file is still being written.
            if (is_old || bytes > policy.keep_size)
                && fs::File::open(&file.path).is_ok_and(|open| open.try_lock().is_ok())
            {
                fs::remove_file(&file.path)?;
                bytes -= file.bytes;
            }
        }
        Ok(())
    }
}
