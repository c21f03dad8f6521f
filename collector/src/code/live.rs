//! Reads the kernel's records of mappings, forks and execs as they happen.
//!
//! A thread does so within milliseconds, because a container's files can be reached only while one
//! of its processes lives.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io, mem};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_RECORD_MISC_MMAP_BUILD_ID,
    PERF_TYPE_SOFTWARE,
};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::event::{Event, What};
use super::kernel::KernelChanges;
use super::moves::Tracepoints;
use super::open::Held;
use super::watcher::{Listing, Watcher, now_ns};
use crate::hardware::CpuSet;
use crate::recording::record::{Bytes, Record, kind, sampled};
use crate::recording::sideband::Sideband;
use crate::sys::perf::{self, Ring, Tasks};

const SAMPLE_TYPE: u64 = sampled::TIME;

/// Shared among the CPUs, within the limits that follow.
const RING_BYTES: usize = 8 << 20;
const MIN_RING_BYTES: usize = 64 << 10;
const MAX_RING_BYTES: usize = 1 << 20;

/// A mapping with the longest path, and the record of a loss before it.
const MAX_RECORD_BYTES: usize = 4096 + 256;

const MAX_WAITING_EVENTS: usize = 200_000;

/// Processes beyond this many mappings are read only once they are sampled.
const MAX_SURVEYED_MAPPINGS: usize = 30_000;

/// Surveys that followed each other closely would cause the losses that they make up for.
const SURVEY_PAUSE: Duration = Duration::from_secs(5);

/// Lets the records of one `exec` gather.
const NAP: Duration = Duration::from_millis(2);

/// Data is mapped too often for each record to interrupt its process, so a timer wakes the thread.
const DATA_POLL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

struct Channel {
    event: Arc<perf::Event>,
    ring: Ring,
    /// They write to the same ring.
    _moves: Vec<perf::Event>,
}

struct Reader {
    channels: BTreeMap<u32, Channel>,
    ring_bytes: usize,
    watcher: Watcher,
    /// Nothing if data is of no interest, or they cannot be had.
    moves: Option<Tracepoints>,
    last_read: u64,
    /// Whether records have been lost since the last survey.
    in_doubt: bool,
}

impl Reader {
    fn read(&mut self) {
        let began = mem::replace(&mut self.last_read, now_ns());
        let (mut records, mut lost_since) = (Vec::new(), u64::MAX);
        for channel in self.channels.values_mut() {
            let (mut bytes, mut latest) = (0, began);
            channel.ring.drain(|_, record| {
                bytes += record.len();
                let Some(record) = Record::first_of(record) else {
                    return;
                };
                if record.kind == kind::SAMPLE {
                    let event = self.moves.and_then(|it| it.parse(Bytes(record.body)));
                    self.watcher.events.extend(event);
                } else if let Some(record) = parse(record) {
                    latest = record.time;
                    records.push(record);
                }
            });
            // The kernel reports a loss only with the next record, which may be long in coming.
            if bytes + MAX_RECORD_BYTES > self.ring_bytes {
                lost_since = lost_since.min(latest);
            }
        }
        if lost_since != u64::MAX {
            self.lose(lost_since);
        }
        records.sort_by_key(|record| record.time);
        records
            .iter()
            .for_each(|record| self.watcher.record(record));
        if self.watcher.events.len().max(self.watcher.weight) > MAX_WAITING_EVENTS {
            self.watcher.weight = 0;
            let since = self.watcher.events.drain(..).map(|event| event.time).min();
            self.lose(since.unwrap_or(began));
        }
    }

    fn lose(&mut self, since: u64) {
        self.in_doubt = true;
        let lost = |time, is_start| Event {
            time,
            pid: 0,
            what: What::Lost { is_start },
        };
        self.watcher
            .events
            .extend([lost(since, true), lost(now_ns(), false)]);
    }
}

fn parse(mut record: Record) -> Option<Sideband> {
    // Older kernels set this for everybody while another profiler asks for build ids.
    if record.kind == kind::MMAP2 {
        record.misc &= !(PERF_RECORD_MISC_MMAP_BUILD_ID as u16);
    }
    Sideband::parse(record, SAMPLE_TYPE)
}

struct Shared {
    reader: Mutex<Reader>,
    with_data: bool,
    bell: OwnedFd,
    stopping: AtomicBool,
}

impl Shared {
    fn reader(&self) -> MutexGuard<'_, Reader> {
        self.reader.lock().expect("no holder panics")
    }

    fn inspect(&self, pid: u32) -> usize {
        Listing::read(pid, self.with_data).map_or(0, |it| self.reader().watcher.found(it))
    }

    /// Reads what already runs, since it may be gone by the time its samples are named.
    fn survey(&self, first: &[u32]) {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut others: Vec<u32> = pids.filter(|pid| !first.contains(pid)).collect();
        // The youngest are the likeliest to end soon.
        others.reverse();
        let mut mappings = 0;
        for &pid in first.iter().chain(&others) {
            if mappings > MAX_SURVEYED_MAPPINGS || self.stopping.load(Ordering::Relaxed) {
                break;
            }
            mappings += self.inspect(pid);
            self.reader().read();
        }
    }

    fn watch(&self) {
        let mut next_survey = Instant::now();
        while !self.stopping.load(Ordering::Relaxed) {
            if Instant::now() >= next_survey && mem::take(&mut self.reader().in_doubt) {
                self.survey(&[]);
                next_survey = Instant::now() + SURVEY_PAUSE;
            }
            let events: Vec<_> = self
                .reader()
                .channels
                .values()
                .map(|it| it.event.clone())
                .collect();
            let descriptors = events
                .iter()
                .map(|event| event.as_fd())
                .chain([self.bell.as_fd()]);
            let mut waits: Vec<_> = descriptors
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
                .collect();
            // Being interrupted is as good as being woken.
            let woken = poll(&mut waits, self.with_data.then_some(&DATA_POLL)) != Ok(0);
            self.reader().read();
            if rustix::io::read(&self.bell, &mut [0; 8]).is_err() && woken {
                thread::sleep(NAP);
            }
        }
    }

    fn wake(&self) {
        rustix::io::write(&self.bell, &1u64.to_ne_bytes()).ok();
    }
}

