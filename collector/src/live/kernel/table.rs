//! Drains the kernel table: flips the banks, waits for the programs, and empties the idle bank.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::{Context, Result};
use aya::maps::{Array, ArrayOfMaps, MapData};
use memlens_common::table::{
    Counts, Header, Layout, MESSAGES_LOST_PAGE, PAGE_WORDS, PARTS, PartSums, STACK_FRAMES, Sums,
    header_page,
};
use memlens_common::{Field, Sample};
use rustix::thread::{MembarrierCommand, membarrier};

use super::Kernel;
use crate::hardware::Host;
use crate::summary::{Bucket, Latency, Observed, Stats};
use crate::sys::shared::SharedWords;

/// Frames from here up mark where the kernel's and the user's begin.
const CONTEXT_MARKERS: u64 = -4095_i64 as u64;
const ACTIVE_WORD: usize = offset_of!(Header, active) / 8;
const NODE_WORD: usize = offset_of!(Header, node) / 8;
const COUNTS_WORD: usize = offset_of!(Header, counts) / 8;

pub struct Table {
    words: SharedWords,
    layout: Layout,
    /// The bank that programs write to.
    active: u64,
    barrier: ArrayOfMaps<MapData, Array<MapData, u32>>,
    barrier_entry: Array<MapData, u32>,
}

pub struct DrainedCell<'a> {
    pub event: usize,
    /// `None` for samples that found no room.
    pub key: Option<Observed<'a>>,
    pub stats: &'a mut Stats,
}

impl Table {
    pub fn new(kernel: &mut Kernel, layout: Layout) -> Result<Self> {
        let table = Self {
            words: kernel.share("TABLE")?,
            layout,
            active: 0,
            barrier: kernel.take_map("BARRIER")?,
            barrier_entry: Array::create(1, 0)?,
        };
        table.publish_active();
        Ok(table)
    }

    fn publish_active(&self) {
        for cpu in 0..self.layout.cpus {
            let word = self.layout.bank_start(cpu, self.active) * 2 + self.active;
            self.page(header_page(cpu))[ACTIVE_WORD].store(word, Relaxed);
        }
    }

    fn page(&self, index: u64) -> &[AtomicU64] {
        &self.words[index as usize * PAGE_WORDS..][..PAGE_WORDS]
    }

    /// Looks up the NUMA node of each of these CPUs.
    pub fn set_nodes(&self, host: &Host, cpus: impl IntoIterator<Item = u32>) {
        for cpu in cpus {
            let node = host.topology.node_of(cpu);
            self.page(header_page(cpu.into()))[NODE_WORD].store(node.into(), Relaxed);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.layout.bytes()
    }

    /// Whether the kernel has dropped a message since the last call.
    pub fn take_messages_lost(&self) -> bool {
        self.page(MESSAGES_LOST_PAGE.into())[0].swap(0, SeqCst) != 0
    }

    /// Makes the other bank active. On return no program is still writing to the idle one, and
    /// all that they wrote is visible: they run as RCU readers, and both calls below wait for a
    /// grace period, which is a full barrier on every CPU. With one CPU online `membarrier` does
    /// not wait, and need not: a program is never preempted, so none is running while we are.
    pub fn flip(&mut self) -> Result<()> {
        // The zeros of the last drain must be visible before a program is sent back to them.
        // Its addresses depend on the word that it reads here, which orders its side.
        std::sync::atomic::fence(SeqCst);
        self.active ^= 1;
        self.publish_active();
        // A map update makes this CPU drop samples while it lasts, so it serves only where
        // membarrier is refused: with nohz_full CPUs, or under seccomp.
        if membarrier(MembarrierCommand::Global).is_err() {
            (self.barrier.set(0, &self.barrier_entry, 0)).context("cannot wait for the program")?;
        }
        Ok(())
    }

    /// Hands over and clears one CPU's idle bank.
    pub fn drain(&self, cpu: u32, mut each: impl FnMut(DrainedCell<'_>)) -> Counts {
        let layout = &self.layout;
        let (idle, header) = (self.active ^ 1, self.page(header_page(cpu.into())));
        let bank = layout.bank_start(cpu.into(), idle);
        let counts: [u64; 4] =
            std::array::from_fn(|it| take(&header[COUNTS_WORD + idle as usize * 4 + it]));
        let counts: Counts = bytemuck::cast(counts);
        if counts.seen == counts.not_memory + counts.filtered {
            return counts;
        }
        let mut sample = Sample::default();
        (sample[Field::Cpu], sample[Field::Node]) = (cpu.into(), header[NODE_WORD].load(Relaxed));
        let (mut stats, mut stack, mut words) = (Stats::default(), Vec::new(), Vec::new());
        for page in 0..layout.bank_pages() {
            let cells = self
                .page(bank + page)
                .chunks_exact(layout.cell_bytes as usize / 8);
            for cell in cells.filter(|cell| cell[0].load(Relaxed) != 0) {
                words.clear();
                words.extend(cell.iter().map(take));
                read_stats(layout, &words, &mut stats);
                let key = (page >= layout.overflow_pages)
                    .then(|| read_key(layout, &words, &mut sample, &mut stack));
                each(DrainedCell {
                    event: item::<Sums>(&words, 0).tag.event(),
                    key,
                    stats: &mut stats,
                });
            }
        }
        counts
    }
}

/// The bank is idle, so this need not be an atomic exchange, which is slow.
fn take(word: &AtomicU64) -> u64 {
    let value = word.load(Relaxed);
    word.store(0, Relaxed);
    value
}

fn read_key<'a>(
    layout: &Layout,
    cell: &[u64],
    sample: &'a mut Sample,
    stack: &'a mut Vec<u64>,
) -> Observed<'a> {
    let key = &layout.key[..layout.key_words as usize];
    for (&offset, &word) in key.iter().zip(&cell[Layout::KEY_AT as usize / 8..]) {
        sample.words[offset as usize / 8] = word;
    }
    let words = |at: u64, count| (at != 0).then(|| &cell[at as usize / 8..][..count]);
    let times = words(layout.times_at, 2).unwrap_or(&[0; 2]);
    sample[Field::Time] = times[0];
    let frames = words(layout.stack_at, STACK_FRAMES).unwrap_or_default();
    stack.clear();
    stack.extend(
        frames
            .iter()
            .filter(|frame| (1..CONTEXT_MARKERS).contains(frame)),
    );
    Observed {
        sample,
        last_ns: times[1],
        stack,
    }
}

fn item<T: bytemuck::Pod>(cell: &[u64], offset: u64) -> &T {
    bytemuck::from_bytes(&bytemuck::cast_slice(cell)[offset as usize..][..size_of::<T>()])
}

fn read_stats(layout: &Layout, cell: &[u64], stats: &mut Stats) {
    let &Sums {
        tag,
        samples: count,
        events,
        squared_periods: [low, high],
    } = item(cell, 0);
    stats.clear();
    stats.add_counts(count, events, u128::from(high) << 64 | u128::from(low));
    for (part, at) in PARTS.into_iter().zip(layout.parts_at) {
        if tag.measured().contains(part) {
            let sums: &PartSums = item(cell, at);
            let latency = Latency {
                count,
                sum: sums.sum,
                events,
                weighted_sum: sums.weighted_sum.into(),
                min: !sums.inverted_min,
                max: sums.max,
            };
            stats.add_latency(part, &latency);
        }
    }
    if let Some(index) = tag.bucket() {
        stats.add_bucket(Bucket {
            index,
            count,
            events,
        });
    }
}
