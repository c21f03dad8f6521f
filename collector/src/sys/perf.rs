//! perf events and their ring buffers, as owned values.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Release};

use perf_event_open_sys::{bindings, ioctls};

use super::shared::SharedWords;

pub use bindings::perf_event_attr as Attributes;

/// Attributes of an event that starts disabled.
pub fn attributes(kind: u32, config: [u64; 4]) -> Attributes {
    let mut attributes = Attributes {
        type_: kind,
        ..Attributes::default()
    };
    [
        attributes.config,
        attributes.config1,
        attributes.config2,
        attributes.config3,
    ] = config;
    attributes.set_disabled(1);
    attributes
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tasks {
    All,
    /// The calling thread and, with `inherit`, what it starts.
    ThisThread,
    /// The cgroup whose directory this is, with its descendants.
    Cgroup(RawFd),
}

#[derive(Debug)]
pub struct Event(File);

fn check(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

impl Event {
    pub fn open(
        mut attributes: Attributes,
        tasks: Tasks,
        cpu: u32,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let (pid, flags) = match tasks {
            Tasks::All => (-1, 0),
            Tasks::ThisThread => (0, 0),
            Tasks::Cgroup(directory) => (directory, bindings::PERF_FLAG_PID_CGROUP),
        };
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let flags = (flags | bindings::PERF_FLAG_FD_CLOEXEC).into();
        attributes.size = size_of::<Attributes>() as u32;
        // SAFETY: The attributes are as long as they say, and the new descriptor has no other owner.
        unsafe {
            let fd = perf_event_open_sys::perf_event_open(
                &mut attributes,
                pid,
                cpu as i32,
                leader,
                flags,
            );
            Ok(Self(File::from_raw_fd(check(fd)?)))
        }
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: The descriptor is a perf event, and the argument is not a pointer.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: As for `enable`.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Stops and restarts an active event in one step, with this period or frequency.
    pub fn restart(&self, period: u64) -> io::Result<()> {
        // SAFETY: The descriptor is a perf event, and the kernel reads one word at the pointer.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), bindings::PERIOD as _, &raw const period) })
            .map(drop)
    }

    /// Sends its records to the ring of another event on the same CPU and clock.
    pub fn write_to(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: As for `enable`.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// Runs `program` for each sample until the event is closed.
    pub fn attach(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: As for `enable`.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    /// A CPU that goes offline takes its events with it for good. Only their clocks show it, so
    /// `read_format` must have one of the total times.
    pub fn has_lost_its_cpu(&self) -> bool {
        let clock = || self.read::<4>().ok().map(|words| words[1]);
        let first = clock();
        (0..8).all(|_| clock() == first)
    }

    /// The first `N` words that `read_format` describes; 0 for any that it does not.
    pub fn read<const N: usize>(&self) -> io::Result<[u64; N]> {
        let mut words = [0; N];
        let _length = (&self.0).read(bytemuck::cast_slice_mut(&mut words))?;
        Ok(words)
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// An event's control page and the records after it.
pub struct Ring {
    memory: SharedWords,
    record: Vec<u64>,
}

/// Indexes of words in `perf_event_mmap_page`.
pub mod control {
    pub const TIME_ENABLED: usize = 3;
    pub const TIME_RUNNING: usize = 4;
    pub const DATA_HEAD: usize = 128;
    pub const DATA_TAIL: usize = 129;
}

impl Ring {
    /// `pages` is a power of two.
    pub fn map(event: &Event, pages: usize) -> io::Result<Self> {
        Ok(Self {
            memory: SharedWords::map(event.as_fd(), 0, (1 + pages) * rustix::param::page_size())?,
            record: Vec::new(),
        })
    }

    /// The control page, indexed by [`control`].
    pub fn control(&self) -> &[std::sync::atomic::AtomicU64] {
        &self.memory[..rustix::param::page_size() / 8]
    }

    /// Hands over each waiting record's type and bytes, header included, and frees its space.
    pub fn drain(&mut self, mut each: impl FnMut(u32, &[u8])) {
        let (control, data) = self.memory.split_at(rustix::param::page_size() / 8);
        let head = control[control::DATA_HEAD].load(Acquire);
        let mut tail = control[control::DATA_TAIL].load(Acquire);
        let word = |offset: u64| data[(offset / 8) as usize & (data.len() - 1)].load(Acquire);
        while tail < head {
            let [a, b, c, d, _, _, low, high] = word(tail).to_ne_bytes();
            let size = u64::from(u16::from_ne_bytes([low, high])).max(8);
            self.record.clear();
            self.record.extend((tail..tail + size).step_by(8).map(word));
            each(
                u32::from_ne_bytes([a, b, c, d]),
                bytemuck::cast_slice(&self.record),
            );
            tail += size;
        }
        control[control::DATA_TAIL].store(tail, Release);
    }
}