pub struct Live {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Live {
    pub fn start(cpus: &CpuSet, with_data: bool, existing: Option<Vec<u32>>) -> Result<Self> {
        let share = (RING_BYTES / cpus.0.len().max(1)).next_power_of_two();
        let reader = Reader {
            channels: BTreeMap::new(),
            ring_bytes: share
                .clamp(MIN_RING_BYTES, MAX_RING_BYTES)
                .max(rustix::param::page_size()),
            watcher: Watcher::default(),
            moves: with_data.then(Tracepoints::find).flatten(),
            last_read: now_ns(),
            in_doubt: false,
        };
        let shared = Arc::new(Shared {
            reader: Mutex::new(reader),
            with_data,
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            stopping: AtomicBool::new(false),
        });
        let mut live = Self {
            shared: shared.clone(),
            thread: None,
        };
        live.open_missing(cpus)?;
        // Once there are two threads, each growth of the descriptor table waits for a grace period.
        rustix::io::fcntl_dupfd_cloexec(&shared.bell, 2 * Held::limit() as i32).ok();
        let thread = thread::Builder::new()
            .name("mappings".into())
            .spawn(move || {
                if let Some(first) = existing {
                    shared.survey(&first);
                }
                shared.watch();
            });
        live.thread = Some(thread.context("cannot start a thread")?);
        Ok(live)
    }

    fn open(&self, cpu: u32) -> io::Result<()> {
        let (with_data, mut reader) = (self.shared.with_data, self.shared.reader());
        let mut attributes =
            perf::attributes(PERF_TYPE_SOFTWARE, [PERF_COUNT_SW_DUMMY.into(), 0, 0, 0]);
        attributes.sample_type = SAMPLE_TYPE;
        attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED.into();
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.wakeup_watermark = if with_data {
            reader.ring_bytes as u32 / 8
        } else {
            1
        };
        attributes.set_disabled(0);
        attributes.set_use_clockid(1);
        attributes.set_watermark(1);
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_mmap_data(with_data.into());
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes.set_ksymbol(1);
        let event = Arc::new(perf::Event::open(attributes, Tasks::All, cpu, None)?);
        let ring = Ring::map(&event, reader.ring_bytes / rustix::param::page_size())?;
        reader.read();
        let moves = reader.moves.and_then(|it| it.open(cpu, &event).ok());
        reader.moves.take_if(|_| moves.is_none());
        let _moves = moves.unwrap_or_default();
        reader.channels.insert(
            cpu,
            Channel {
                event,
                ring,
                _moves,
            },
        );
        Ok(())
    }

    /// Returns whether there was any.
    fn open_missing(&self, online: &CpuSet) -> Result<bool> {
        let mut opened = false;
        for cpu in online.iter() {
            let is_alive = |channel: &Channel| !channel.event.has_lost_its_cpu();
            if self
                .shared
                .reader()
                .channels
                .get(&cpu)
                .is_some_and(is_alive)
            {
                continue;
            }
            match self.open(cpu) {
                // It has just gone offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                result => result.with_context(|| {
                    format!(
                        "cannot follow the mappings of processes on CPU {cpu}, which takes \
                         CAP_PERFMON, and CAP_IPC_LOCK if `ulimit -l` is low"
                    )
                })?,
            }
            opened = true;
        }
        Ok(opened)
    }

    /// Follows the CPUs that have come online. What they did after `since` counts as lost.
    pub fn follow_cpus(&self, online: &CpuSet, since: u64) -> Result<()> {
        if self.open_missing(online)? {
            self.shared.reader().lose(since);
            self.shared.wake();
        }
        Ok(())
    }

    /// Has /proc say what a process has mapped.
    pub fn inspect(&self, pid: u32) {
        self.shared.inspect(pid);
    }

    pub fn misses_moves(&self) -> bool {
        self.shared.with_data && self.shared.reader().moves.is_none()
    }

    pub fn take_kernel_changes(&self) -> KernelChanges {
        mem::take(&mut self.shared.reader().watcher.kernel_changes)
    }

    /// Adds the new events to `events`. None from before the returned time is still to come.
    pub fn take(&self, events: &mut Vec<Event>) -> u64 {
        let mut reader = self.shared.reader();
        reader.read();
        events.extend(mem::take(&mut reader.watcher.events));
        reader.watcher.weight = 0;
        reader.last_read
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.shared.wake();
        self.thread.take().map(JoinHandle::join);
        // Closing a tracepoint waits for grace periods, which the result need not do.
        let channels = mem::take(&mut self.shared.reader().channels);
        thread::Builder::new().spawn(|| drop(channels)).ok();
    }
}
