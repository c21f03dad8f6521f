//! Follows one CPU's context switches, which give SPE's samples their threads and cgroups.
//!
//! A small eBPF program writes a sample in the thread that leaves, which names the cgroup of the
//! slice that ends. That holds for a thread too short-lived for /proc, and unlike
//! `PERF_SAMPLE_CGROUP` it does not depend on where the `perf_event` controller is.

use std::collections::VecDeque;
use std::io;

use perf_event_open_sys::bindings::{PERF_COUNT_SW_BPF_OUTPUT, PERF_TYPE_SOFTWARE};

use crate::recording::record::{Bytes, Record, kind, sampled};
use crate::recording::sideband::Sideband;
use crate::sys::perf::{self, Event, Ring, Tasks};

const SAMPLE_TYPE: u64 = sampled::TID | sampled::TIME | sampled::RAW;

/// A thread's turn on the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub end_ns: u64,
    /// All ones for a thread that has been reaped.
    pub tid: u32,
    pub cgroup: u64,
}

pub struct Switches {
    pub event: Event,
    ring: Ring,
    slices: VecDeque<Slice>,
}

impl Switches {
    /// Opens it enabled. `bytes` is a power of two.
    pub fn open(cpu: u32, bytes: usize) -> io::Result<Self> {
        let pages = (bytes / rustix::param::page_size()).max(2);
        let config = [PERF_COUNT_SW_BPF_OUTPUT.into(), 0, 0, 0];
        let mut attributes = perf::attributes(PERF_TYPE_SOFTWARE, config);
        attributes.sample_type = SAMPLE_TYPE;
        attributes.sample_period = 1;
        attributes.set_sample_id_all(1);
        attributes.set_context_switch(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes.set_watermark(1);
        attributes.wakeup_events = (pages * rustix::param::page_size() / 4) as u32;
        let event = Event::open(attributes, Tasks::All, cpu, None)?;
        let ring = Ring::map(&event, pages)?;
        event.enable()?;
        Ok(Self {
            event,
            ring,
            slices: VecDeque::new(),
        })
    }

    pub fn take_records(&mut self, mut each: impl FnMut(Sideband)) {
        self.ring.drain(|_, bytes| match Record::first_of(bytes) {
            Some(record) if record.kind == kind::SAMPLE => self.slices.extend(slice(record.body)),
            Some(record) => Sideband::parse(record, SAMPLE_TYPE)
                .into_iter()
                .for_each(&mut each),
            None => {}
        });
    }

    /// The finished slice that holds `time`. Asking forgets the slices before it.
    pub fn slice_at(&mut self, time: u64) -> Option<Slice> {
        while self
            .slices
            .pop_front_if(|slice| slice.end_ns < time)
            .is_some()
        {}
        self.slices.front().copied()
    }
}

impl Drop for Switches {
    /// The program's map keeps the event alive.
    fn drop(&mut self) {
        let _ = self.event.disable();
    }
}

fn slice(body: &[u8]) -> Option<Slice> {
    let mut bytes = Bytes(body);
    let (_pid, tid, end_ns) = (bytes.u32()?, bytes.u32()?, bytes.u64()?);
    let (_size, cgroup) = (bytes.u32()?, bytes.u64()?);
    Some(Slice {
        end_ns,
        tid,
        cgroup,
    })
}
