//! Arm SPE packets, and the records that carry them in a recording.

use super::event::sampled::*;
use super::{Event, Fields, Machine, Recording};

pub const NEOVERSE_N1: u64 = 0x413f_d0c1;
const PMU_TYPE: u32 = 8;
/// The timer runs at 25 MHz.
pub const TICK_NS: u64 = 40;
pub const PERIOD: u64 = 4096;

/// Bits of the events packet.
pub mod happened {
    pub const RETIRED: u32 = 1 << 1;
    pub const L1_ACCESS: u32 = 1 << 2;
    pub const L1_REFILL: u32 = 1 << 3;
    pub const TLB_ACCESS: u32 = 1 << 4;
    pub const TLB_WALK: u32 = 1 << 5;
    pub const LLC_ACCESS: u32 = 1 << 8;
    pub const LLC_MISS: u32 = 1 << 9;
    pub const REMOTE: u32 = 1 << 10;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Load,
    Store,
    Branch,
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub kind: Kind,
    pub pc: u64,
    pub address: u64,
    pub events: u32,
    pub source: Option<u8>,
    /// Total, issue and translation latency.
    pub cycles: [u16; 3],
    pub context: Option<u32>,
    pub ticks: Option<u64>,
}

impl Default for Operation {
    /// A load that hit L1.
    fn default() -> Self {
        Self {
            kind: Kind::Load,
            pc: 0x40_1000,
            address: 0x7000_0000,
            events: happened::RETIRED | happened::L1_ACCESS | happened::TLB_ACCESS,
            source: Some(0),
            cycles: [40, 4, 1],
            context: None,
            ticks: Some(1000),
        }
    }
}

impl Operation {
    /// One record, padded to 64 bytes as Neoverse cores do.
    pub fn packets(&self) -> Vec<u8> {
        const LOW_56: u64 = (1 << 56) - 1;
        let mut out = Vec::with_capacity(64);
        let mut put = |header: u8, payload: u64, bytes: usize| {
            out.push(header);
            out.extend_from_slice(&payload.to_le_bytes()[..bytes]);
        };
        let [total, issue, translation] = self.cycles.map(u64::from);
        put(0xb0, 1 << 63 | self.pc >> 63 << 61 | self.pc & LOW_56, 8);
        if let Some(thread) = self.context {
            put(0x64, thread.into(), 4);
        }
        match self.kind {
            Kind::Branch => put(0x4a, 1, 1),
            kind => put(0x49, (kind == Kind::Store).into(), 1),
        }
        put(0x62, self.events.into(), 4);
        put(0x99, issue, 2);
        put(0x98, total, 2);
        if self.kind != Kind::Branch {
            put(0xb2, self.address & LOW_56, 8);
            put(0x9a, translation, 2);
            put(0xb3, 1 << 63 | self.address & 0x7fff_ffff, 8);
        }
        if let Some(source) = self.source {
            put(0x43, source.into(), 1);
        }
        let end = match self.ticks {
            Some(ticks) => Fields(vec![0x71]).u64s(&[ticks]).0,
            None => vec![0x01],
        };
        out.resize(64 - end.len(), 0);
        out.extend(end);
        out
    }
}

pub fn packets(operations: &[Operation]) -> Vec<u8> {
    operations.iter().flat_map(Operation::packets).collect()
}

impl Recording {
    /// As `perf mem record -a` starts on a Neoverse N1. With the MIDR of each CPU the metadata is
    /// of version 2, and without, of version 1.
    pub fn spe(midrs: &[u64]) -> Self {
        let machine = Machine {
            architecture: "aarch64",
            cpu_id: "0x00000000410fd0c0",
            pmus: vec![(1, "software"), (PMU_TYPE, "arm_spe_0")],
            ..Machine::skylake()
        };
        let name = "arm_spe_0/ts_enable=1,pa_enable=1,load_filter=1,store_filter=1,min_latency=30/";
        let common = IP | TID | TIME | CPU | IDENTIFIER;
        let spe = Event {
            config: [3 << 33 | 3, 0, 30],
            period: PERIOD,
            instances: machine.cpus.into(),
            ..Event::new(name, PMU_TYPE, 0).sampling(common | ADDR | WEIGHT | DATA_SRC | PHYS_ADDR)
        };
        let dummy = Event::new("dummy:u", 1, 9).sampling(common);
        let mut recording = Self::new(machine, [spe, dummy]);

        let clock = [10, TICK_NS << 10, 0, 0, (1 << 56) - 1, 0x101];
        recording.record(79, 0, &Fields::default().u64s(&clock).0);
        let mut info = Fields::default().u32s(&[4, 0]);
        info = match midrs.len() as u64 {
            0 => info.u64s(&[PMU_TYPE.into(), 1]),
            cpus => info.u64s(&[2, 4, PMU_TYPE.into(), cpus]),
        };
        for (cpu, &midr) in (0..).zip(midrs) {
            info = info.u64s(&[0x1010_1010_1010_1010, cpu, 3, midr, PMU_TYPE.into(), 1024]);
        }
        recording.record(70, 0, &info.0);
        recording
    }

    /// A stretch of `cpu`'s AUX buffer, from `offset` on.
    pub fn trace(&mut self, cpu: u32, offset: u64, packets: &[u8]) -> &mut Self {
        let padded = packets.len().next_multiple_of(8);
        let body = Fields::default().u64s(&[padded as u64, offset, 0]);
        self.record(71, 0, &body.u32s(&[cpu, u32::MAX, cpu, 0]).0);
        self.data.extend_from_slice(packets);
        self.data
            .extend_from_slice(&[0; 7][..padded - packets.len()]);
        self
    }

    /// The kernel's word on a stretch: its offset, size and flags.
    pub fn aux(&mut self, time: u64, cpu: u32, stretch: [u64; 3]) -> &mut Self {
        self.sideband((11, 0), (time, cpu, 1), Fields::default().u64s(&stretch))
    }
}
