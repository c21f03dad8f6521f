//! One sample as an array of words, so that keys and filters can name its fields by number.

use core::ops::{BitOr, Index, IndexMut};

use bytemuck::{Pod, Zeroable};

use crate::{DataSrc, Part, PartSet};

/// A word of a [`Sample`]. One that the source does not have is 0, unless its comment differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Field {
    DataSrc,
    /// The id in the cgroup v2 hierarchy.
    Cgroup,
    /// The thread group, as the user's pid namespace numbers it; 0 for tasks outside it.
    Pid,
    /// Differs between two programs that had the same pid, through `exec` or through reuse.
    Image,
    Tid,
    /// The thread's name, zero-padded, in this word and the next.
    Comm,
    CommTail,
    /// The main thread's name, zero-padded, in this word and the next.
    Process,
    ProcessTail,
    Ip,
    Addr,
    PhysAddr,
    PageSize,
    /// A hash of the call stack, whose frames travel beside the sample.
    Stack,
    /// [`Sample::UNKNOWN`] in a recording without it.
    Cpu,
    /// The CPU's NUMA node, or [`Sample::UNKNOWN`].
    Node,
    Period,
    Weight,
    InstructionLatency,
    RetireLatency,
    IssueLatency,
    TranslationLatency,
    /// [`DataSrc::class`].
    Class,
    /// [`crate::Marks::terms`] of the cgroup.
    CgroupTerms,
    /// Nanoseconds: `CLOCK_MONOTONIC` live, the recording's clock otherwise.
    Time,
    Uid,
    Gid,
    CodePageSize,
    Transaction,
    /// The kernel's id of the perf event.
    Id,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct FieldSet(pub u32);

impl FieldSet {
    pub const EMPTY: Self = Self(0);

    #[inline(always)]
    pub const fn of(fields: &[Field]) -> Self {
        let (mut set, mut index) = (0, 0);
        while index < fields.len() {
            set |= 1 << fields[index] as u32;
            index += 1;
        }
        Self(set)
    }

    #[inline(always)]
    pub const fn contains(self, field: Field) -> bool {
        self.0 & 1 << field as u32 != 0
    }

    #[inline(always)]
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The members' indexes into [`Sample::words`], in order.
    pub fn indexes(self) -> impl Iterator<Item = usize> {
        (0..Sample::WORDS).filter(move |index| self.0 & 1 << index != 0)
    }
}

impl BitOr for FieldSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl From<Field> for FieldSet {
    fn from(field: Field) -> Self {
        Self::of(&[field])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub words: [u64; Sample::WORDS],
}

impl Sample {
    /// A power of two, so that a mask proves an index to the verifier.
    pub const WORDS: usize = 32;
    pub const UNKNOWN: u64 = u64::MAX;

    #[inline(always)]
    pub fn data_src(&self) -> DataSrc {
        DataSrc(self[Field::DataSrc])
    }

    /// Splits a `perf_sample_weight`. Drivers leave the parts outside `valid` unwritten.
    #[inline(always)]
    pub fn set_weights(&mut self, word: u64, valid: PartSet) {
        let part = |part, value| if valid.contains(part) { value } else { 0 };
        self[Field::Weight] = part(Part::Weight, word & 0xffff_ffff);
        self[Field::InstructionLatency] = part(Part::Instruction, word >> 32 & 0xffff);
        self[Field::RetireLatency] = part(Part::Retire, word >> 48);
    }

    /// Stores a task name in [`Field::Comm`] or [`Field::Process`] and the word after it.
    pub fn set_name(&mut self, field: Field, name: &[u8]) {
        let length = name.len().min(15);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words[field as usize..][..2]);
        bytes.fill(0);
        bytes[..length].copy_from_slice(&name[..length]);
    }

    /// The task name in [`Field::Comm`] or [`Field::Process`].
    pub fn name(&self, field: Field) -> &[u8] {
        let bytes: &[u8] = bytemuck::cast_slice(&self.words[field as usize..][..2]);
        bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
    }
}

/// Every supported architecture gives the kernel the upper half of the address space.
#[inline(always)]
pub const fn is_kernel_address(address: u64) -> bool {
    address >> 63 != 0
}

impl Index<Field> for Sample {
    type Output = u64;

    #[inline(always)]
    fn index(&self, field: Field) -> &u64 {
        &self.words[field as usize]
    }
}

impl IndexMut<Field> for Sample {
    #[inline(always)]
    fn index_mut(&mut self, field: Field) -> &mut u64 {
        &mut self.words[field as usize]
    }
}
