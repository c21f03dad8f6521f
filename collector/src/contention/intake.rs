//! Samples that wait for their addresses to be looked up, with the like ones summed.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use memlens_common::{Field, FieldSet, Sample};

use super::Counts;
use crate::code::{During, address_in};

const MAX_GROUPS: usize = 1 << 15;

/// Who touched what, by which instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Touch {
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    image: u64,
    pub ip: u64,
    pub address: u64,
    pub physical_address: Option<u64>,
}

impl std::hash::Hash for Touch {
    /// The other fields seldom differ alone.
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        let task = u64::from(self.tid) << 32 | u64::from(self.cpu.unwrap_or(self.pid));
        let memory = self.address ^ self.physical_address.unwrap_or(0).rotate_left(32);
        (memory, self.ip ^ self.image, task).hash(hasher);
    }
}

pub struct Group {
    pub during: During,
    pub counts: Counts,
    /// The process's name, padded with zeros.
    pub process: [u64; 2],
}

#[derive(Default)]
pub struct Intake {
    /// Of all samples, with an address or not.
    pub totals: Counts,
    pub groups: IndexMap<Touch, Group, RandomState>,
}

impl Intake {
    pub const FIELDS: FieldSet = FieldSet::of(&[
        Field::DataSrc,
        Field::Pid,
        Field::Image,
        Field::Process,
        Field::ProcessTail,
        Field::Tid,
        Field::Cpu,
        Field::Ip,
        Field::Addr,
        Field::PhysAddr,
    ]);

    pub fn is_full(&self) -> bool {
        self.groups.len() >= MAX_GROUPS
    }

    pub fn add(&mut self, sample: &Sample, during: During, counts: Counts) {
        self.totals.merge(&counts);
        let Some(address) = address_in(sample, Field::Addr) else {
            return;
        };
        let touch = Touch {
            pid: sample[Field::Pid] as u32,
            tid: sample[Field::Tid] as u32,
            cpu: (sample[Field::Cpu] != Sample::UNKNOWN).then_some(sample[Field::Cpu] as u32),
            image: sample[Field::Image],
            ip: sample[Field::Ip],
            address,
            physical_address: address_in(sample, Field::PhysAddr),
        };
        let merge = |group: &mut Group| {
            group.counts.merge(&counts);
            group.during.first = group.during.first.min(during.first);
            group.during.last = group.during.last.max(during.last);
        };
        let process = [sample[Field::Process], sample[Field::ProcessTail]];
        let entry = self.groups.entry(touch).and_modify(merge);
        entry.or_insert(Group {
            during,
            counts,
            process,
        });
    }
}
