//! `perf_mem_data_src`, the word in which a CPU says how an access was served.

/// A bit field of the word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    pub shift: u32,
    pub width: u32,
}

impl Bits {
    const fn at(shift: u32, width: u32) -> Self {
        Self { shift, width }
    }

    /// The field's bits in their place in the word.
    pub const fn mask(self) -> u64 {
        self.place((1 << self.width) - 1)
    }

    /// A value of the field in its place in the word.
    pub const fn place(self, value: u64) -> u64 {
        value << self.shift
    }
}

/// Declares one module per field, with `BITS` and the field's unshifted values.
macro_rules! fields {
    ($($(#[$doc:meta])* $field:ident @ $shift:literal + $width:literal { $($name:ident = $value:literal),* })*) => {$(
        $(#[$doc])*
        pub mod $field {
            pub const BITS: super::Bits = super::Bits::at($shift, $width);
            $(pub const $name: u64 = $value;)*
        }
    )*};
}

fields! {
    op @ 0 + 5 { NA = 1, LOAD = 2, STORE = 4, PREFETCH = 8, EXEC = 0x10 }
    /// The legacy level mask, which also holds hit and miss for both encodings.
    lvl @ 5 + 14 {
        NA = 1, HIT = 2, MISS = 4, L1 = 8, LFB = 0x10, L2 = 0x20, L3 = 0x40, LOCAL_RAM = 0x80,
        REMOTE_RAM1 = 0x100, REMOTE_RAM2 = 0x200, REMOTE_CACHE1 = 0x400, REMOTE_CACHE2 = 0x800,
        IO = 0x1000, UNCACHED = 0x2000
    }
    snoop @ 19 + 5 { NA = 1, NONE = 2, HIT = 4, MISS = 8, HITM = 0x10 }
    lock @ 24 + 2 { NA = 1, LOCKED = 2 }
    tlb @ 26 + 7 { NA = 1, HIT = 2, MISS = 4, L1 = 8, L2 = 0x10, WALKER = 0x20, FAULT = 0x40 }
    /// The level as a number: the values of [`super::Level`], or 0 when unset.
    lvl_num @ 33 + 4 {}
    remote @ 37 + 1 { REMOTE = 1 }
    snoopx @ 38 + 2 { FWD = 1, PEER = 2 }
    blocked @ 40 + 3 { NA = 1, DATA = 2, ADDR = 4 }
    /// One more than perf's `hopsN`, or 0 when unset.
    hops @ 43 + 3 { SAME_NODE = 1, SAME_SOCKET = 2, SAME_BOARD = 3, OTHER_BOARD = 4 }
    region @ 46 + 5 {}
    reserved @ 51 + 13 {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Op {
    Load,
    Store,
    Prefetch,
    Exec,
    NotAvailable,
}

/// Where an access was served, numbered as `lvl_num` is. The order is not one of distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Level {
    L1 = 1,
    L2,
    L3,
    L4,
    L2MissBuffer,
    MemorySideCache,
    L0,
    Uncached,
    Cxl,
    Io,
    AnyCache,
    FillBuffer,
    Ram,
    Pmem,
    NotAvailable,
}

impl Level {
    /// Every level, nearest first.
    pub const ALL: [Self; 15] = [
        Self::L0,
        Self::L1,
        Self::FillBuffer,
        Self::L2,
        Self::L2MissBuffer,
        Self::L3,
        Self::L4,
        Self::AnyCache,
        Self::MemorySideCache,
        Self::Ram,
        Self::Cxl,
        Self::Pmem,
        Self::Io,
        Self::Uncached,
        Self::NotAvailable,
    ];

    /// The level with this `lvl_num`.
    #[inline(always)]
    pub const fn from_number(number: u64) -> Self {
        match number {
            1 => Self::L1,
            2 => Self::L2,
            3 => Self::L3,
            4 => Self::L4,
            5 => Self::L2MissBuffer,
            6 => Self::MemorySideCache,
            7 => Self::L0,
            8 => Self::Uncached,
            9 => Self::Cxl,
            10 => Self::Io,
            11 => Self::AnyCache,
            12 => Self::FillBuffer,
            13 => Self::Ram,
            14 => Self::Pmem,
            _ => Self::NotAvailable,
        }
    }

    /// This level's bit in [`DataSrc::class`].
    pub const fn class_bit(self) -> u64 {
        1 << self as u8
    }
}

/// How far the data came, in terms that mean the same on every vendor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Locality {
    /// This core's caches, a shared cache, or this node's memory.
    Own,
    /// Another core's cache on this node.
    Peer,
    RemoteNode,
    Unknown,
}

impl Locality {
    pub const ALL: [Self; 4] = [Self::Own, Self::Peer, Self::RemoteNode, Self::Unknown];

    /// This locality's bit in [`DataSrc::class`].
    pub const fn class_bit(self) -> u64 {
        1 << (20 + self as u8)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DataSrc(pub u64);

impl DataSrc {
    /// What the kernel stores when the driver reports nothing.
    pub const NOT_AVAILABLE: Self = Self(0x1e_0508_0021);
    /// The bit of [`Self::class`] which says that the level was missed, not hit.
    pub const CLASS_MISS: u64 = 1 << 16;

    #[inline(always)]
    pub const fn get(self, bits: Bits) -> u64 {
        (self.0 & bits.mask()) >> bits.shift
    }

    /// Whether any of `values` is set in a mask field.
    #[inline(always)]
    pub const fn has(self, bits: Bits, values: u64) -> bool {
        self.0 & bits.place(values) != 0
    }

    /// POWER sets N/A beside the operation when it has no source, so N/A is tested last.
    #[inline(always)]
    pub const fn op(self) -> Op {
        match self.get(op::BITS) {
            bits if bits & op::LOAD != 0 => Op::Load,
            bits if bits & op::STORE != 0 => Op::Store,
            bits if bits & op::PREFETCH != 0 => Op::Prefetch,
            bits if bits & op::EXEC != 0 => Op::Exec,
            _ => Op::NotAvailable,
        }
    }

    #[inline(always)]
    pub const fn as_store(self) -> Self {
        Self(self.0 & !op::BITS.mask() | op::BITS.place(op::STORE))
    }

    /// The level from whichever encoding the CPU used. See [`Self::missed`].
    #[inline(always)]
    pub const fn level(self) -> Level {
        let numbered = Level::from_number(self.get(lvl_num::BITS));
        match self.get(lvl::BITS) {
            // Before Skylake, shared remote RAM is numbered L3.
            bits if bits & (lvl::REMOTE_RAM1 | lvl::REMOTE_RAM2) != 0
                && matches!(numbered, Level::L3 | Level::NotAvailable) =>
            {
                Level::Ram
            }
            _ if !matches!(numbered, Level::NotAvailable) => numbered,
            // Tested before L3, which Zen 2 and 3 set beside it.
            bits if bits & (lvl::REMOTE_CACHE1 | lvl::REMOTE_CACHE2) != 0 => Level::AnyCache,
            bits if bits & lvl::L1 != 0 => Level::L1,
            bits if bits & lvl::LFB != 0 => Level::FillBuffer,
            bits if bits & lvl::L2 != 0 => Level::L2,
            bits if bits & lvl::L3 != 0 => Level::L3,
            bits if bits & lvl::LOCAL_RAM != 0 => Level::Ram,
            bits if bits & lvl::IO != 0 => Level::Io,
            bits if bits & lvl::UNCACHED != 0 => Level::Uncached,
            _ => Level::NotAvailable,
        }
    }

    /// Whether [`Self::level`] is the last level known to have missed, not the one that served.
    #[inline(always)]
    pub const fn missed(self) -> bool {
        self.get(lvl::BITS) & (lvl::HIT | lvl::MISS) == lvl::MISS
    }

    #[inline(always)]
    pub const fn locality(self) -> Locality {
        let hops = self.get(hops::BITS);
        let remote_cache = self.has(lvl::BITS, lvl::REMOTE_CACHE1);
        // AMD and HiSilicon use "remote cache, 1 hop" for a neighbour on the same node. Intel
        // means another socket, and before Linux 4.14 set no remote flag to tell them apart;
        // of the three, only those samples have no level number and a lock field of 0.
        let old_intel = self.get(lvl_num::BITS) == 0 && self.get(lock::BITS) == 0;
        let far = lvl::REMOTE_RAM1 | lvl::REMOTE_RAM2 | lvl::REMOTE_CACHE2;
        if hops == hops::SAME_NODE {
            Locality::Peer
        } else if hops != 0
            || self.has(remote::BITS, remote::REMOTE)
            || self.has(lvl::BITS, far)
            || (remote_cache && old_intel)
        {
            Locality::RemoteNode
        } else if remote_cache || self.contended() || self.has(snoopx::BITS, snoopx::FWD) {
            Locality::Peer
        } else if self.missed() || matches!(self.level(), Level::NotAvailable) {
            Locality::Unknown
        } else {
            Locality::Own
        }
    }

    /// Whether the line came from another core's cache: HITM, or a peer snoop on Arm.
    #[inline(always)]
    pub const fn contended(self) -> bool {
        self.has(snoop::BITS, snoop::HITM) || self.has(snoopx::BITS, snoopx::PEER)
    }

    pub const fn locked(self) -> bool {
        self.has(lock::BITS, lock::LOCKED)
    }

    pub const fn tlb_missed(self) -> bool {
        self.has(tlb::BITS, tlb::MISS)
    }

    pub const fn blocked(self) -> bool {
        self.has(blocked::BITS, blocked::DATA | blocked::ADDR)
    }

    /// Level, miss and locality as one bit each, so that a filter tests them with a mask.
    #[inline(always)]
    pub const fn class(self) -> u64 {
        let miss = if self.missed() { Self::CLASS_MISS } else { 0 };
        self.level().class_bit() | miss | self.locality().class_bit()
    }
}

#[cfg(test)]
mod tests {
    use super::Level::{AnyCache, Cxl, L1, L2, L3, NotAvailable, Ram};
    use super::Locality::{Own, Peer, RemoteNode, Unknown};
    use super::*;

    /// Each case is what a driver writes: legacy bits, level number, remote flag, hops and lock.
    #[test]
    fn normalises_what_each_driver_writes() {
        use lvl::{HIT, LOCAL_RAM, MISS, NA, REMOTE_CACHE1, REMOTE_CACHE2, REMOTE_RAM1};
        for (case, fields, level, locality) in [
            (
                "Ivy Bridge L1, old kernel",
                [HIT | lvl::L1, 0, 0, 0, 0],
                L1,
                Own,
            ),
            (
                "Ivy Bridge remote cache, old kernel",
                [HIT | REMOTE_CACHE1, 0, 0, 0, 0],
                AnyCache,
                RemoteNode,
            ),
            (
                "Haswell shared remote RAM",
                [HIT | REMOTE_RAM1, 3, 1, 0, 0],
                Ram,
                RemoteNode,
            ),
            ("Skylake remote RAM", [HIT, 13, 1, 0, 0], Ram, RemoteNode),
            (
                "Intel unknown source",
                [MISS | lvl::L3, 3, 0, 0, 0],
                L3,
                Unknown,
            ),
            (
                "Zen 2 neighbour, 6.1",
                [HIT | lvl::L3 | REMOTE_CACHE1, 0, 0, 0, 1],
                AnyCache,
                Peer,
            ),
            (
                "Zen 4 near CCX",
                [HIT | REMOTE_CACHE1, 11, 1, 1, 1],
                AnyCache,
                Peer,
            ),
            (
                "Zen 4 far CCX",
                [HIT | REMOTE_CACHE2, 11, 1, 2, 1],
                AnyCache,
                RemoteNode,
            ),
            ("Zen 4 CXL", [0, 9, 0, 0, 1], Cxl, Own),
            ("IBS store", [NA, 15, 0, 0, 1], NotAvailable, Unknown),
            (
                "POWER another core's L2",
                [HIT | lvl::L2, 2, 1, 1, 0],
                L2,
                Peer,
            ),
            ("POWER9 local RAM", [HIT | LOCAL_RAM, 0, 0, 0, 0], Ram, Own),
            (
                "SPE other chip",
                [NA, 15, 1, 0, 0],
                NotAvailable,
                RemoteNode,
            ),
        ] {
            let places = [
                lvl::BITS,
                lvl_num::BITS,
                remote::BITS,
                hops::BITS,
                lock::BITS,
            ];
            let source = DataSrc(places.iter().zip(fields).map(|(at, it)| at.place(it)).sum());
            assert_eq!(
                (source.level(), source.locality()),
                (level, locality),
                "{case}"
            );
        }
    }
}
