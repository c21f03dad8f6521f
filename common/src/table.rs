//! The layout of the kernel table, and the arithmetic on its cells.
//!
//! The table is one array of pages: one for flags, a [`Header`] for each CPU, and then two banks
//! for each CPU. A bank is pages of overflow cells, and then pages of hashed cells. A cell counts
//! one key in one latency bucket, and is only as wide as this run's keys and measures need:
//!
//! ```text
//! Sums, key..., [PartSums]..., [first time, last time], [stack...]
//! ```

use bytemuck::{Pod, Zeroable};

use crate::latency::bucket_of;
use crate::{Field, FieldSet, Part, PartSet, Sample};

pub const PAGE_WORDS: usize = 512;
pub type Page = [u64; PAGE_WORDS];

/// The parts that reach the kernel program.
pub const PARTS: [Part; 3] = [Part::Weight, Part::Instruction, Part::Retire];
/// The fields up to [`Field::Stack`] can be part of a key. A bank belongs to one CPU and node.
pub const MAX_KEY_WORDS: usize = Field::Stack as usize + 1;
pub const KERNEL_FRAMES: usize = 32;
pub const STACK_FRAMES: usize = 128;
/// With a quarter of the cells in use, one new key in four billion finds no room.
pub const PROBES: usize = 16;

/// The first word of the table is nonzero after a message was dropped.
pub const MESSAGES_LOST_PAGE: u32 = 0;

pub const fn header_page(cpu: u64) -> u64 {
    1 + cpu
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// Written by user space: twice the active bank's first page, plus the bank's number.
    pub active: u64,
    /// Written by user space.
    pub node: u64,
    pub counts: [Counts; 2],
    /// Scratch space. The verifier does not track map memory, so the paths that decode a
    /// sample merge again here, and a large filter stays cheap to verify.
    pub sample: Sample,
    pub stack: [u64; STACK_FRAMES],
}

/// Follows the header in its page: room for a copy of the kernel's `perf_sample_data`.
pub type SampleCopy = [u64; 128];

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    pub seen: u64,
    pub not_memory: u64,
    pub filtered: u64,
    pub cells_used: u64,
}

const _: () = assert!(size_of::<Header>() + size_of::<SampleCopy>() <= size_of::<Page>());

/// How every cell begins.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sums {
    pub tag: Tag,
    pub samples: u64,
    pub events: u64,
    /// The low word and the high word.
    pub squared_periods: [u64; 2],
}

impl Sums {
    #[inline(always)]
    pub fn add(&mut self, period: u64) {
        self.samples += 1;
        self.events += period;
        let (low, carried) = self.squared_periods[0].overflowing_add(period.wrapping_mul(period));
        self.squared_periods[0] = low;
        if carried || period >> 32 != 0 {
            self.squared_periods[1] += high_word_of_square(period) + u64::from(carried);
        }
    }
}

/// BPF has no wide multiplication.
#[inline(always)]
const fn high_word_of_square(value: u64) -> u64 {
    let (high, low) = (value >> 32, value & 0xffff_ffff);
    high * high + ((high * low + ((low * low) >> 33)) >> 31)
}

/// One latency part. Where the tag says that it was not measured, it holds only zeros' worth.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PartSums {
    pub sum: u64,
    pub weighted_sum: u64,
    pub max: u32,
    /// Inverted, so that a zeroed cell needs no setting up.
    pub inverted_min: u32,
}

impl PartSums {
    #[inline(always)]
    pub fn add(&mut self, cycles: u64, period: u64) {
        self.sum += cycles;
        self.weighted_sum += cycles * period;
        self.max = self.max.max(cycles as u32);
        self.inverted_min = self.inverted_min.max(!cycles as u32);
    }
}

/// The first word of a cell: never 0 in a cell that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tag(pub u64);

impl Tag {
    /// `bucket` is one more than the latency bucket, or 0 for none.
    #[inline(always)]
    const fn new(event: u64, measured: PartSet, bucket: u64) -> Self {
        Self(1 | event << 8 | (measured.0 as u64) << 16 | bucket << 32)
    }

    pub const fn event(self) -> usize {
        (self.0 >> 8 & 0xff) as usize
    }

    pub const fn measured(self) -> PartSet {
        PartSet((self.0 >> 16 & 0xff) as u32)
    }

    pub const fn bucket(self) -> Option<u32> {
        ((self.0 >> 32) as u32).checked_sub(1)
    }
}

/// Offsets are in bytes from the start of a cell. One of 0 means that cells lack the item.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub overflow_pages: u64,
    pub hashed_pages: u64,
    pub cells_per_page: u64,
    pub cell_bytes: u64,
    /// The [`Part`] that has the histogram.
    pub chosen: u64,
    pub parts_at: [u64; PARTS.len()],
    pub times_at: u64,
    pub key_words: u64,
    /// Where each word of the key lies in a [`Sample`].
    pub key: [u64; MAX_KEY_WORDS],
    pub stack_at: u64,
    /// User space is woken each time that this many more cells are in use.
    pub wake_cells: u64,
    pub cpus: u64,
}

/// Overflow cells for each event: one for each way that weight and instruction latency can be
/// measured or not. Retire latency does not vary within an event.
const OVERFLOW_CELLS: u64 = 4;
const PAGE_BYTES: u64 = size_of::<Page>() as u64;

