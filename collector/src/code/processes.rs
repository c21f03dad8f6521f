//! The address spaces of all processes, through fork, exec, exit and the reuse of pids.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::event::{Event, Remap, What};
use super::jit::Home;
use super::space::{Backing, During, Space};

/// The limit on mappings, past and present, of all processes together: about 30 MB.
pub const MAX_LAYERS: usize = 300_000;

/// What a program's bookkeeping takes, counted in mappings.
const IMAGE_LAYERS: usize = 8;

/// The kernel starts the heap at most this far above the program (`arch_randomize_brk`).
const HEAP_DISTANCE: u64 = (1 << 30) + (64 << 10);

/// Finds the heap's first mapping, which the kernel reports as plain anonymous memory because it
/// moves the break only afterwards.
#[derive(Clone, Debug, Default)]
enum HeapSearch {
    #[default]
    Over,
    AwaitingProgram,
    /// The program's segments come first, one after the other.
    InProgram {
        end: u64,
    },
    Above {
        end: u64,
    },
}

/// One program that a process ran.
#[derive(Clone, Debug, Default)]
pub struct Image {
    since: u64,
    /// When the program started or was forked, or 0 if before anything was recorded.
    pub born: u64,
    /// A child shares its parent's until either changes.
    pub space: Arc<Space>,
    pub home: Option<Arc<Home>>,
    pub home_sought: bool,
    /// When its mappings were last looked for in /proc.
    pub inspected: u64,
    heap: HeapSearch,
    /// The calls of `mremap` that are under way: when each began, and what it moves.
    remaps: Vec<(Remap, u64, Backing)>,
}

impl Image {
    fn starting(time: u64) -> Self {
        Self {
            since: time,
            born: time,
            ..Self::default()
        }
    }

    fn map(&mut self, mut range: Range<u64>, time: u64, mut backing: &Backing) -> usize {
        let is_file = matches!(backing, Backing::File { .. });
        let anonymous = *backing == Backing::Anonymous;
        self.heap = match self.heap {
            HeapSearch::AwaitingProgram if is_file => HeapSearch::InProgram { end: range.end },
            HeapSearch::InProgram { end } => {
                let near = range.start.abs_diff(end) < HEAP_DISTANCE;
                match near && (is_file || anonymous) {
                    true => HeapSearch::InProgram {
                        end: end.max(range.end),
                    },
                    false => HeapSearch::Above { end },
                }
            }
            HeapSearch::Above { end }
                if anonymous
                    && range.end > end
                    && range.start.saturating_sub(end) < HEAP_DISTANCE
                    && self.space.is_vacant(end..range.end) =>
            {
                range.start = range.start.max(end);
                backing = &Backing::Heap;
                HeapSearch::Over
            }
            _ if *backing == Backing::Heap => HeapSearch::Over,
            ref search => search.clone(),
        };
        self.cover(range, time, backing)
    }

    /// Returns at least the weight that this added.
    fn cover(&mut self, range: Range<u64>, time: u64, backing: &Backing) -> usize {
        let is_shared = Arc::strong_count(&self.space) > 1;
        let copied = if is_shared { self.space.layers() } else { 0 };
        copied + Arc::make_mut(&mut self.space).map(range, time, backing)
    }

    fn unmap(&mut self, range: &Range<u64>, time: u64) -> usize {
        let files = self.space.files_in(range).into_iter();
        files
            .map(|it| self.cover(it, time, &Backing::Unknown))
            .sum()
    }

    /// The source is looked up now, since another thread may reuse it before the call returns.
    fn begin_remap(&mut self, remap: Remap, time: u64) {
        let at = |address| self.space.backing(address, During::at(time));
        let end = remap
            .from
            .end
            .min(remap.from.start.saturating_add(remap.length));
        let source =
            at(remap.from.start).filter(|it| end == remap.from.start || at(end - 1) == Some(it));
        let source = source.cloned().unwrap_or(Backing::Unknown);
        self.remaps.retain(|(earlier, ..)| earlier.tid != remap.tid);
        self.remaps.push((remap, time, source));
    }

    fn end_remap(&mut self, tid: u32, to: Option<u64>, time: u64) -> Option<usize> {
        let at = self
            .remaps
            .iter()
            .position(|(remap, ..)| remap.tid == tid)?;
        let ((remap, began, source), to) = (self.remaps.swap_remove(at), to?);
        let left = match remap.keeps_source {
            true => 0,
            false => self.unmap(&remap.from, began),
        };
        let backing = source.moved_by(to.wrapping_sub(remap.from.start));
        Some(left + self.cover(to..to.saturating_add(remap.length), time, &backing))
    }
}

#[derive(Debug, Default)]
struct Process {
    /// Oldest first, and never empty.
    images: Vec<Image>,
    /// When its main thread ended. Others may run on.
    exited: Option<u64>,
    touched: u64,
}

impl Process {
    fn current(&mut self) -> &mut Image {
        if self.images.is_empty() {
            self.images.push(Image::default());
        }
        self.images.last_mut().expect("one was just added")
    }

    fn index_at(&self, time: u64) -> Option<usize> {
        let started = self.images.partition_point(|image| image.since <= time);
        started.checked_sub(1)
    }

    fn forget_before(&mut self, time: u64, again: bool) {
        self.images.drain(..self.index_at(time).unwrap_or(0));
        for image in &mut self.images {
            if let Some(space) = Arc::get_mut(&mut image.space).filter(|it| it.has_history()) {
                space.forget_before(time, again);
            }
        }
    }

