//! Turns what live processes do into events, taking hold of their files while they still run.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hashbrown::{HashMap, HashSet};

use super::event::{Event, What, backing_of, range_of};
use super::file::{Files, Sighting};
use super::jit::Home;
use super::kernel::KernelChanges;
use super::open::{Held, directories_of};
use super::space::Backing;
use crate::recording::sideband::{Change, FileId, Mmap, Sideband, Task};

/// Some 150,000 mappings, which is over twice the kernel's default limit.
const MAX_LISTING_BYTES: u64 = 16 << 20;
const MAX_REMEMBERED: usize = 4096;

pub fn now_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// A process's mappings as /proc lists them.
pub struct Listing {
    pid: u32,
    began: u64,
    ended: u64,
    mappings: Vec<Mmap>,
}

impl Listing {
    pub fn read(pid: u32, with_data: bool) -> Option<Self> {
        directories_of(pid).find_map(|directory| Self::read_in(&directory, pid, with_data))
    }

    fn read_in(directory: &Path, pid: u32, with_data: bool) -> Option<Self> {
        let began = now_ns();
        let file = File::open(directory.join("maps")).ok()?;
        let lines = BufReader::new(file.take(MAX_LISTING_BYTES)).split(b'\n');
        let mappings = lines
            .map_while(Result::ok)
            .filter_map(|line| parse_mapping(pid, &line));
        let mappings: Vec<_> = mappings.filter(|it| with_data || it.executable).collect();
        let ended = now_ns();
        (!mappings.is_empty()).then_some(Self {
            pid,
            began,
            ended,
            mappings,
        })
    }
}

/// Paths are any bytes, which the procfs crate refuses.
pub fn parse_mapping(pid: u32, line: &[u8]) -> Option<Mmap> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let (access, offset) = (field()?, field()?);
    let (major, minor) = field()?.split_once(':')?;
    let file = FileId::Inode {
        major: hex(major)? as u32,
        minor: hex(minor)? as u32,
        inode: field()?.parse().ok()?,
        generation: 0,
    };
    Some(Mmap {
        task: Task { pid, tid: pid },
        kernel: false,
        start: hex(start)?,
        length: hex(end)?.checked_sub(hex(start)?)?,
        file_offset: hex(offset)?,
        file,
        executable: access.contains('x'),
        shared: access.contains('s'),
        path: unescaped(fields.next().unwrap_or_default().trim_ascii_start()),
    })
}

/// /proc escapes a newline and nothing else, and the kernel's records do not.
fn unescaped(name: &[u8]) -> PathBuf {
    let mut path = Vec::with_capacity(name.len());
    for &byte in name {
        path.push(byte);
        if path.ends_with(br"\012") {
            path.truncate(path.len() - 4);
            path.push(b'\n');
        }
    }
    OsString::from_vec(path).into()
}

#[derive(Default)]
pub struct Watcher {
    pub events: Vec<Event>,
    /// The weight of the mappings in `events`.
    pub weight: usize,
    pub kernel_changes: KernelChanges,
    files: Files,
    /// Of recent processes.
    parents: HashMap<u32, u32>,
    /// Recent processes whose [`Home`] has been looked for.
    generating: HashSet<u32>,
}

impl Watcher {
    /// Records must come in the order of their times.
    pub fn record(&mut self, record: &Sideband) {
        if self.parents.len().max(self.generating.len()) > MAX_REMEMBERED {
            self.parents.clear();
            self.generating.clear();
        }
        match &record.change {
            Change::Fork { task, parent, .. } if task.pid != parent.pid => {
                self.parents.insert(task.pid, parent.pid);
                self.generating.remove(&task.pid);
            }
            Change::Comm {
                task, exec: true, ..
            } => drop(self.generating.remove(&task.pid)),
            &Change::KernelSymbol {
                start,
                length,
                removed,
                ..
            } => {
                self.kernel_changes
                    .note(start..start.saturating_add(length.into()), removed);
            }
            _ => {}
        }
        let event = Event::of(record, |mmap| self.backing(mmap, record.time, Held::limit));
        // Tasks outside our pid namespace all have pid 0.
        self.events.extend(event.filter(|event| event.pid != 0));
    }

    /// Returns how many mappings it kept. Leaves half the descriptors for processes yet to come.
    pub fn found(&mut self, listing: Listing) -> usize {
        let mut mappings: Vec<(Range<u64>, Backing)> = Vec::new();
        for mmap in &listing.mappings {
            let backing = self.backing(mmap, listing.ended, || Held::limit() / 2);
            match mappings.last_mut() {
                Some((range, last)) if range.end == mmap.start && *last == backing => {
                    range.end = range_of(mmap).end;
                }
                _ => mappings.push((range_of(mmap), backing)),
            }
        }
        let (count, began) = (mappings.len(), listing.began);
        let (time, pid, what) = (listing.ended, listing.pid, What::Found { began, mappings });
        self.events.push(Event { time, pid, what });
        count
    }

    fn backing(&mut self, mmap: &Mmap, time: u64, max_held: fn() -> usize) -> Backing {
        let backing = backing_of(mmap, &mut self.files);
        self.weight += backing.weight();
        let pid = mmap.task.pid;
        if !mmap.executable || pid == 0 {
            return backing;
        }
        let hold = Held::count() < max_held();
        if backing.may_be_generated() && hold && self.generating.insert(pid) {
            let what = Home::of_running(pid).map(|home| What::Jit(Arc::new(home)));
            self.events
                .extend(what.map(|what| Event { time, pid, what }));
        }
        let sighting = Sighting {
            pid,
            parent: self.parents.get(&pid).copied(),
            range: range_of(mmap),
            time: SystemTime::now() - Duration::from_nanos(now_ns().saturating_sub(time)),
        };
        match &backing {
            Backing::File { file, .. }
                if file.path.is_absolute() && !file.sight(sighting.clone(), hold) =>
            {
                self.files.retire(file);
                let rewritten = backing_of(mmap, &mut self.files);
                if let Backing::File { file, .. } = &rewritten {
                    file.sight(sighting, hold);
                }
                rewritten
            }
            _ => backing,
        }
    }
}
