//! The layout of the kernel table, and the arithmetic on its cells.
//!
//! The table is one array of pages. Page 0 is [`control`]. Each CPU then has two banks, and each
//! bank is a [`Header`], pages of overflow cells, and pages of hashed cells. A cell counts one key
//! in one latency bucket, and is only as wide as this run's keys and measures need:
//!
//! ```text
//! tag, key..., samples, events, squared periods (2), [sum, weighted sum, min and max]...,
//! [first time, last time], [stack...]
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

/// Words of page 0.
pub mod control {
    /// The bank that programs write to: 0 or 1.
    pub const BANK: usize = 0;
    /// Nonzero after a message was dropped. It has a cache line of its own.
    pub const MESSAGES_LOST: usize = 32;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub counts: Counts,
    /// Written by user space.
    pub node: u64,
    /// Scratch space. The verifier does not track map memory, so the paths that decode a
    /// sample merge again here, and a large filter stays cheap to verify.
    pub sample: Sample,
    pub stack: [u64; STACK_FRAMES],
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    pub seen: u64,
    pub not_memory: u64,
    pub filtered: u64,
    pub cells_used: u64,
}

const _: () = assert!(size_of::<Header>() <= size_of::<Page>());

/// The first word of a cell: never 0 in a cell that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// Offsets are in words from the start of a cell. One of 0 means that cells lack the item.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub bank_pages: u64,
    /// The pages of a bank before its hashed cells.
    pub fixed_pages: u64,
    pub cell_words: u64,
    pub cells_per_page: u64,
    /// User space is woken each time that this many more cells are in use.
    pub wake_cells: u64,
    /// The [`Part`] that has the histogram.
    pub chosen: u64,
    pub parts_at: [u64; PARTS.len()],
    pub times_at: u64,
    pub stack_at: u64,
    pub key_words: u64,
    /// Indexes into [`Sample::words`].
    pub key: [u64; MAX_KEY_WORDS],
}

/// Overflow cells for each event: one for each way that weight and instruction latency can be
/// measured or not. Retire latency does not vary within an event.
const OVERFLOW_CELLS: u64 = 4;

impl Layout {
    /// A layout whose banks have room for `cells`, within `bytes` for the two together.
    pub fn new(
        fields: FieldSet,
        parts: PartSet,
        chosen: Part,
        events: usize,
        cells: u64,
        bytes: core::ops::RangeInclusive<u64>,
    ) -> Self {
        let mut layout = Self::zeroed();
        for index in fields.indexes().filter(|&index| index < MAX_KEY_WORDS) {
            layout.key[layout.key_words as usize] = index as u64;
            layout.key_words += 1;
        }
        let mut words = layout.sums_at() + 4;
        let mut reserve = |wanted: bool, count: u64| {
            let at = if wanted { words } else { 0 };
            words += if wanted { count } else { 0 };
            at
        };
        layout.parts_at = PARTS.map(|part| reserve(parts.contains(part), 3));
        // Only addresses mean different things at different times.
        layout.times_at = reserve(fields.intersects(Self::ADDRESSES), 2);
        layout.stack_at = reserve(fields.contains(Field::Stack), STACK_FRAMES as u64);
        // Whole cache lines, so that a sample touches as few as it can.
        layout.cell_words = words.next_multiple_of(8);
        layout.cells_per_page = PAGE_WORDS as u64 / layout.cell_words;
        layout.chosen = chosen as u64;
        layout.fixed_pages = 1 + (events as u64 * OVERFLOW_CELLS).div_ceil(layout.cells_per_page);
        let pages = |bytes: u64| bytes / 2 / size_of::<Page>() as u64;
        layout.bank_pages = (layout.fixed_pages + cells.div_ceil(layout.cells_per_page))
            .clamp(pages(*bytes.start()), pages(*bytes.end()))
            .max(layout.fixed_pages + 1);
        layout.wake_cells = (layout.capacity() / 4).max(1);
        layout
    }

    pub const ADDRESSES: FieldSet =
        FieldSet::of(&[Field::Ip, Field::Addr, Field::PhysAddr, Field::Stack]);

    /// The hashed cells of one bank.
    pub const fn capacity(&self) -> u64 {
        (self.bank_pages - self.fixed_pages) * self.cells_per_page
    }

    /// The page that holds a bank's header.
    #[inline(always)]
    pub const fn bank_start(&self, cpu: u64, bank: u64) -> u64 {
        1 + (cpu * 2 + bank) * self.bank_pages
    }

    #[inline(always)]
    pub const fn sums_at(&self) -> u64 {
        1 + self.key_words
    }

