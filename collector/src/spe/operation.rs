//! One sampled operation, and the meaning of the payloads that describe it.

const ADDRESS_BITS: u64 = (1 << 56) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Load,
    Store,
    Other,
}

impl Kind {
    #[inline(always)]
    pub fn of(class: u8, detail: u8) -> Self {
        match (class, detail & 1) {
            (1, 0) => Self::Load,
            (1, _) => Self::Store,
            _ => Self::Other,
        }
    }
}

/// Addresses and latencies without a packet are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operation {
    pub kind: Option<Kind>,
    pub pc: u64,
    pub address: u64,
    pub physical_address: u64,
    pub total_cycles: u16,
    pub issue_cycles: u16,
    pub translation_cycles: u16,
    pub events: u64,
    pub data_source: Option<u64>,
    /// The thread id, where the kernel keeps it in the context register.
    pub context: Option<u32>,
    /// In ticks of the generic timer.
    pub timestamp: Option<u64>,
}

#[inline(always)]
pub fn pc(payload: u64) -> u64 {
    let (non_secure, exception_level) = (payload >> 63 == 1, payload >> 61 & 3);
    extend(payload, non_secure & matches!(exception_level, 1 | 2))
}

#[inline(always)]
pub fn virtual_address(payload: u64) -> u64 {
    extend(payload, payload >> 52 & 0xf == 0xf)
}

#[inline(always)]
pub fn physical_address(payload: u64) -> u64 {
    extend(payload, false)
}

/// Restores an address's top byte, which packets use for tags and flags.
#[inline(always)]
fn extend(payload: u64, kernel: bool) -> u64 {
    payload & ADDRESS_BITS | if kernel { !ADDRESS_BITS } else { 0 }
}
