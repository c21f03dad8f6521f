//! Says in a `data_src` word how an SPE operation was served.
//!
//! The data-source packet knows best, but each designer numbers it differently. The event bits
//! are architectural, and fill in what it leaves open.

use memlens_common::data_src::{lvl, lvl_num, op, remote, snoop, snoopx, tlb};
use memlens_common::{DataSrc, Level};

use super::operation::{Kind, Operation};

/// Bits of the events packet.
mod event {
    pub const L1_ACCESS: u64 = 1 << 2;
    pub const L1_REFILL: u64 = 1 << 3;
    pub const TLB_ACCESS: u64 = 1 << 4;
    pub const TLB_WALK: u64 = 1 << 5;
    pub const LLC_ACCESS: u64 = 1 << 8;
    pub const LLC_MISS: u64 = 1 << 9;
    pub const REMOTE: u64 = 1 << 10;
    pub const L2_ACCESS: u64 = 1 << 19;
    pub const L2_MISS: u64 = 1 << 20;
    pub const MODIFIED: u64 = 1 << 21;
    pub const RECENTLY_FETCHED: u64 = 1 << 22;
    pub const SNOOPED: u64 = 1 << 23;
}

const fn level(legacy: u64, number: Level) -> u64 {
    lvl::BITS.place(legacy) | lvl_num::BITS.place(number as u64)
}

const L1: u64 = level(lvl::L1, Level::L1);
const L2: u64 = level(lvl::L2, Level::L2);
const L3: u64 = level(lvl::L3, Level::L3);
const RAM: u64 = level(lvl::LOCAL_RAM, Level::Ram);
const NO_LEVEL: u64 = level(lvl::NA, Level::NotAvailable);
const HIT: u64 = lvl::BITS.place(lvl::HIT);
const MISS: u64 = lvl::BITS.place(lvl::MISS);
const REMOTE: u64 = remote::BITS.place(remote::REMOTE);
const SNOOP_UNKNOWN: u64 = snoop::BITS.place(snoop::NA);
const SNOOP_NONE: u64 = snoop::BITS.place(snoop::NONE);
const SNOOP_HIT: u64 = snoop::BITS.place(snoop::HIT);
const HITM: u64 = snoop::BITS.place(snoop::HITM);
const PEER: u64 = snoopx::BITS.place(snoopx::PEER);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Numbering {
    Arm,
    AmpereOne,
    HiSilicon,
}

impl Numbering {
    /// Sources come in no order that a branch could foresee, so they are looked up.
    #[inline(always)]
    fn decode(self, source: u64) -> u64 {
        use Numbering::{AmpereOne, Arm, HiSilicon};
        static TABLES: [[u64; 32]; 3] = [Arm.table(), AmpereOne.table(), HiSilicon.table()];
        *TABLES[self as usize].get(source as usize).unwrap_or(&0)
    }

    const fn table(self) -> [u64; 32] {
        let (mut table, mut source) = ([0; 32], 0);
        while source < table.len() {
            table[source] = self.meaning(source);
            source += 1;
        }
        table
    }

    const fn meaning(self, source: usize) -> u64 {
        use Numbering::{AmpereOne, Arm, HiSilicon};
        let other_cluster = level(lvl::REMOTE_CACHE1, Level::L3) | HIT | PEER;
        let other_socket = level(lvl::REMOTE_CACHE2, Level::AnyCache) | REMOTE | PEER;
        match (self, source) {
            (Arm, 0x0) | (AmpereOne, 0x8) | (HiSilicon, 18) => L1 | HIT | SNOOP_NONE,
            (Arm, 0x8) | (AmpereOne, 0x9) | (HiSilicon, 16) => L2 | HIT | SNOOP_NONE,
            (Arm, 0x9) | (AmpereOne, 0x0) | (HiSilicon, 0) => L2 | HIT | PEER,
            (Arm, 0xa | 0xc) => L3 | HIT | PEER,
            (Arm, 0xb) | (AmpereOne, 0x3) | (HiSilicon, 2) => L3 | HIT | SNOOP_HIT,
            (Arm, 0xd) | (AmpereOne, 0x5) => NO_LEVEL | REMOTE | PEER,
            (Arm, 0xe) | (AmpereOne, 0x7) | (HiSilicon, 8) => RAM | HIT | SNOOP_NONE,
            (HiSilicon, 1) => L2 | HIT | PEER | HITM,
            (HiSilicon, 3) => L3 | HIT | HITM,
            (HiSilicon, 4) => other_cluster,
            (HiSilicon, 5) => other_cluster | HITM,
            (HiSilicon, 6) => other_socket,
            (HiSilicon, 7) => other_socket | HITM,
            (HiSilicon, 9) => level(lvl::REMOTE_RAM1, Level::Ram) | HIT | REMOTE,
            (HiSilicon, 13) => level(lvl::IO, Level::Io) | HIT | SNOOP_NONE,
            (HiSilicon, 17) => L2 | HIT | HITM,
            _ => 0,
        }
    }
}

