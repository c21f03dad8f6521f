//! Reads the body of a sample, whose fields depend on the event's `sample_type`.

use memlens_common::{DataSrc, Field, Sample};

use super::attr::Attr;
use super::record::Bytes;
use super::record::sampled::*;

const FORMAT_TIMES: u64 = 0b11;
const FORMAT_ID_AND_LOST: u64 = 0b1_0100;
const FORMAT_GROUP: u64 = 0b1000;
const BRANCH_HARDWARE_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// What a sample holds beside the fields that are taken as they are.
pub struct Rest<'a> {
    /// The parts of the weight, valid or not.
    pub weights: u64,
    /// Addresses, with markers between the kernel's and the user's.
    pub callchain: Bytes<'a>,
}

/// Sets every field that an event can sample. Gives `None` if the body is too short.
#[inline(always)]
pub fn read<'a>(attr: &Attr, body: &'a [u8], sample: &mut Sample) -> Option<Rest<'a>> {
    let has = |bits: u64| attr.sample_type & bits != 0;
    let word_or =
        |bytes: &mut Bytes, bit, absent| if has(bit) { bytes.u64() } else { Some(absent) };
    let word = |bytes: &mut Bytes, bit| word_or(bytes, bit, 0);
    let half_or_unknown = |bit, half: u64| match half as u32 {
        half if has(bit) && half != u32::MAX => half.into(),
        _ => Sample::UNKNOWN,
    };
    let bytes = &mut Bytes(body);

    let identifier = word(bytes, IDENTIFIER)?;
    sample[Field::Ip] = word(bytes, IP)?;
    let task = word(bytes, TID)?;
    sample[Field::Pid] = half_or_unknown(TID, task);
    sample[Field::Tid] = half_or_unknown(TID, task >> 32);
    sample[Field::Time] = word(bytes, TIME)?;
    sample[Field::Addr] = word(bytes, ADDR)?;
    sample[Field::Id] = word_or(bytes, ID, identifier)?;
    word(bytes, STREAM_ID)?;
    sample[Field::Cpu] = half_or_unknown(CPU, word(bytes, CPU)?);
    let fixed_period = if attr.is_frequency() { 1 } else { attr.period };
    sample[Field::Period] = word_or(bytes, PERIOD, fixed_period)?;
    let mut callchain = Bytes(&[]);
    if has(READ | CALLCHAIN | RAW | BRANCH_STACK | REGS_USER | STACK_USER) {
        callchain = read_lists(attr, bytes)?;
    }
    let weights = match word(bytes, WEIGHT | WEIGHT_STRUCT)? {
        parts if has(WEIGHT_STRUCT) => parts,
        whole => whole.min(u32::MAX.into()),
    };
    sample[Field::DataSrc] = word_or(bytes, DATA_SRC, DataSrc::NOT_AVAILABLE.0)?;
    sample[Field::Transaction] = word(bytes, TRANSACTION)?;
    if has(REGS_INTR) {
        skip_registers(bytes, attr.interrupt_registers)?;
    }
    sample[Field::PhysAddr] = word(bytes, PHYS_ADDR)?;
    sample[Field::Cgroup] = word(bytes, CGROUP)?;
    sample[Field::PageSize] = word(bytes, DATA_PAGE_SIZE)?;
    sample[Field::CodePageSize] = word(bytes, CODE_PAGE_SIZE)?;
    Some(Rest { weights, callchain })
}

/// Passes the fields of varying length, and gives the call chain among them.
fn read_lists<'a>(attr: &Attr, bytes: &mut Bytes<'a>) -> Option<Bytes<'a>> {
    let has = |bit: u64| attr.sample_type & bit != 0;
    let bits = |word: u64, mask: u64| u64::from((word & mask).count_ones());
    if has(READ) {
        let grouped = attr.read_format & FORMAT_GROUP != 0;
        let members = if grouped { bytes.u64()? } else { 1 };
        bytes.take_items(bits(attr.read_format, FORMAT_TIMES), 8)?;
        bytes.take_items(members, 8 + 8 * bits(attr.read_format, FORMAT_ID_AND_LOST))?;
    }
    let frames = if has(CALLCHAIN) { bytes.u64()? } else { 0 };
    let callchain = Bytes(bytes.take_items(frames, 8)?);
    if has(RAW) {
        let size = bytes.u32()?;
        bytes.take(size.into())?;
    }
    if has(BRANCH_STACK) {
        let (branches, options) = (bytes.u64()?, attr.branch_sample_type);
        bytes.take_items(bits(options, BRANCH_HARDWARE_INDEX), 8)?;
        bytes.take_items(branches, 24 + 8 * bits(options, BRANCH_COUNTERS))?;
    }
    if has(REGS_USER) {
        skip_registers(bytes, attr.user_registers)?;
    }
    if has(STACK_USER)
        && let size @ 1.. = bytes.u64()?
    {
        let (_stack, _used_size) = (bytes.take(size)?, bytes.u64()?);
    }
    Some(callchain)
}

fn skip_registers(bytes: &mut Bytes, mask: u64) -> Option<()> {
    let present = bytes.u64()? != 0;
    let count = if present { mask.count_ones() } else { 0 };
    bytes.take_items(count.into(), 8).map(drop)
}
