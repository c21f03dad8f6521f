//! Converts SPE timestamps, in timer ticks, to the nanoseconds of perf's other records.

use crate::recording::record::Bytes;

/// The kernel's conversion, from an event's control page or a `TIME_CONV` record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    pub shift: u16,
    pub multiplier: u32,
    pub zero_ns: u64,
    /// A counter narrower than 64 bits is read relative to `base_ticks`, under `mask`.
    pub base_ticks: u64,
    pub mask: u64,
}

impl Clock {
    /// Reads the body of a `TIME_CONV` record, whose last three fields came with Linux 5.10.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut bytes = Bytes(body);
        let mut clock = Self {
            shift: bytes.u64()?.try_into().ok()?,
            multiplier: bytes.u64()?.try_into().ok()?,
            zero_ns: bytes.u64()?,
            base_ticks: 0,
            mask: u64::MAX,
        };
        if let (Some(base_ticks), Some(mask), Some(&[_, short])) =
            (bytes.u64(), bytes.u64(), bytes.take(2))
            && short != 0
        {
            (clock.base_ticks, clock.mask) = (base_ticks, mask);
        }
        (clock.multiplier != 0).then_some(clock)
    }

    #[inline]
    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        let ticks = (ticks.wrapping_sub(self.base_ticks) & self.mask).wrapping_add(self.base_ticks);
        let scaled = (u128::from(ticks) * u128::from(self.multiplier)) >> (self.shift & 127);
        self.zero_ns.wrapping_add(scaled as u64)
    }
}
