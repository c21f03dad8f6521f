//! Names of generated code, from the `/tmp/perf-PID.map` that a runtime writes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::mem;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hashbrown::HashMap;
use procfs::process::Process;
use procfs::{Current, Uptime};

use super::binaries::PATIENCE;
use super::open::{Handle, Held};
use super::symbols::MAX_NAME_BYTES;

/// Of a longer map only the end is read, which has the newest code.
const MAX_MAP_BYTES: u64 = 64 << 20;
/// In one map, and in all that are not in use, at about 50 bytes each.
const MAX_FUNCTIONS: usize = 400_000;
/// Closing a map that is in use means reading it again at once.
const MAX_FUNCTIONS_IN_USE: usize = 4 * MAX_FUNCTIONS;

/// Where a process would write its map.
#[derive(Debug)]
pub struct Home {
    directory: Held,
    /// The pid that it knows itself by.
    pid: u32,
    uid: u32,
    /// An older map is that of an earlier process with the same pid.
    started: Option<SystemTime>,
}

impl Home {
    pub fn of_running(pid: u32) -> Option<Self> {
        let process = Process::new(pid.try_into().ok()?).ok()?;
        let status = process.status().ok()?;
        let own_pid = status.nstgid.and_then(|pids| pids.last().copied());
        let since_boot = process.stat().ok()?.starttime as f64 / procfs::ticks_per_second() as f64;
        // Both times are rounded, and so is a file's.
        let age = Uptime::current().ok()?.uptime - since_boot + 0.05;
        Some(Self {
            directory: Held::new(Handle::root_of(pid)?.find("/tmp")?),
            pid: own_pid.map_or(pid, i32::cast_unsigned),
            uid: status.fuid,
            started: SystemTime::now().checked_sub(Duration::try_from_secs_f64(age).ok()?),
        })
    }

    /// For a process that was recorded on this host. Only the reader's own maps count, and root's.
    pub fn of_recorded(pid: u32) -> Option<Self> {
        Some(Self {
            directory: Held::new(Handle::at("/tmp")?),
            pid,
            uid: rustix::process::geteuid().as_raw(),
            started: None,
        })
    }

    fn open(&self) -> Option<File> {
        let handle = self
            .directory
            .0
            .find_without_links(format!("perf-{}.map", self.pid))?;
        let metadata = handle.metadata()?;
        let owned = [0, self.uid].contains(&metadata.uid()) && metadata.nlink() == 1;
        handle
            .read()
            .filter(|_| owned && metadata.modified().ok() >= self.started)
    }
}

/// Names stay in the file until they are asked for.
struct Function {
    end: u64,
    name_position: u64,
    name_length: usize,
}

struct PerfMap {
    file: File,
    /// How much of the file has been read.
    position: u64,
    functions: BTreeMap<u64, Function>,
}

impl PerfMap {
    fn new(file: File) -> Self {
        let (position, functions) = (0, BTreeMap::new());
        Self {
            file,
            position,
            functions,
        }
    }

    /// Reads the lines that are new. One that is still being written is left for the next time.
    fn update(&mut self) -> Option<()> {
        let length = self.file.metadata().ok()?.len();
        let first = length.saturating_sub(MAX_MAP_BYTES);
        let mut mid_line = self.position < first;
        if mid_line || length < self.position {
            self.position = first;
            self.functions.clear();
        }
        let mut file = self.file.try_clone().ok()?;
        file.seek(SeekFrom::Start(self.position)).ok()?;
        let mut reader = BufReader::with_capacity(1 << 16, file.take(length - self.position));
        let (mut line, longest) = (Vec::new(), MAX_NAME_BYTES + 40);
        loop {
            line.clear();
            let mut limited = reader.by_ref().take(longest as u64);
            let read = limited.read_until(b'\n', &mut line).ok()?;
            let complete = line.ends_with(b"\n");
            if !mid_line {
                self.add(line.trim_ascii_end());
            }
            if !complete && read < longest {
                return Some(());
            }
            self.position += read as u64;
            mid_line = !complete;
        }
    }

    /// A line is `START SIZE NAME`, in hexadecimal. Later code replaces what it overlaps.
    fn add(&mut self, line: &[u8]) -> Option<()> {
        let mut fields = line.splitn(3, |&byte| byte == b' ');
        let mut number = || {
            let text = str::from_utf8(fields.next()?).ok()?;
            u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
        };
        let start = number()?;
        let end = start.checked_add(number()?).filter(|&end| end > start)?;
        let name = fields.next()?;
        while let Some((&old, function)) = self.functions.range(..end).next_back()
            && function.end > start
        {
            self.functions.remove(&old);
        }
        let function = Function {
            end,
            name_position: self.position + (line.len() - name.len()) as u64,
            name_length: name.len().min(MAX_NAME_BYTES),
        };
        if self.functions.len() < MAX_FUNCTIONS {
            self.functions.insert(start, function);
        }
        Some(())
    }

    fn name(&self, address: u64) -> Option<String> {
        let (_, function) = self.functions.range(..=address).next_back()?;
        let mut name = vec![0; Some(function).filter(|it| address < it.end)?.name_length];
        self.file
            .read_exact_at(&mut name, function.name_position)
            .ok()?;
        Some(String::from_utf8_lossy(&name).into_owned())
    }
}

struct Entry {
    home: Arc<Home>,
    map: Option<PerfMap>,
    /// Whether it has been asked for since the last refresh.
    is_current: bool,
}

impl Entry {
    fn functions(&self) -> usize {
        self.map.as_ref().map_or(0, |map| map.functions.len())
    }
}

#[derive(Default)]
pub struct PerfMaps {
    /// By the address of the [`Home`], which the entry keeps from being reused.
    entries: HashMap<usize, Entry>,
    functions: usize,
    /// The time spent reading since the last refresh.
    spent: Duration,
}

impl PerfMaps {
    pub fn name(&mut self, home: &Arc<Home>, address: u64) -> Option<String> {
        let entry = self.entries.entry(Arc::as_ptr(home).addr());
        let entry = entry.or_insert_with(|| Entry {
            home: home.clone(),
            map: None,
            is_current: false,
        });
        if !entry.is_current {
            let is_live = home.started.is_some();
            if is_live && self.spent > PATIENCE {
                return None;
            }
            let began = Instant::now();
            entry.is_current = true;
            self.functions -= entry.functions();
            // A runtime may replace its map with a new file.
            (entry.map).take_if(|map| !map.file.metadata().is_ok_and(|it| it.nlink() > 0));
            if entry.map.is_none() && self.functions < MAX_FUNCTIONS_IN_USE {
                entry.map = home.open().map(PerfMap::new);
            }
            entry.map.as_mut().and_then(PerfMap::update);
            (entry.map).take_if(|_| self.functions >= MAX_FUNCTIONS_IN_USE);
            self.functions += entry.functions();
            self.spent += began.elapsed();
        }
        entry.map.as_ref()?.name(address)
    }

    /// Closes the maps of forgotten processes, and idle ones past the limit. The others are read on
    /// when next used.
    pub fn refresh(&mut self) {
        self.spent = Duration::ZERO;
        self.entries.retain(|_, entry| {
            let is_needed = mem::take(&mut entry.is_current) || self.functions <= MAX_FUNCTIONS;
            let stays = is_needed && Arc::strong_count(&entry.home) > 1;
            self.functions -= if stays { 0 } else { entry.functions() };
            stays
        });
    }
}
