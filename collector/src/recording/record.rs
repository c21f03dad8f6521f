//! The frame around every perf record, and checked reading of what is inside.

/// Record types.
pub mod kind {
    pub use perf_event_open_sys::bindings::{
        PERF_RECORD_AUX as AUX, PERF_RECORD_CALLCHAIN_DEFERRED as CALLCHAIN_DEFERRED,
        PERF_RECORD_CGROUP as CGROUP, PERF_RECORD_COMM as COMM, PERF_RECORD_EXIT as EXIT,
        PERF_RECORD_FORK as FORK, PERF_RECORD_ITRACE_START as ITRACE_START,
        PERF_RECORD_KSYMBOL as KSYMBOL, PERF_RECORD_LOST as LOST,
        PERF_RECORD_LOST_SAMPLES as LOST_SAMPLES, PERF_RECORD_MMAP as MMAP,
        PERF_RECORD_MMAP2 as MMAP2, PERF_RECORD_SAMPLE as SAMPLE, PERF_RECORD_SWITCH as SWITCH,
        PERF_RECORD_SWITCH_CPU_WIDE as SWITCH_CPU_WIDE, PERF_RECORD_THROTTLE as THROTTLE,
    };

    // The perf tool writes these, not the kernel.
    pub const ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const TIME_CONV: u32 = 79;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

pub const HEADER_BYTES: usize = 8;

/// One record: the type and `misc` of its `perf_event_header`, and all that follows the header.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes`, if all of it is there and its size is possible.
    #[inline]
    pub fn first_of(bytes: &'a [u8]) -> Option<Self> {
        let mut header = Bytes(bytes);
        let (kind, misc, size) = (header.u32()?, header.u16()?, header.u16()?);
        let body = bytes.get(HEADER_BYTES..size.into())?;
        Some(Self { kind, misc, body })
    }

    #[inline]
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    /// Whether the record is about the kernel, a guest's kernel or a hypervisor.
    #[inline]
    pub fn in_kernel(&self) -> bool {
        matches!(self.misc & 7, 1 | 3 | 4)
    }
}

/// A cursor over little-endian fields. Reading past the end gives `None`.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    /// Takes `count` items of `size` bytes each.
    #[inline]
    pub fn take_items(&mut self, count: u64, size: u64) -> Option<&'a [u8]> {
        self.take(count.checked_mul(size)?)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// What is left, up to the first NUL.
    pub fn until_nul(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// A string of the file header: its padded length, then its bytes.
    pub fn string(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(Bytes(self.take(length.into())?).text())
    }

    /// What is left, up to the first NUL, with invalid UTF-8 replaced.
    pub fn text(self) -> String {
        String::from_utf8_lossy(self.until_nul()).into_owned()
    }

    /// What is left, as whole words.
    #[inline]
    pub fn words(self) -> impl ExactSizeIterator<Item = u64> + Clone + 'a {
        let (words, _) = self.0.as_chunks();
        words.iter().copied().map(u64::from_le_bytes)
    }
}

/// Bits of `perf_event_attr.sample_type`.
pub mod sampled {
    use perf_event_open_sys::bindings::*;

    pub const IP: u64 = PERF_SAMPLE_IP as u64;
    pub const TID: u64 = PERF_SAMPLE_TID as u64;
    pub const TIME: u64 = PERF_SAMPLE_TIME as u64;
    pub const ADDR: u64 = PERF_SAMPLE_ADDR as u64;
    pub const READ: u64 = PERF_SAMPLE_READ as u64;
    pub const CALLCHAIN: u64 = PERF_SAMPLE_CALLCHAIN as u64;
    pub const ID: u64 = PERF_SAMPLE_ID as u64;
    pub const CPU: u64 = PERF_SAMPLE_CPU as u64;
    pub const PERIOD: u64 = PERF_SAMPLE_PERIOD as u64;
    pub const STREAM_ID: u64 = PERF_SAMPLE_STREAM_ID as u64;
    pub const RAW: u64 = PERF_SAMPLE_RAW as u64;
    pub const BRANCH_STACK: u64 = PERF_SAMPLE_BRANCH_STACK as u64;
    pub const REGS_USER: u64 = PERF_SAMPLE_REGS_USER as u64;
    pub const STACK_USER: u64 = PERF_SAMPLE_STACK_USER as u64;
    pub const WEIGHT: u64 = PERF_SAMPLE_WEIGHT as u64;
    pub const DATA_SRC: u64 = PERF_SAMPLE_DATA_SRC as u64;
    pub const IDENTIFIER: u64 = PERF_SAMPLE_IDENTIFIER as u64;
    pub const TRANSACTION: u64 = PERF_SAMPLE_TRANSACTION as u64;
    pub const REGS_INTR: u64 = PERF_SAMPLE_REGS_INTR as u64;
    pub const PHYS_ADDR: u64 = PERF_SAMPLE_PHYS_ADDR as u64;
    pub const CGROUP: u64 = PERF_SAMPLE_CGROUP as u64;
    pub const DATA_PAGE_SIZE: u64 = PERF_SAMPLE_DATA_PAGE_SIZE as u64;
    pub const CODE_PAGE_SIZE: u64 = PERF_SAMPLE_CODE_PAGE_SIZE as u64;
    pub const WEIGHT_STRUCT: u64 = PERF_SAMPLE_WEIGHT_STRUCT as u64;
}
