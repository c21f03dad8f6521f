//! Which code and which data an address belongs to, live or in a recording.
//!
//! The kernel's records become events, and those the history of each address space. An address and
//! a time then give a [`Place`], which outlasts its process and is named only when needed.

mod binaries;
mod binary;
mod elf;
mod event;
mod file;
mod jit;
mod kallsyms;
mod kernel;
mod keys;
mod lines;
mod live;
mod machine;
mod moves;
mod naming;
mod open;
mod processes;
mod section;
mod space;
mod symbols;
#[cfg(test)]
mod tests;
mod watcher;

use std::path::Path;
use std::sync::{Arc, Once};

use anyhow::Result;
use memlens_common::Field;
use rustix::process::{Pid, test_kill_process};

use self::event::{Event, What, backing_of};
use self::file::Files;
use self::jit::Home;
use self::live::Live;
use self::naming::Naming;
use self::processes::Processes;
use self::space::{Backing, Space};
use crate::hardware::CpuSet;
use crate::recording::sideband::Sideband;
use crate::summary::Aggregator;

pub use self::keys::address_in;
pub use self::machine::Machine;
pub use self::naming::{CodeName, Place};
pub use self::space::During;
pub use self::watcher::now_ns;

/// How many of a recording's events may wait to be put in order.
const MAX_PENDING: usize = 1 << 16;

#[derive(Default)]
pub struct Code {
    machine: Machine,
    processes: Processes,
    naming: Naming,
    /// Those of a recording.
    files: Files,
    pending: Vec<Event>,
    live: Option<Live>,
    /// Whether live memory can move without an event.
    misses_moves: bool,
    losses: u64,
    /// No sample from before this time is still to come.
    forgotten: u64,
}

impl Code {
    pub fn recorded(machine: Machine) -> Self {
        Self {
            machine,
            ..Self::default()
        }
    }