    fn layers(&self) -> usize {
        let share = |it: &Image| it.space.layers() / Arc::strong_count(&it.space) + IMAGE_LAYERS;
        self.images.iter().map(share).sum()
    }
}

#[derive(Debug, Default)]
pub struct Processes {
    by_pid: HashMap<u32, Process>,
    /// Roughly how many layers were added since they were last counted.
    growth: usize,
}

impl Processes {
    /// Events must come in the order of their times.
    pub fn apply(&mut self, Event { time, pid, what }: Event) {
        let inherited = match what {
            What::Fork { parent } => self.image(parent, time).cloned(),
            What::Lost { .. } => return self.lose_track(time),
            _ => None,
        };
        let process = self.by_pid.entry(pid).or_default();
        process.touched = time;
        self.growth += IMAGE_LAYERS;
        match what {
            What::Map { range, backing } => {
                self.growth += process.current().map(range, time, &backing);
            }
            What::Unmap(range) => self.growth += process.current().unmap(&range, time),
            What::Remapping(remap) => process.current().begin_remap(remap, time),
            What::Remapped { tid, to } => {
                self.growth += process.current().end_remap(tid, to, time).unwrap_or(0);
            }
            What::Found { began, mappings } => {
                // After an exec in mid-read, they may be the old program's.
                let image = process.current();
                if image.since <= began {
                    image.inspected = began;
                    let space = Arc::make_mut(&mut image.space);
                    for (range, backing) in mappings {
                        self.growth += space.found(range, began, &backing);
                    }
                }
            }
            What::Jit(home) => process.current().home = Some(home),
            What::Exec | What::Fork { .. } => {
                let mut image = Image::starting(time);
                match inherited {
                    Some(parent) => (image.space, image.heap) = (parent.space, parent.heap),
                    None if matches!(what, What::Exec) => image.heap = HeapSearch::AwaitingProgram,
                    None => {}
                }
                process.images.reserve_exact(1);
                process.images.push(image);
                process.exited = None;
            }
            What::Exit => {
                process.current();
                process.exited = Some(time);
            }
            What::Lost { .. } => {}
        }
        if self.growth > MAX_LAYERS / 4 {
            self.growth = 0;
            self.enforce_limit(time);
        }
    }

    /// Records were lost, so any process may have changed unseen.
    fn lose_track(&mut self, time: u64) {
        for process in self.by_pid.values_mut() {
            let Image {
                since, born, home, ..
            } = process.current().clone();
            let image = Image::starting(time.max(since));
            process.images.push(Image {
                born,
                home,
                ..image
            });
            process.exited.get_or_insert(time);
        }
        self.growth += self.by_pid.len() * IMAGE_LAYERS;
    }

    pub fn image(&self, pid: u32, time: u64) -> Option<&Image> {
        let process = self.by_pid.get(&pid)?;
        process.images.get(process.index_at(time)?)
    }

    /// The program that the process runs now, if it already did at `time`.
    pub fn running_since(&mut self, pid: u32, time: u64) -> Option<&mut Image> {
        self.growth += IMAGE_LAYERS * usize::from(!self.by_pid.contains_key(&pid));
        let process = self.by_pid.entry(pid).or_insert_with(|| Process {
            // Nothing is known of it, so it may be gone already.
            exited: Some(time),
            ..Process::default()
        });
        Some(process.current()).filter(|image| image.since <= time)
    }

    /// What `find` gives for the process, if it gives the same at both times.
    pub fn find(
        &self,
        pid: u32,
        during: During,
        find: impl Fn(&Space) -> Option<&Backing>,
    ) -> Option<&Backing> {
        let process = self.by_pid.get(&pid)?;
        let (first, last) = (
            process.index_at(during.first)?,
            process.index_at(during.last)?,
        );
        let backing = find(&process.images[first].space)?;
        (first == last || find(&process.images[last].space)? == backing).then_some(backing)
    }

    /// No sample from before `time` is still to come.
    pub fn forget_before(&mut self, time: u64, exists: impl Fn(u32) -> bool) {
        self.by_pid.retain(|&pid, process| {
            if process.exited.is_some_and(|exited| exited < time) && !exists(pid) {
                return false;
            }
            process.forget_before(time, false);
            true
        });
    }

    /// Gives up first the processes that ended longest ago, then history, then the idlest.
    fn enforce_limit(&mut self, now: u64) {
        let mut total = self.layers();
        if total <= MAX_LAYERS {
            return;
        }
        let rank = |(&pid, it): (&u32, &Process)| (it.exited.is_none(), it.touched, pid);
        let mut ranked: Vec<_> = self.by_pid.iter().map(rank).collect();
        ranked.sort_unstable();
        let mut has_history = true;
        for (running, _, pid) in ranked {
            if running && has_history {
                has_history = false;
                let forget = |process: &mut Process| process.forget_before(now, true);
                self.by_pid.values_mut().for_each(forget);
                total = self.layers();
            }
            if total <= MAX_LAYERS / 4 * 3 {
                break;
            }
            let removed = self.by_pid.remove(&pid);
            total = total.saturating_sub(removed.map_or(0, |process| process.layers()));
        }
    }

    pub fn layers(&self) -> usize {
        self.by_pid.values().map(Process::layers).sum()
    }
}
