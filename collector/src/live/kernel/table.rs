//! Drains the kernel table: flips the banks, waits for the programs, and empties the idle bank.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::{Context, Result};
use aya::maps::{Array, ArrayOfMaps, MapData};
use memlens_common::table::{
    Counts, Header, Layout, PAGE_WORDS, PARTS, STACK_FRAMES, Tag, control, unpack_range,
};
use memlens_common::{Field, Sample};
use rustix::thread::{MembarrierCommand, membarrier};

use super::Kernel;
use crate::summary::{Bucket, Latency, Observed, Stats};
use crate::sys::shared::SharedWords;

/// Frames from here up mark where the kernel's and the user's begin.
const CONTEXT_MARKERS: u64 = -4095_i64 as u64;
const NODE_WORD: usize = std::mem::offset_of!(Header, node) / 8;

pub struct Table {
    words: SharedWords,
    layout: Layout,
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
        Ok(Self {
            words: kernel.share("TABLE")?,
            layout,
            barrier: kernel.take_map("BARRIER")?,
            barrier_entry: Array::create(1, 0)?,
        })
    }

    fn page(&self, index: u64) -> &[AtomicU64] {
        &self.words[index as usize * PAGE_WORDS..][..PAGE_WORDS]
    }

    pub fn set_node(&self, cpu: u32, node: u32) {
        for bank in 0..2 {
            self.page(self.layout.bank_start(cpu.into(), bank))[NODE_WORD]
                .store(node.into(), Relaxed);
        }
    }

    /// Whether the kernel has dropped a message since the last call.
    pub fn take_messages_lost(&self) -> bool {
        self.words[control::MESSAGES_LOST].swap(0, SeqCst) != 0
    }

    /// Makes the other bank active. On return no program is still writing to the idle one, and
    /// all that they wrote is visible: they run as RCU readers, and both calls below wait for a
    /// grace period, which is a full barrier on every CPU.
    pub fn flip(&mut self) -> Result<()> {
        self.words[control::BANK].fetch_xor(1, SeqCst);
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
        let idle = self.words[control::BANK].load(Relaxed) ^ 1;
        let bank = layout.bank_start(cpu.into(), idle);
        let header = self.page(bank);
        let counts: Counts = bytemuck::cast(std::array::from_fn::<_, 4, _>(|it| take(&header[it])));
        if counts.seen == counts.not_memory + counts.filtered {
            return counts;
        }
        let mut sample = Sample::default();
        (sample[Field::Cpu], sample[Field::Node]) = (cpu.into(), header[NODE_WORD].load(Relaxed));
        let (mut stats, mut stack, mut words) = (Stats::default(), Vec::new(), Vec::new());
        for page in 1..layout.bank_pages {
            let cells = self
                .page(bank + page)
                .chunks_exact(layout.cell_words as usize);
            for cell in cells.filter(|cell| cell[0].load(Relaxed) != 0) {
                words.clear();
                words.extend(cell.iter().map(take));
                read_stats(layout, &words, &mut stats);
                let key = (page >= layout.fixed_pages)
                    .then(|| read_key(layout, &words, &mut sample, &mut stack));
                each(DrainedCell {
                    event: Tag(words[0]).event(),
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
    for (&field, &word) in layout.key[..layout.key_words as usize]
        .iter()
        .zip(&cell[1..])
    {
        sample.words[field as usize] = word;
    }
    let item = |at: u64, words| (at != 0).then(|| &cell[at as usize..][..words]);
    let times = item(layout.times_at, 2).unwrap_or(&[0; 2]);
    sample[Field::Time] = times[0];
    let frames = item(layout.stack_at, STACK_FRAMES).unwrap_or_default();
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

fn read_stats(layout: &Layout, cell: &[u64], stats: &mut Stats) {
    let (tag, sums) = (Tag(cell[0]), &cell[layout.sums_at() as usize..]);
    let (count, events) = (sums[0], sums[1]);
    stats.clear();
    stats.add_counts(
        count,
        events,
        u128::from(sums[3]) << 64 | u128::from(sums[2]),
    );
    for (part, at) in PARTS.into_iter().zip(layout.parts_at) {
        if tag.measured().contains(part) {
            let sums = &cell[at as usize..];
            let (min, max) = unpack_range(sums[2]);
            let latency = Latency {
                count,
                sum: sums[0],
                events,
                weighted_sum: sums[1].into(),
                min,
                max,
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