    #[inline(always)]
    pub fn tag(&self, event: u64, sample: &Sample, measured: PartSet) -> Tag {
        let cycles = sample.words[(Field::Weight as u64 + self.chosen) as usize % Sample::WORDS];
        let bucket = match measured.0 >> (self.chosen & 31) & 1 {
            0 => 0,
            _ => 1 + u64::from(bucket_of(cycles as u32)),
        };
        Tag::new(event, measured, bucket)
    }

    /// Calls `each` with the offset and the value of each word of the sample's key.
    #[inline(always)]
    pub fn for_each_key_word(&self, sample: &Sample, mut each: impl FnMut(u64, u64)) {
        for (position, &field) in self.key.iter().enumerate() {
            if position as u64 >= self.key_words {
                break;
            }
            each(
                1 + position as u64,
                sample.words[field as usize % Sample::WORDS],
            );
        }
    }

    /// The page in the bank, and the word in that page, of the cell that `hash` picks.
    #[inline(always)]
    pub const fn hashed_cell(&self, hash: u64) -> (u64, u64) {
        let page = (hash >> 32) * (self.bank_pages - self.fixed_pages);
        let cell = (page & 0xffff_ffff) * self.cells_per_page;
        (
            self.fixed_pages + (page >> 32),
            (cell >> 32) * self.cell_words,
        )
    }

    /// The tag, page and word of the cell for samples with this tag that found no room.
    #[inline(always)]
    pub fn overflow_cell(&self, tag: Tag) -> (Tag, u64, u64) {
        let (event, measured) = (tag.event() as u64, tag.measured());
        let cell = event * OVERFLOW_CELLS + u64::from(measured.0) % OVERFLOW_CELLS;
        let per_page = self.cells_per_page.max(1);
        let word = cell % per_page * self.cell_words;
        (Tag::new(event, measured, 0), 1 + cell / per_page, word)
    }
}

/// Folds a word into a hash whose high half is well mixed.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A cell within its page. Indexes wrap at the page's end, which proves them to the verifier.
pub struct Cell<'a> {
    pub page: &'a mut Page,
    pub start: u64,
}

impl Cell<'_> {
    #[inline(always)]
    pub fn word(&mut self, offset: u64) -> &mut u64 {
        &mut self.page[(self.start + offset) as usize % PAGE_WORDS]
    }

    /// Adds a sample. The parts that it lacks are 0, and the tag says to pass them over.
    #[inline(always)]
    pub fn count(&mut self, layout: &Layout, sample: &Sample) {
        let (sums, period) = (layout.sums_at(), sample[Field::Period]);
        *self.word(sums) += 1;
        *self.word(sums + 1) += period;
        let (low, high) = square(period);
        let (sum, carried) = self.word(sums + 2).overflowing_add(low);
        *self.word(sums + 2) = sum;
        *self.word(sums + 3) += high + u64::from(carried);
        // Not a loop, so that the verifier can remove the parts that are not in use.
        self.count_part(layout.parts_at[0], sample[Field::Weight], period);
        self.count_part(
            layout.parts_at[1],
            sample[Field::InstructionLatency],
            period,
        );
        self.count_part(layout.parts_at[2], sample[Field::RetireLatency], period);
        if layout.times_at != 0 {
            *self.word(layout.times_at + 1) = sample[Field::Time];
        }
    }

    #[inline(always)]
    fn count_part(&mut self, at: u64, cycles: u64, period: u64) {
        if at == 0 {
            return;
        }
        *self.word(at) += cycles;
        *self.word(at + 1) += cycles * period;
        // The minimum is kept inverted, so that a zeroed cell needs no setting up.
        let range = *self.word(at + 2);
        let inverted_min = (range & 0xffff_ffff).max(!cycles & 0xffff_ffff);
        *self.word(at + 2) = (range >> 32).max(cycles) << 32 | inverted_min;
    }
}

/// The minimum and the maximum in the third word of a part.
pub const fn unpack_range(word: u64) -> (u32, u32) {
    (!(word as u32), (word >> 32) as u32)
}

/// The low and high words of `value` squared. BPF has no wide multiplication.
#[inline(always)]
const fn square(value: u64) -> (u64, u64) {
    let (high, low) = (value >> 32, value & 0xffff_ffff);
    let middle = high * low + ((low * low) >> 33);
    (value.wrapping_mul(value), high * high + (middle >> 31))
}

#[cfg(test)]
mod tests {
    #[test]
    fn squares_are_exact() {
        for value in [
            0,
            1,
            0xffff_ffff,
            1 << 32,
            5_123_456_789,
            u64::MAX / 3,
            u64::MAX,
        ] {
            let (low, high) = super::square(value);
            assert_eq!(
                u128::from(high) << 64 | u128::from(low),
                u128::from(value).pow(2)
            );
        }
    }
}