/// What a table has to hold.
#[derive(Clone, Debug)]
pub struct Demand {
    pub fields: FieldSet,
    pub parts: PartSet,
    pub chosen: Part,
    pub events: u64,
    pub cpus: u64,
    /// Wanted in each bank.
    pub cells: u64,
    /// Allowed for each CPU.
    pub bytes: core::ops::RangeInclusive<u64>,
}

impl Layout {
    pub const KEY_AT: u64 = size_of::<Sums>() as u64;
    pub const ADDRESSES: FieldSet =
        FieldSet::of(&[Field::Ip, Field::Addr, Field::PhysAddr, Field::Stack]);

    pub fn new(demand: &Demand) -> Self {
        let (mut layout, fields) = (Self::zeroed(), demand.fields);
        for index in fields.indexes().filter(|&index| index < MAX_KEY_WORDS) {
            layout.key[layout.key_words as usize] = index as u64 * 8;
            layout.key_words += 1;
        }
        let mut bytes = Self::KEY_AT + layout.key_words * 8;
        let mut reserve = |wanted: bool, size: usize| {
            let at = if wanted { bytes } else { 0 };
            bytes += if wanted { size as u64 } else { 0 };
            at
        };
        layout.parts_at = PARTS.map(|it| reserve(demand.parts.contains(it), size_of::<PartSums>()));
        // Only addresses mean different things at different times.
        layout.times_at = reserve(fields.intersects(Self::ADDRESSES), 16);
        layout.stack_at = reserve(fields.contains(Field::Stack), STACK_FRAMES * 8);
        // So that a sample touches as few cache lines as it can.
        layout.cell_bytes = bytes.next_multiple_of(32);
        layout.cells_per_page = PAGE_BYTES / layout.cell_bytes;
        layout.overflow_pages = (demand.events * OVERFLOW_CELLS).div_ceil(layout.cells_per_page);
        let pages =
            |bytes: u64| ((bytes / PAGE_BYTES - 1) / 2).saturating_sub(layout.overflow_pages);
        layout.hashed_pages = (demand.cells.div_ceil(layout.cells_per_page))
            .clamp(pages(*demand.bytes.start()), pages(*demand.bytes.end()))
            .max(1);
        layout.wake_cells = (layout.hashed_pages * layout.cells_per_page / 4).max(1);
        (layout.chosen, layout.cpus) = (demand.chosen as u64, demand.cpus);
        layout
    }

    pub const fn bank_pages(&self) -> u64 {
        self.overflow_pages + self.hashed_pages
    }

    pub const fn bank_start(&self, cpu: u64, bank: u64) -> u64 {
        header_page(self.cpus) + (cpu * 2 + bank) * self.bank_pages()
    }

    pub const fn pages(&self) -> u64 {
        self.bank_start(self.cpus, 0)
    }

    pub const fn bytes(&self) -> u64 {
        self.pages() * PAGE_BYTES
    }

    #[inline(always)]
    pub fn tag(&self, event: u64, sample: &Sample, valid: PartSet) -> Tag {
        if valid == PartSet::EMPTY {
            return Tag::new(event, valid, 0);
        }
        let measured = valid.measured_in(sample);
        let cycles = sample.words[(Field::Weight as u64 + self.chosen) as usize % Sample::WORDS];
        let bucket = match measured.0 >> (self.chosen & 31) & 1 {
            0 => 0,
            _ => 1 + u64::from(bucket_of(cycles as u32)),
        };
        Tag::new(event, measured, bucket)
    }

    /// The page in the bank, and the place in that page, of the cell that `hash` picks.
    #[inline(always)]
    pub const fn hashed_cell(&self, hash: u64) -> (u64, u64) {
        let page = (hash >> 32) * self.hashed_pages;
        let place = (page & 0xffff_ffff) * self.cells_per_page;
        (self.overflow_pages + (page >> 32), place >> 32)
    }

    /// The tag, page and place of the cell for samples with this tag that found no room.
    #[inline(always)]
    pub fn overflow_cell(&self, tag: Tag) -> (Tag, u64, u64) {
        let (event, measured) = (tag.event() as u64, tag.measured());
        let cell = event * OVERFLOW_CELLS + u64::from(measured.0) % OVERFLOW_CELLS;
        let per_page = self.cells_per_page.max(1);
        (
            Tag::new(event, measured, 0),
            cell / per_page,
            cell % per_page,
        )
    }
}

/// Folds a word into a hash whose high half is well mixed, which is enough to pick a cell.
#[inline(always)]
pub const fn scatter(hash: u64, word: u64) -> u64 {
    hash.wrapping_add(word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The same for a hash that has to tell things apart.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    scatter(hash.rotate_left(29) ^ word, 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn squared_periods_are_exact() {
        let (mut sums, mut expected) = (Sums::zeroed(), 0);
        for period in [
            0,
            1,
            0xffff_ffff,
            0xffff_fff0,
            1 << 32,
            5_123_456_789,
            u64::MAX / 3,
        ] {
            sums.add(period);
            expected += u128::from(period).pow(2);
            let [low, high] = sums.squared_periods.map(u128::from);
            assert_eq!(high << 64 | low, expected);
        }
    }
}
