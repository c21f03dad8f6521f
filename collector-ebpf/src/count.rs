//! The hot path: decides on a sample and adds it to its cell.

use memlens_common::config::{Config, SourceConfig, process};
use memlens_common::sample::is_kernel_address;
use memlens_common::table::{
    Header, Layout, MAX_KEY_WORDS, PROBES, PartSums, Sums, Tag, mix, scatter,
};
use memlens_common::{Field, FieldSet, Op, Sample};

use crate::maps::{self, Cell};
use crate::memory;
use crate::read::Origin;

// The verifier removes a branch that the configuration rules out, but leaves its test. So rare
// work is gathered behind one test, and short loops are written out.

#[inline(always)]
pub fn sample(
    config: &Config,
    source: &SourceConfig,
    header: &mut Header,
    active: u64,
    origin: &impl Origin,
) -> Option<()> {
    let bank = active as usize & 1;
    header.counts[bank].seen += 1;

    let mut event = source.routes[0];
    if config.decides != 0 {
        origin.fill(header, config.early_fields, source.valid);
        event = match header.sample.data_src().op() {
            Op::Load => source.routes[0],
            Op::Store => source.routes[1],
            _ => source.routes[2],
        };
        if event == SourceConfig::NOT_MEMORY {
            header.counts[bank].not_memory += 1;
            return None;
        }
        if event == SourceConfig::FILTERED || !is_wanted(config, source, header) {
            header.counts[bank].filtered += 1;
            return None;
        }
    }
    origin.fill(header, config.late_fields, source.valid);
    let layout = &config.layout;
    let tag = layout.tag(event, &header.sample, source.valid);
    count(layout, header, active, tag)
}

#[inline(always)]
fn is_wanted(config: &Config, source: &SourceConfig, header: &mut Header) -> bool {
    let (sample, fields) = (&mut header.sample, config.early_fields);
    if source.corrections != 0 {
        if source.corrections & SourceConfig::LABEL_AS_STORE != 0 {
            sample[Field::DataSrc] = sample.data_src().as_store().0;
        }
        let mode = match is_kernel_address(sample[Field::Ip]) {
            true => SourceConfig::KERNEL,
            false => SourceConfig::USER,
        };
        if source.corrections & mode != 0 {
            return false;
        }
    }
    if config.selects_processes != 0 && maps::process(sample[Field::Pid]) != process::SELECTED {
        return false;
    }
    if config.marks_cgroups != 0 {
        let marks = maps::cgroup(sample[Field::Cgroup]).marks;
        if !marks.in_scope(config.only_included != 0) {
            return false;
        }
        sample[Field::CgroupTerms] = marks.terms;
    }
    if fields.intersects(FieldSet::of(&[Field::Class, Field::Cpu, Field::Node])) {
        if fields.contains(Field::Class) {
            sample[Field::Class] = sample.data_src().class();
        }
        (sample[Field::Cpu], sample[Field::Node]) = (memory::cpu(), header.node);
    }
    source.filter.accepts(sample)
}

/// Calls `each` with the offset in the cell and the value of each word of the sample's key.
#[inline(always)]
fn for_each_key_word(layout: &Layout, sample: &Sample, mut each: impl FnMut(u64, u64)) {
    macro_rules! written_out {
        ($($index:literal)*) => {
            const _: () = assert!([$($index),*].len() == MAX_KEY_WORDS);
            $(
                if layout.key_words == $index {
                    return;
                }
                each(Layout::KEY_AT + $index * 8, maps::word_at(sample, layout.key[$index]));
            )*
        };
    }
    written_out!(0 1 2 3 4 5 6 7 8 9 10 11 12 13);
}

/// Adds the sample to its cell. That is usually the first one tried, or else a new one.
#[inline(always)]
fn count(layout: &Layout, header: &mut Header, active: u64, tag: Tag) -> Option<()> {
    let mut hash = scatter(0, tag.0);
    for_each_key_word(layout, &header.sample, |_, word| hash = scatter(hash, word));
    match probe(layout, &header.sample, active, tag, hash)? {
        (cell, true) => add(layout, cell, &header.sample),
        _ => drop(search(layout, header, active, tag, hash)),
    }
    None
}

#[inline(always)]
fn probe(
    layout: &Layout,
    sample: &Sample,
    active: u64,
    tag: Tag,
    hash: u64,
) -> Option<(Cell, bool)> {
    let (page, place) = layout.hashed_cell(hash);
    let mut cell = Cell::at(active / 2 + page, place * layout.cell_bytes)?;
    let mut difference = *cell.item::<u64>(0) ^ tag.0;
    for_each_key_word(layout, sample, |at, word| {
        difference |= *cell.item::<u64>(at) ^ word
    });
    Some((cell, difference == 0))
}

/// A function of its own, to keep its registers off the usual path.
#[inline(never)]
fn search(
    layout: &Layout,
    header: &mut Header,
    active: u64,
    tag: Tag,
    mut hash: u64,
) -> Option<()> {
    let cell = 'found: {
        for _ in 0..PROBES {
            let (mut cell, is_its_own) = probe(layout, &header.sample, active, tag, hash)?;
            if is_its_own {
                break 'found cell;
            }
            if *cell.item::<u64>(0) == 0 {
                claim(layout, &mut cell, header, active, tag);
                break 'found cell;
            }
            hash = mix(hash, 1);
        }
        let (tag, page, place) = layout.overflow_cell(tag);
        // The verifier cannot bound a remainder, and the compiler must not know that it could.
        let place = core::hint::black_box(place).min(layout.cells_per_page - 1);
        let mut cell = Cell::at(active / 2 + page, place * layout.cell_bytes)?;
        *cell.item(0) = tag;
        cell
    };
    add(layout, cell, &header.sample);
    None
}

#[inline(always)]
fn claim(layout: &Layout, cell: &mut Cell, header: &mut Header, active: u64, tag: Tag) {
    *cell.item(0) = tag;
    for_each_key_word(layout, &header.sample, |at, word| *cell.item(at) = word);
    if layout.times_at != 0 {
        *cell.item(layout.times_at) = header.sample[Field::Time];
    }
    if layout.stack_at != 0 {
        for (depth, &frame) in header.stack.iter().enumerate() {
            *cell.item(layout.stack_at + depth as u64 * 8) = frame;
        }
    }
    let used = &mut header.counts[active as usize & 1].cells_used;
    *used += 1;
    if used.checked_rem(layout.wake_cells) == Some(0) {
        maps::ask_for_drain();
    }
}

#[inline(always)]
fn add(layout: &Layout, mut cell: Cell, sample: &Sample) {
    let period = sample[Field::Period];
    cell.item::<Sums>(0).add(period);
    let mut add_part = |at, field| {
        if at != 0 {
            cell.item::<PartSums>(at).add(sample[field], period);
        }
    };
    add_part(layout.parts_at[0], Field::Weight);
    add_part(layout.parts_at[1], Field::InstructionLatency);
    add_part(layout.parts_at[2], Field::RetireLatency);
    if layout.times_at != 0 {
        *cell.item(layout.times_at + 8) = sample[Field::Time];
    }
}
