//! Follows `mremap` and `munmap` through their tracepoints, since perf has no record of either.

use std::os::fd::AsRawFd;
use std::{fs, io};

use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;

use super::event::{Event, Remap, What};
use crate::recording::record::{Bytes, sampled};
use crate::sys::perf::{self, Tasks};
use crate::sys::tracefs;

const NAMES: [&str; 3] = ["sys_enter_mremap", "sys_exit_mremap", "sys_enter_munmap"];

/// Where a system call's arguments, or its result, start in a tracepoint's data.
const ARGUMENTS_AT: u64 = 16;

/// The ids of [`NAMES`].
#[derive(Clone, Copy)]
pub struct Tracepoints([u16; 3]);

impl Tracepoints {
    pub fn find() -> Option<Self> {
        Self::under("/sys/kernel/tracing").or_else(|| {
            let root = tracefs::mount_privately().ok()?;
            Self::under(&format!("/proc/self/fd/{}", root.as_raw_fd()))
        })
    }

    fn under(tracefs: &str) -> Option<Self> {
        let [remapping, remapped, unmapping] = NAMES.map(|name| {
            let id = fs::read_to_string(format!("{tracefs}/events/syscalls/{name}/id"));
            id.ok()?.trim().parse().ok()
        });
        Some(Self([remapping?, remapped?, unmapping?]))
    }

    /// Events that write to the ring of `owner`.
    pub fn open(self, cpu: u32, owner: &perf::Event) -> io::Result<Vec<perf::Event>> {
        let open = |id: u16| {
            let mut attributes = perf::attributes(PERF_TYPE_TRACEPOINT, [id.into(), 0, 0, 0]);
            attributes.sample_period = 1;
            attributes.sample_type = sampled::TID | sampled::TIME | sampled::RAW;
            attributes.clockid = libc::CLOCK_MONOTONIC;
            attributes.set_use_clockid(1);
            let event = perf::Event::open(attributes, Tasks::All, cpu, None)?;
            event.write_to(owner)?;
            event.enable()?;
            Ok(event)
        };
        self.0.into_iter().map(open).collect()
    }

    /// Takes the body of a sample.
    pub fn parse(self, mut body: Bytes) -> Option<Event> {
        let (pid, tid, time, _size) = (body.u32()?, body.u32()?, body.u64()?, body.u32()?);
        let id = Bytes(body.take(ARGUMENTS_AT)?).u16()?;
        let page = rustix::param::page_size() as u64;
        let address = body.u64()?;
        let mut length = || body.u64()?.checked_next_multiple_of(page);
        // Neither an argument that the kernel refuses nor an error's number is aligned.
        let address = Some(address).filter(|it| it.is_multiple_of(page));
        let what = match self.0.iter().position(|&it| it == id)? {
            0 => What::Remapping(Remap {
                tid,
                from: address?..address?.checked_add(length()?)?,
                length: length()?,
                keeps_source: body.u64()? & libc::MREMAP_DONTUNMAP as u64 != 0,
            }),
            1 => What::Remapped { tid, to: address },
            _ => What::Unmap(address?..address?.checked_add(length()?)?),
        };
        // Tasks outside our pid namespace all have pid 0.
        (pid != 0).then_some(Event { time, pid, what })
    }
}
