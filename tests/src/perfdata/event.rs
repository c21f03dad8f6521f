//! Events, and their samples in the order of fields that the kernel uses.

use super::{Fields, L1_LOAD, Recording, frame};

/// Bits of `sample_type`.
pub mod sampled {
    pub const IP: u64 = 1;
    pub const TID: u64 = 0x2;
    pub const TIME: u64 = 0x4;
    pub const ADDR: u64 = 0x8;
    pub const READ: u64 = 0x10;
    pub const CALLCHAIN: u64 = 0x20;
    pub const ID: u64 = 0x40;
    pub const CPU: u64 = 0x80;
    pub const PERIOD: u64 = 0x100;
    pub const STREAM_ID: u64 = 0x200;
    pub const RAW: u64 = 0x400;
    pub const BRANCH_STACK: u64 = 0x800;
    pub const REGS_USER: u64 = 0x1000;
    pub const STACK_USER: u64 = 0x2000;
    pub const WEIGHT: u64 = 0x4000;
    pub const DATA_SRC: u64 = 0x8000;
    pub const IDENTIFIER: u64 = 0x1_0000;
    pub const TRANSACTION: u64 = 0x2_0000;
    pub const REGS_INTR: u64 = 0x4_0000;
    pub const PHYS_ADDR: u64 = 0x8_0000;
    pub const AUX: u64 = 0x10_0000;
    pub const CGROUP: u64 = 0x20_0000;
    pub const DATA_PAGE_SIZE: u64 = 0x40_0000;
    pub const CODE_PAGE_SIZE: u64 = 0x80_0000;
    pub const WEIGHT_STRUCT: u64 = 0x100_0000;

    /// What `perf mem record --all-cgroups` asks for.
    pub const MEMORY: u64 =
        IP | TID | TIME | ADDR | ID | CPU | PERIOD | DATA_SRC | WEIGHT_STRUCT | CGROUP;
}
use sampled::*;

#[derive(Clone, Debug)]
pub struct Event {
    pub name: String,
    pub pmu_type: u32,
    pub config: [u64; 3],
    pub period: u64,
    pub precise_ip: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub attr_bytes: u32,
    /// On how many CPUs it was opened. Samples have the first one's id.
    pub instances: u64,
}

impl Event {
    pub fn new(name: &str, pmu_type: u32, config: u64) -> Self {
        Self {
            name: name.to_owned(),
            pmu_type,
            config: [config, 0, 0],
            period: 1000,
            precise_ip: 0,
            sample_type: MEMORY,
            read_format: 0,
            branch_sample_type: 0,
            attr_bytes: 136,
            instances: 1,
        }
    }

    pub fn loads() -> Self {
        Self {
            config: [0x1cd, 30, 0],
            precise_ip: 2,
            ..Self::new("cpu/mem-loads,ldlat=30/P", 4, 0)
        }
    }

    pub fn stores() -> Self {
        Self {
            precise_ip: 2,
            ..Self::new("cpu/mem-stores/P", 4, 0x82d0)
        }
    }

    pub fn sampling(self, sample_type: u64) -> Self {
        Self {
            sample_type,
            ..self
        }
    }

    pub(super) fn ids(&self, index: usize) -> Vec<u64> {
        (0..self.instances)
            .map(|cpu| id_of(index) + 1000 * cpu)
            .collect()
    }