    /// Follows the processes on `cpus`, as far as `aggregator` needs. If processes that already
    /// run can be sampled, `existing` has the likeliest.
    pub fn live(
        aggregator: &Aggregator,
        cpus: &CpuSet,
        existing: Option<Vec<u32>>,
    ) -> Result<Self> {
        let fields = aggregator.fields();
        let machine = Machine::running(Path::new("/sys"), fields.contains(Field::PhysAddr));
        let start = || Live::start(cpus, aggregator.names_data(), existing);
        let live = fields.contains(Field::Image).then(start).transpose()?;
        Ok(Self {
            machine,
            live,
            ..Self::default()
        })
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn machine_mut(&mut self) -> &mut Machine {
        &mut self.machine
    }

    /// Says that functions of a recording will be named.
    pub fn expect_symbols(&mut self) {
        self.naming.kernel.read_ahead(&self.machine);
    }

    /// Takes in a recording's record, before the samples that it explains are named.
    pub fn apply(&mut self, record: &Sideband) {
        self.naming.kernel.apply(&record.change);
        (self.pending).extend(Event::of(record, |mmap| backing_of(mmap, &mut self.files)));
        if self.pending.len() >= MAX_PENDING {
            self.apply_until(u64::MAX);
        }
    }

    fn apply_until(&mut self, time: u64) {
        self.pending.sort_by_key(|event| event.time);
        let due = self.pending.partition_point(|event| event.time <= time);
        for event in self.pending.drain(..due) {
            self.losses += u64::from(matches!(event.what, What::Lost { is_start: true }));
            self.processes.apply(event);
        }
    }

    /// Learns what live processes have done so far. Call it before naming their samples.
    pub fn catch_up(&mut self) {
        self.apply_live_events();
        if let Some(live) = &self.live {
            self.misses_moves = live.misses_moves();
            self.naming.refresh_kernel(live.take_kernel_changes());
        }
    }

    fn apply_live_events(&mut self) {
        if let Some(live) = &self.live {
            let complete = live.take(&mut self.pending);
            self.apply_until(complete);
            self.pending.shrink_to_fit();
        }
    }

    /// Every live sample from before `time` has been named.
    pub fn forget_before(&mut self, time: u64) {
        // A process outlives its main thread if others still run.
        let exists = |pid: u32| {
            let pid = Pid::from_raw(pid.try_into().unwrap_or(0));
            pid.is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
        };
        self.processes.forget_before(time, exists);
        self.naming.refresh();
        self.forgotten = time;
    }

    /// Follows the CPUs that have come online.
    pub fn follow_cpus(&mut self, online: &CpuSet) -> Result<()> {
        self.live
            .as_ref()
            .map_or(Ok(()), |live| live.follow_cpus(online, self.forgotten))
    }

    /// How often records of mappings have gone missing since this was last called.
    pub fn take_losses(&mut self) -> u64 {
        std::mem::take(&mut self.losses)
    }

    /// Where a data address lay in a process's memory.
    pub fn place(&mut self, pid: u32, address: u64, during: During) -> Place {
        static EXPLAINED: Once = Once::new();
        if !self.misses_moves {
            return self.recorded_place(pid, address, during);
        }
        // Only /proc can tell that a file is still in its place. A program's rarely leaves it.
        self.inspect(pid, during);
        let place = self.known_place(pid, address, during);
        let image = self.processes.image(pid, during.last);
        if matches!(&place, Place::User { backing: Backing::File { file, .. }, .. } if !file.has_code())
            && !image.is_some_and(|it| it.space.was_listed(address, during))
        {
            EXPLAINED.call_once(|| {
                crate::notice(
                    "files that were mapped only briefly show as unknown, since memlens cannot \
                     trace mremap; that takes CAP_SYS_ADMIN, or a readable /sys/kernel/tracing",
                );
            });
            return Place::Unknown;
        }
        place
    }

    /// Goes by the kernel's records, and asks /proc only where they say nothing.
    fn recorded_place(&mut self, pid: u32, address: u64, during: During) -> Place {
        let place = self.known_place(pid, address, during);
        if matches!(place, Place::Unknown) && self.inspect(pid, during) {
            return self.known_place(pid, address, during);
        }
        place
    }

    fn known_place(&mut self, pid: u32, address: u64, during: During) -> Place {
        if self.naming.kernel.holds(address) {
            return Place::Kernel(address);
        }
        self.search(pid, address, during, |space| space.backing(address, during))
    }

    /// The same, but memory that may hold a file's zero-filled globals counts as that file's.
    pub fn global_place(&mut self, pid: u32, address: u64, during: During) -> Place {
        match self.place(pid, address, during) {
            Place::User {
                backing: Backing::Anonymous | Backing::Heap,
                ..
            } => self.search(pid, address, during, |space| {
                space.file_at_or_below(address, during)
            }),
            place => place,
        }
    }

    fn search(
        &mut self,
        pid: u32,
        address: u64,
        during: During,
        find: impl Fn(&Space) -> Option<&Backing>,
    ) -> Place {
        match self.processes().find(pid, during, find).cloned() {
            Some(backing) => Place::User {
                pid,
                address,
                backing,
            },
            None => Place::Unknown,
        }
    }

    /// Asks /proc about a process, unless it has been asked since the samples. Returns whether there
    /// may be news.
    fn inspect(&mut self, pid: u32, during: During) -> bool {
        let Some(live) = self.live.as_ref().filter(|_| pid != 0) else {
            return false;
        };
        let image = self.processes.running_since(pid, during.last);
        let Some(image) = image.filter(|image| image.inspected <= during.last) else {
            return false;
        };
        image.inspected = now_ns();
        live.inspect(pid);
        self.apply_live_events();
        true
    }

    /// The place of an instruction, with generated code named while its process is known.
    pub fn code_place(&mut self, pid: u32, address: u64, during: During) -> Place {
        let place = self.recorded_place(pid, address, during);
        self.with_generated(place, during)
    }

    fn with_generated(&mut self, place: Place, during: During) -> Place {
        match place {
            Place::User {
                pid,
                address,
                ref backing,
            } if backing.may_be_generated() => {
                let name = self
                    .home(pid, during)
                    .and_then(|home| self.naming.generated(&home, address));
                name.map_or(place, Place::Generated)
            }
            place => place,
        }
    }

    fn home(&mut self, pid: u32, during: During) -> Option<Arc<Home>> {
        if let Some(home) = &self.processes.image(pid, during.first)?.home {
            return Some(home.clone());
        }
        let home = match self.machine {
            Machine { live: true, .. } => Home::of_running,
            Machine { local: true, .. } => Home::of_recorded,
            _ => return None,
        };
        let image = self.processes.running_since(pid, during.first)?;
        if !std::mem::replace(&mut image.home_sought, true)
            && open::Held::count() < open::Held::limit()
        {
            image.home = home(pid).map(Arc::new);
        }
        image.home.clone()
    }

    /// Tells apart the programs that have had one pid. The kernel's memory belongs to none.
    pub fn birth(&mut self, pid: u32, address: u64, time: u64) -> Option<u64> {
        if self.naming.kernel.holds(address) {
            return None;
        }
        Some(
            self.processes()
                .image(pid, time)
                .map_or(0, |image| image.born),
        )
    }

    /// One address for the whole of a recorded mapping, so that its samples are named together.
    pub fn representative(&mut self, pid: u32, address: u64, time: u64) -> Option<u64> {
        (self.processes().image(pid, time)?.space).representative(address, time)
    }

    /// With all that a recording has told so far.
    fn processes(&mut self) -> &Processes {
        if self.live.is_none() && !self.pending.is_empty() {
            self.apply_until(u64::MAX);
        }
        &self.processes
    }

    pub fn code_name(&mut self, place: &Place) -> CodeName {
        self.naming.code(place, &self.machine)
    }

    pub fn source_line(&mut self, place: &Place) -> Option<Arc<str>> {
        self.naming.source_line(place, &self.machine)
    }

    /// Takes a [`Self::global_place`].
    pub fn data_symbol(&mut self, place: &Place) -> Option<Arc<str>> {
        self.naming.data_symbol(place, &self.machine)
    }

    pub fn mapping(&self, place: &Place) -> Option<Arc<str>> {
        self.naming.mapping(place)
    }
}
