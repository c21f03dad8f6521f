//! The hot path: decides on a sample and adds it to its cell.

use memlens_common::config::{Config, SourceConfig, process};
use memlens_common::sample::is_kernel_address;
use memlens_common::table::{Cell, Header, Layout, PROBES, Tag, control, mix};
use memlens_common::{Field, Op};

use crate::read::Origin;
use crate::{maps, memory};

#[inline(always)]
pub fn sample(config: &Config, source: &SourceConfig, origin: &impl Origin) -> Option<()> {
    let (layout, cpu) = (&config.layout, memory::cpu());
    // The bank is read once, so that all of a sample lands on one side of a drain.
    let bank = layout.bank_start(cpu, maps::control(control::BANK)? & 1);
    let header = maps::header(bank)?;
    header.counts.seen += 1;

    origin.fill(header, config.early_fields, source.valid);
    let event = match header.sample.data_src().op() {
        Op::Load => source.routes[0],
        Op::Store => source.routes[1],
        _ => source.routes[2],
    };
    if event == SourceConfig::NOT_MEMORY {
        header.counts.not_memory += 1;
    } else if event == SourceConfig::FILTERED || !is_wanted(config, source, header, cpu) {
        header.counts.filtered += 1;
    } else {
        origin.fill(header, config.late_fields, source.valid);
        let measured = source.valid.measured_in(&header.sample);
        let tag = layout.tag(event, &header.sample, measured);
        find_cell(layout, bank, header, tag)?.count(layout, &header.sample);
    }
    None
}

#[inline(always)]
fn is_wanted(config: &Config, source: &SourceConfig, header: &mut Header, cpu: u64) -> bool {
    let (sample, fields) = (&mut header.sample, config.early_fields);
    if source.excluded_modes != 0 {
        let mode = match is_kernel_address(sample[Field::Ip]) {
            true => SourceConfig::KERNEL,
            false => SourceConfig::USER,
        };
        if source.excluded_modes & mode != 0 {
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
    if fields.contains(Field::Class) {
        sample[Field::Class] = sample.data_src().class();
    }
    if fields.contains(Field::Cpu) {
        sample[Field::Cpu] = cpu;
    }
    if fields.contains(Field::Node) {
        sample[Field::Node] = header.node;
    }
    source.filter.accepts(sample)
}

/// The sample's cell, which is claimed if it is new, or its overflow cell if there is no room.
#[inline(always)]
fn find_cell(layout: &Layout, bank: u64, header: &mut Header, tag: Tag) -> Option<Cell<'static>> {
    let mut hash = mix(0, tag.0);
    layout.for_each_key_word(&header.sample, |_, word| hash = mix(hash, word));
    for _ in 0..PROBES {
        hash = mix(hash, 1);
        let (page, start) = layout.hashed_cell(hash);
        let page = maps::page(bank + page)?;
        let mut cell = Cell { page, start };
        if *cell.word(0) == 0 {
            claim(layout, &mut cell, header, tag);
            return Some(cell);
        }
        let mut difference = *cell.word(0) ^ tag.0;
        layout.for_each_key_word(&header.sample, |at, word| {
            difference |= *cell.word(at) ^ word
        });
        if difference == 0 {
            return Some(cell);
        }
    }
    let (tag, page, start) = layout.overflow_cell(tag);
    let page = maps::page(bank + page)?;
    let mut cell = Cell { page, start };
    *cell.word(0) = tag.0;
    Some(cell)
}

#[inline(always)]
fn claim(layout: &Layout, cell: &mut Cell<'_>, header: &mut Header, tag: Tag) {
    *cell.word(0) = tag.0;
    layout.for_each_key_word(&header.sample, |at, word| *cell.word(at) = word);
    if layout.times_at != 0 {
        *cell.word(layout.times_at) = header.sample[Field::Time];
    }
    if layout.stack_at != 0 {
        for (depth, &frame) in header.stack.iter().enumerate() {
            *cell.word(layout.stack_at + depth as u64) = frame;
        }
    }
    header.counts.cells_used += 1;
    if header.counts.cells_used.checked_rem(layout.wake_cells) == Some(0) {
        maps::ask_for_drain();
    }
}
