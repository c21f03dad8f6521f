//! `perf_mem_data_src` values as each vendor's driver builds them. The bits are written out from
//! the kernel's header, so that tests do not share a mistake with the decoder that they check.

pub const LOAD: u64 = 0x2;
pub const STORE: u64 = 0x4;

const HIT: u64 = 0x2 << 5;
const L1: u64 = 0x8 << 5 | 1 << 33;
const LFB: u64 = 0x10 << 5 | 12 << 33;
const L2: u64 = 0x20 << 5 | 2 << 33;
const L3: u64 = 0x40 << 5 | 3 << 33;
const LEGACY_LOCAL_RAM: u64 = 0x80 << 5;
const LEGACY_REMOTE_RAM: u64 = 0x100 << 5;
const LEGACY_REMOTE_CACHE: u64 = 0x800 << 5;
const ANY_CACHE: u64 = 11 << 33;
const RAM: u64 = 13 << 33;
const REMOTE: u64 = 1 << 37;
const SAME_NODE: u64 = 1 << 43;
const OTHER_NODE: u64 = 2 << 43;
const OTHER_SOCKET: u64 = 3 << 43;

const SNOOP_NA: u64 = 0x1 << 19;
const SNOOP_NONE: u64 = 0x2 << 19;
const SNOOP_HIT: u64 = 0x4 << 19;
const SNOOP_MISS: u64 = 0x8 << 19;
const SNOOP_HITM: u64 = 0x10 << 19;

/// An Intel source needs an op, a TLB outcome and a blocking outcome added to it.
pub mod intel {
    use super::*;

    pub const L1_HIT: u64 = L1 | HIT | SNOOP_NONE;
    pub const FILL_BUFFER: u64 = LFB | HIT | SNOOP_NONE;
    pub const L2_HIT: u64 = L2 | HIT | SNOOP_NONE;
    pub const L3_HIT: u64 = L3 | HIT | SNOOP_NONE;
    pub const L3_HITM: u64 = L3 | HIT | SNOOP_HITM;
    pub const LOCAL_RAM: u64 = LEGACY_LOCAL_RAM | RAM | HIT | SNOOP_MISS;
    pub const REMOTE_RAM: u64 = RAM | REMOTE | HIT | SNOOP_MISS;
    pub const REMOTE_HITM: u64 = ANY_CACHE | REMOTE | HIT | SNOOP_HITM;

    pub const TLB_HIT: u64 = 0x1a << 26;
    pub const TLB_MISS: u64 = 0x14 << 26;
    pub const LOCKED: u64 = 0x2 << 24;
    pub const UNBLOCKED: u64 = 0x1 << 40;
    pub const BLOCKED_BY_DATA: u64 = 0x2 << 40;
    pub const BLOCKED_BY_ADDRESS: u64 = 0x4 << 40;

    /// The usual rest of a load.
    pub const PLAIN_LOAD: u64 = LOAD | TLB_HIT | UNBLOCKED;
    /// A whole store that hit L1, up to Ice Lake.
    pub const OLD_STORE: u64 = 0x1e_0508_0144;
}

/// An IBS source needs an op added to it.
pub mod amd {
    use super::*;

    const REST: u64 = 0x1 << 24 | 0xa << 26;
    pub const L1_HIT: u64 = L1 | HIT | SNOOP_NA | REST;
    pub const L2_HIT: u64 = L2 | HIT | SNOOP_NA | REST;
    pub const L3_HIT: u64 = L3 | HIT | SNOOP_NA | REST;
    pub const LOCAL_RAM: u64 = LEGACY_LOCAL_RAM | RAM | HIT | SNOOP_NA | REST;
    pub const REMOTE_RAM: u64 =
        LEGACY_REMOTE_RAM | RAM | REMOTE | OTHER_NODE | HIT | SNOOP_NA | REST;
    pub const REMOTE_HITM: u64 =
        LEGACY_REMOTE_CACHE | ANY_CACHE | REMOTE | OTHER_NODE | HIT | SNOOP_HITM | REST;

    /// Linux 6.1 gives only the legacy level bits.
    pub const fn on_linux_6_1(source: u64) -> u64 {
        source & ((1 << 33) - 1)
    }
}

/// A POWER source needs an op added to it.
pub mod power {
    use super::*;

    pub const L1_HIT: u64 = L1 | HIT | SNOOP_HIT;
    pub const L2_HIT: u64 = L2 | HIT | SNOOP_HIT;
    pub const L3_HIT: u64 = L3 | HIT | SNOOP_HIT;
    /// Marked remote, though it is on the same node.
    pub const OTHER_CORE_HITM: u64 = L2 | REMOTE | SAME_NODE | HIT | SNOOP_HITM;
    pub const LOCAL_RAM_BEFORE_POWER10: u64 = LEGACY_LOCAL_RAM | HIT | SNOOP_HIT;
    pub const REMOTE_RAM_BEFORE_POWER10: u64 = LEGACY_REMOTE_RAM | HIT | SNOOP_HIT;
    pub const LOCAL_RAM: u64 = LEGACY_LOCAL_RAM | RAM | HIT | SNOOP_HIT;
    pub const REMOTE_RAM: u64 = LEGACY_REMOTE_RAM | RAM | REMOTE | OTHER_SOCKET | HIT | SNOOP_HIT;
}
