//! What each thread was called, and which program it ran, at any time.

use std::ops::Range;

use foldhash::HashMap;
use memlens_common::{Field, FieldSet, Sample};
use smallvec::SmallVec;

use super::sideband::{Change, Sideband, Task};

/// A thread still runs for a moment after the record of its exit.
const EXIT_NS: u64 = 1_000_000_000;

/// Past this the older half of the history goes, whatever may still need it.
const MOST_PHASES: usize = 400_000;

/// Those that it takes to know a sample's thread.
pub const FIELDS: FieldSet = {
    use Field::{Comm, Image, Pid, Process, Tid};
    FieldSet::of(&[Pid, Tid, Image, Comm, Process])
};

type Name = [u64; 2];

/// A thread, from one change until the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Phase {
    since: u64,
    pid: u32,
    /// It belongs to one of the chosen processes, or descends from one.
    chosen: bool,
    name: Name,
    /// Of a main thread: changes whenever an address may come to mean something else.
    image: u64,
}

#[derive(Default)]
struct Thread {
    phases: SmallVec<[Phase; 1]>,
    exited: Option<u64>,
}

impl Thread {
    /// The first phase also stands for the time before it.
    #[inline]
    fn index_at(&self, time: u64) -> usize {
        let begun = self.phases.partition_point(|phase| phase.since <= time);
        begun.saturating_sub(1)
    }
}

/// What is known of a thread, and for which times that holds.
#[derive(Default)]
struct Description {
    task: Task,
    valid: Range<u64>,
    comm: Name,
    process: Name,
    image: u64,
    chosen: bool,
}

#[derive(Default)]
pub struct Tasks {
    /// Samples come in runs of one thread.
    last: Description,
    threads: HashMap<u32, Thread>,
    chosen_pids: Vec<u32>,
    images: u64,
    phases: usize,
    changes_since_forgetting: usize,
    /// The history before this time was given up for lack of room.
    shed_until: u64,
    /// Whether a sample may have needed what was given up.
    pub has_guessed: bool,
}

impl Tasks {
    pub fn choosing(pids: &[u32]) -> Self {
        Self {
            chosen_pids: pids.to_vec(),
            ..Self::default()
        }
    }

    /// Changes must come in order of time. They may be ahead of the samples.
    pub fn apply(&mut self, sideband: &Sideband) {
        let time = sideband.time;
        match &sideband.change {
            Change::Comm { task, name, exec } => {
                let phase = self.phase_of(*task, time);
                let name = pack(name);
                self.begin(task.tid, time, Phase { name, ..phase });
                if *exec {
                    self.change_image(task.pid, time);
                }
            }
            Change::Fork { task, parent, .. } => {
                let mut phase = self.phase_of(*parent, time);
                phase.chosen |= self.is_chosen(parent.pid, time);
                phase.pid = task.pid;
                self.begin(task.tid, time, phase);
                if task.pid == task.tid {
                    self.change_image(task.pid, time);
                }
            }
            Change::Mmap(mmap) if !mmap.kernel => self.change_image(mmap.task.pid, time),
            Change::Exit(task) => {
                if let Some(thread) = self.threads.get_mut(&task.tid) {
                    thread.exited = Some(time);
                }
            }
            _ => {}
        }
        if self.phases > MOST_PHASES {
            self.shed();
        }
    }

    #[cold]
    fn shed(&mut self) {
        let phases = self.threads.values().flat_map(|thread| &thread.phases);
        let mut times: Vec<u64> = phases.map(|phase| phase.since).collect();
        let median = *times.select_nth_unstable(self.phases / 2).1;
        self.shed_until = self.shed_until.max(median);
        self.forget(median);
        if self.phases > MOST_PHASES / 4 * 3 {
            self.has_guessed = true;
            self.retain(|_, thread| {
                thread.phases.retain(|phase| phase.since > median);
                !thread.phases.is_empty()
            });
        }
    }

    /// Keeps the process's later samples from being grouped with its earlier ones.
    fn change_image(&mut self, pid: u32, time: u64) {
        self.images += 1;
        let (image, phase) = (self.images, self.phase_of(Task { pid, tid: pid }, time));
        self.begin(pid, time, Phase { image, ..phase });
    }

    /// Fills in the pid of a sample that has only a thread id.
    #[inline]
    pub fn find_process(&self, sample: &mut Sample) {
        sample[Field::Pid] = match self.at(sample[Field::Tid] as u32, sample[Field::Time]) {
            Some(phase) => phase.pid.into(),
            None if sample[Field::Tid] == 0 => 0,
            None => Sample::UNKNOWN,
        };
    }