    pub(super) fn attr(&self) -> Vec<u8> {
        // mmap, comm, task, mmap_data, sample_id_all, mmap2, comm_exec and cgroup.
        let flags = 0x1_0186_2300 | self.precise_ip << 15;
        let [config, config1, config2] = self.config;
        let (user_registers, interrupt_registers) = (0b111, 0b11);
        let mut attr = Fields::default()
            .u32s(&[self.pmu_type, self.attr_bytes])
            .u64s(&[config, self.period, self.sample_type, self.read_format])
            .u64s(&[flags, 0, config1, config2, self.branch_sample_type])
            .u64s(&[user_registers, 64, interrupt_registers, 0, 0, 0, 0])
            .0;
        // Fields of the future are in use.
        attr.resize(self.attr_bytes as usize, 0x5a);
        attr
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub event: usize,
    pub time: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub ip: u64,
    pub addr: u64,
    pub phys_addr: u64,
    pub period: u64,
    pub data_src: u64,
    /// The whole word, with all three parts.
    pub weight: u64,
    pub cgroup: u64,
    pub page_size: u64,
    /// Return addresses, innermost first.
    pub callers: Vec<u64>,
}

impl Default for Sample {
    fn default() -> Self {
        Self {
            event: 0,
            time: 1_000_000_000,
            cpu: 0,
            pid: 100,
            tid: 100,
            ip: 0x40_1000,
            addr: 0x7000_0000,
            phys_addr: 0,
            period: 1000,
            data_src: L1_LOAD,
            weight: 10,
            cgroup: 1,
            page_size: 4096,
            callers: Vec::new(),
        }
    }
}

pub(super) fn id_of(event: usize) -> u64 {
    700 + event as u64
}

impl Recording {
    pub fn sample(&mut self, sample: &Sample) -> &mut Self {
        const FILLER: u64 = 0x0bad_0bad_0bad_0bad;
        let (event, id) = (&self.events[sample.event], id_of(sample.event));
        let in_kernel = sample.ip >> 63 == 1;
        let mut words = Vec::with_capacity(16);
        let mut put = |bits: u64, values: &[u64]| {
            if event.sample_type & bits != 0 {
                words.extend_from_slice(values);
            }
        };
        put(IDENTIFIER, &[id]);
        put(IP, &[sample.ip]);
        put(TID, &[u64::from(sample.tid) << 32 | u64::from(sample.pid)]);
        put(TIME, &[sample.time]);
        put(ADDR, &[sample.addr]);
        put(ID, &[id]);
        put(STREAM_ID, &[id]);
        put(CPU, &[sample.cpu.into()]);
        put(PERIOD, &[sample.period]);

        let format = |bit: u64| usize::from(event.read_format & bit != 0);
        let (times, member) = ([1, 1], [sample.time, id, 0]);
        let times = &times[..format(1) + format(2)];
        let extras = [&member[1..1 + format(4)], &member[2..2 + format(16)]];
        match format(8) {
            1 => [&[1], times, &member[..1]],
            _ => [&member[..1], times, &[]],
        }
        .iter()
        .chain(&extras)
        .for_each(|values| put(READ, values));

        let context = if in_kernel { -128_i64 } else { -512 } as u64;
        put(
            CALLCHAIN,
            &[sample.callers.len() as u64 + 2, context, sample.ip],
        );
        put(CALLCHAIN, &sample.callers);
        put(RAW, &[FILLER << 32 | 12, FILLER]);
        let branch = |bit: u32| (event.branch_sample_type >> bit & 1) as usize;
        put(BRANCH_STACK, &[2]);
        put(
            BRANCH_STACK,
            &[FILLER; 9][..6 + branch(17) + 2 * branch(19)],
        );
        // A sample in a kernel thread has neither user registers nor a user stack.
        let user = |values: &'static [u64]| if in_kernel { &[0] } else { values };
        put(REGS_USER, user(&[2, FILLER, FILLER, FILLER]));
        put(STACK_USER, user(&[16, FILLER, FILLER, 8]));
        put(WEIGHT | WEIGHT_STRUCT, &[sample.weight]);
        put(DATA_SRC, &[sample.data_src]);
        put(TRANSACTION, &[2]);
        put(REGS_INTR, &[2, FILLER, FILLER]);
        put(PHYS_ADDR, &[sample.phys_addr]);
        put(CGROUP, &[sample.cgroup]);
        put(DATA_PAGE_SIZE, &[sample.page_size]);
        put(CODE_PAGE_SIZE, &[4096]);
        put(AUX, &[8, FILLER]);

        let body = Fields(Vec::with_capacity(8 * words.len())).u64s(&words);
        frame(&mut self.data, 9, if in_kernel { 1 } else { 2 }, &body.0);
        self
    }
}