/// What is known about one kind of core. By default, nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Core {
    numbering: Option<Numbering>,
    has_snooped_event: bool,
}

impl Core {
    /// `event_filter` is the PMU's capability of that name, or 0 where the kernel has none.
    pub fn new(midr: u64, event_filter: u64) -> Self {
        let numbering = match (midr >> 24 & 0xff, midr >> 4 & 0xfff) {
            // Neoverse N1, N2, V1, V2 and V3.
            (0x41, 0xd0c | 0xd49 | 0xd40 | 0xd4f | 0xd84)
            // Cortex-A78C, A715, A720, A720AE and A725.
            | (0x41, 0xd4b | 0xd4d | 0xd81 | 0xd89 | 0xd87)
            // Cortex-X1, X1C, X3, X4 and X925.
            | (0x41, 0xd44 | 0xd4c | 0xd4e | 0xd82 | 0xd85)
            // NVIDIA Olympus.
            | (0x4e, 0x010) => Some(Numbering::Arm),
            (0xc0, 0xac4) => Some(Numbering::AmpereOne),
            (0x48, 0xd06) => Some(Numbering::HiSilicon),
            _ => None,
        };
        Self {
            numbering,
            has_snooped_event: event_filter & event::SNOOPED != 0,
        }
    }

    /// Whether it can tell that a load came from another core.
    pub fn reports_snoops(self) -> bool {
        self.numbering.is_some() || self.has_snooped_event
    }

    #[inline(always)]
    pub fn data_src(self, operation: &Operation) -> DataSrc {
        let has = |bits: u64| operation.events & bits != 0;
        let mut word = match (operation.kind, self.numbering, operation.data_source) {
            (Some(Kind::Store), Some(_), _) => op::STORE | NO_LEVEL | SNOOP_UNKNOWN,
            (Some(Kind::Store), None, _) => op::STORE | store_level(operation.events),
            (Some(Kind::Load), Some(numbering), Some(source)) => {
                op::LOAD | numbering.decode(source)
            }
            (Some(Kind::Load), ..) => op::LOAD,
            _ => return DataSrc::NOT_AVAILABLE,
        };
        if word & lvl::BITS.mask() == 0 {
            word |= load_level(operation.events);
        }
        if word & snoop::BITS.mask() == 0 {
            word |= match has(event::SNOOPED) {
                true if has(event::MODIFIED) => HITM,
                true => SNOOP_HIT,
                false if word & PEER != 0 => 0,
                false if self.has_snooped_event => SNOOP_NONE,
                false => SNOOP_UNKNOWN,
            };
        }
        if has(event::REMOTE) {
            word |= REMOTE;
        }
        if has(event::TLB_WALK) {
            word |= tlb::BITS.place(tlb::WALKER | tlb::MISS);
        } else if has(event::TLB_ACCESS) {
            word |= tlb::BITS.place(tlb::WALKER | tlb::HIT);
        }
        DataSrc(word)
    }
}

/// The innermost hit, or else the outermost miss.
fn load_level(events: u64) -> u64 {
    use event::*;
    let hit = |access, miss| events & (access | miss) == access;
    match events {
        _ if hit(L1_ACCESS, L1_REFILL) => L1 | HIT,
        _ if hit(RECENTLY_FETCHED, 0) => level(lvl::LFB, Level::FillBuffer) | HIT,
        _ if hit(L2_ACCESS, L2_MISS) => L2 | HIT,
        _ if hit(LLC_ACCESS, LLC_MISS) => L3 | HIT,
        _ if events & LLC_MISS != 0 => L3 | MISS,
        _ if events & L2_MISS != 0 => L2 | MISS,
        _ if events & L1_REFILL != 0 => L1 | MISS,
        _ => NO_LEVEL,
    }
}

/// The outermost cache that the store reached.
fn store_level(events: u64) -> u64 {
    use event::*;
    let caches = [
        (L3, LLC_ACCESS, LLC_MISS),
        (L2, L2_ACCESS, L2_MISS),
        (L1, L1_ACCESS, L1_REFILL),
    ];
    match caches.iter().find(|it| events & (it.1 | it.2) != 0) {
        Some((level, _, miss)) if events & miss != 0 => level | MISS,
        Some((level, ..)) => level | HIT,
        None => NO_LEVEL,
    }
}