    /// Fills in names and image from the sample's pid, tid and time. Returns whether its process
    /// is among the chosen.
    #[inline]
    pub fn describe(&mut self, sample: &mut Sample) -> bool {
        let (pid, tid) = (sample[Field::Pid] as u32, sample[Field::Tid] as u32);
        let (task, time) = (Task { pid, tid }, sample[Field::Time]);
        if self.last.task != task || !self.last.valid.contains(&time) {
            self.last = self.look_up(task, time);
            self.has_guessed |= time < self.shed_until;
        }
        [sample[Field::Comm], sample[Field::CommTail]] = self.last.comm;
        [sample[Field::Process], sample[Field::ProcessTail]] = self.last.process;
        sample[Field::Image] = self.last.image;
        self.last.chosen
    }

    fn look_up(&self, task: Task, time: u64) -> Description {
        let mut valid = 0..u64::MAX;
        let [main, thread] = [task.pid, task.tid].map(|tid| {
            let thread = self.threads.get(&tid)?;
            let index = thread.index_at(time);
            let next = thread.phases.get(index + 1);
            valid.start = valid.start.max(thread.phases[index].since.min(time));
            valid.end = valid.end.min(next.map_or(u64::MAX, |next| next.since));
            Some(&thread.phases[index])
        });
        // No record names the idle task. A thread's name is its parent's until it is changed.
        let unnamed = if task.pid == 0 {
            pack(b"swapper")
        } else {
            [0; 2]
        };
        let name = |phase: Option<&Phase>| phase.map_or(unnamed, |phase| phase.name);
        Description {
            task,
            valid,
            comm: name(thread.or(main)),
            process: name(main),
            image: main.map_or(0, |phase| phase.image),
            chosen: self.chosen_pids.is_empty() || self.is_chosen(task.pid, time),
        }
    }

    /// Drops what no sample from `time` on can need, once enough has gathered to be worth it.
    pub fn forget_before(&mut self, time: u64) {
        if self.changes_since_forgetting >= self.threads.len() / 2 + 1000 {
            self.forget(time);
        }
    }

    fn forget(&mut self, time: u64) {
        self.changes_since_forgetting = 0;
        let gone = |it: &Thread| {
            it.exited
                .is_some_and(|at| at.saturating_add(EXIT_NS) < time)
        };
        // A main thread that has exited still names its process while another thread lives.
        let living = self.threads.values().filter(|thread| !gone(thread));
        let living: foldhash::HashSet<u32> =
            living.flat_map(|it| Some(it.phases.last()?.pid)).collect();
        self.retain(|tid, thread| {
            if let past @ 1.. = thread.index_at(time) {
                thread.phases.drain(..past);
                thread.phases.shrink_to_fit();
            }
            !gone(thread) || living.contains(tid)
        });
    }

    fn retain(&mut self, keep: impl FnMut(&u32, &mut Thread) -> bool) {
        self.threads.retain(keep);
        self.phases = self.threads.values().map(|it| it.phases.len()).sum();
    }

    fn is_chosen(&self, pid: u32, time: u64) -> bool {
        self.chosen_pids.contains(&pid) || self.at(pid, time).is_some_and(|phase| phase.chosen)
    }

    #[inline]
    fn at(&self, tid: u32, time: u64) -> Option<&Phase> {
        let thread = self.threads.get(&tid)?;
        thread.phases.get(thread.index_at(time))
    }

    fn phase_of(&self, task: Task, time: u64) -> Phase {
        Phase {
            pid: task.pid,
            ..self.at(task.tid, time).copied().unwrap_or_default()
        }
    }

    fn begin(&mut self, tid: u32, since: u64, phase: Phase) {
        self.changes_since_forgetting += 1;
        self.last = Description::default();
        let thread = self.threads.entry(tid).or_default();
        thread.exited = None;
        match thread.phases.last_mut() {
            Some(last) if last.since >= since => {
                let since = last.since;
                *last = Phase { since, ..phase };
            }
            _ => {
                thread.phases.push(Phase { since, ..phase });
                self.phases += 1;
            }
        }
    }
}

fn pack(name: &[u8]) -> Name {
    let mut sample = Sample::default();
    sample.set_name(Field::Comm, name);
    [sample[Field::Comm], sample[Field::CommTail]]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_past_the_limit_loses_its_older_half_and_says_when_that_matters() {
        let (mut tasks, task) = (Tasks::default(), Task { pid: 7, tid: 7 });
        let latest = MOST_PHASES as u64 + 1;
        for time in 1..=latest {
            let name = time.to_string().into_bytes();
            tasks.apply(&Sideband {
                time,
                cpu: None,
                current: None,
                change: Change::Comm {
                    task,
                    name,
                    exec: false,
                },
            });
        }
        assert_eq!(tasks.threads[&7].phases.len(), MOST_PHASES / 2 + 1);
        for (time, is_guess) in [(latest - 9, false), (9, true)] {
            let mut sample = Sample::default();
            (sample[Field::Pid], sample[Field::Tid], sample[Field::Time]) = (7, 7, time);
            tasks.describe(&mut sample);
            assert_eq!(
                sample.name(Field::Comm) != time.to_string().as_bytes(),
                is_guess
            );
            assert_eq!(tasks.has_guessed, is_guess);
        }
    }
}
