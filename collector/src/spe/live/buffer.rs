//! An SPE event on one CPU, with its AUX buffer and the ring that describes it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memlens_common::config::SourceConfig;
use perf_event_open_sys::bindings::PERF_FORMAT_TOTAL_TIME_RUNNING;

use crate::hardware::PlannedEvent;
use crate::recording::record::{Record, sampled};
use crate::recording::sideband::Sideband;
use crate::spe::clock::Clock;
use crate::sys::perf::{self, Event, Ring, Tasks};
use crate::sys::shared::SharedWords;

/// Indexes of words in the control page.
mod control {
    use std::mem::offset_of;

    use perf_event_open_sys::bindings::perf_event_mmap_page as Page;

    pub const LOCK: usize = offset_of!(Page, lock) / 8;
    pub const CAPABILITIES: usize = offset_of!(Page, __bindgen_anon_1) / 8;
    pub const SHIFT_AND_MULTIPLIER: usize = offset_of!(Page, time_shift) / 8;
    pub const TIME_ZERO: usize = offset_of!(Page, time_zero) / 8;
    pub const TIME_CYCLES: usize = offset_of!(Page, time_cycles) / 8;
    pub const TIME_MASK: usize = offset_of!(Page, time_mask) / 8;
    pub const AUX_HEAD: usize = offset_of!(Page, aux_head) / 8;
    pub const AUX_TAIL: usize = offset_of!(Page, aux_tail) / 8;
    pub const AUX_OFFSET: usize = offset_of!(Page, aux_offset) / 8;
    pub const AUX_SIZE: usize = offset_of!(Page, aux_size) / 8;
}
const HAS_TIME_ZERO: u64 = 1 << 4;
const HAS_SHORT_TIME: u64 = 1 << 5;

const RING_PAGES: usize = 1;
/// The driver takes no fewer.
const LEAST_AUX_PAGES: usize = 2;
const SAMPLE_TYPE: u64 = sampled::TID | sampled::TIME;

pub struct Buffer {
    pub event: Event,
    ring: Ring,
    packets: SharedWords,
    /// How far it has been read.
    tail: u64,
}

impl Buffer {
    /// Opens it disabled. `bytes` is a power of two.
    pub fn open(planned: &PlannedEvent, period: u64, cpu: u32, bytes: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let bytes = bytes.max(LEAST_AUX_PAGES * page);
        let mut attributes = perf::attributes(planned.pmu.kind, planned.config);
        attributes.sample_period = period;
        attributes.sample_type = SAMPLE_TYPE;
        attributes.set_sample_id_all(1);
        // Each flush enables the event. One that has lost its CPU then counts time as enabled
        // again, but never as running.
        attributes.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING.into();
        attributes.set_exclude_user((planned.excluded_modes & SourceConfig::USER != 0).into());
        attributes.set_exclude_kernel((planned.excluded_modes & SourceConfig::KERNEL != 0).into());
        attributes.aux_watermark = (bytes / 4) as u32;
        // Every record wakes us, since one that says TRUNCATED means that sampling has stopped.
        attributes.set_watermark(1);
        attributes.wakeup_events = 1;

        let event = Event::open(attributes, Tasks::All, cpu, None)?;
        let ring = Ring::map(&event, RING_PAGES)?;
        let offset = ((1 + RING_PAGES) * page) as u64;
        ring.control()[control::AUX_OFFSET].store(offset, Relaxed);
        ring.control()[control::AUX_SIZE].store(bytes as u64, Relaxed);
        // The mapping is writable, so the hardware never overwrites what is unread.
        let packets = SharedWords::map(event.as_fd(), offset, bytes)?;
        Ok(Self {
            event,
            ring,
            packets,
            tail: 0,
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }

    /// Appends the packets that the kernel has handed over, and frees their room.
    pub fn take_packets(&mut self, packets: &mut Vec<u8>) {
        let (control, words) = (self.ring.control(), &self.packets[..]);
        let head = control[control::AUX_HEAD].load(Acquire);
        let mut at = self.tail;
        while at < head {
            let word = words[(at / 8) as usize & (words.len() - 1)]
                .load(Relaxed)
                .to_ne_bytes();
            let end = head.min((at / 8 + 1) * 8);
            packets.extend_from_slice(&word[at as usize % 8..][..(end - at) as usize]);
            at = end;
        }
        control[control::AUX_TAIL].store(head, Release);
        self.tail = head;
    }

    pub fn take_records(&mut self, mut each: impl FnMut(Sideband)) {
        self.ring.drain(|_, bytes| {
            let record = Record::first_of(bytes);
            record
                .and_then(|it| Sideband::parse(it, SAMPLE_TYPE))
                .map(&mut each);
        });
    }

    pub fn clock(&self) -> Option<Clock> {
        let word = |index: usize| self.ring.control()[index].load(Acquire);
        // The kernel counts in the lock word before and after it changes the page.
        (0..100).find_map(|_| {
            let (lock, capabilities) = (word(control::LOCK), word(control::CAPABILITIES));
            let (scale, short) = (
                word(control::SHIFT_AND_MULTIPLIER),
                capabilities & HAS_SHORT_TIME != 0,
            );
            let clock = Clock {
                shift: (scale >> 16) as u16,
                multiplier: (scale >> 32) as u32,
                zero_ns: word(control::TIME_ZERO),
                base_ticks: if short { word(control::TIME_CYCLES) } else { 0 },
                mask: if short {
                    word(control::TIME_MASK)
                } else {
                    u64::MAX
                },
            };
            let steady = lock & 1 == 0 && word(control::LOCK) == lock;
            steady.then_some((capabilities & HAS_TIME_ZERO != 0).then_some(clock))
        })?
    }
}
