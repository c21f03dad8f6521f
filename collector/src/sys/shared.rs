//! Memory that the kernel reads and writes while we do.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU8, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};

/// A shared, writable mapping of a BPF array or a perf buffer, seen only through atomics.
pub struct SharedWords(MmapRaw);

impl SharedWords {
    pub fn map(fd: BorrowedFd<'_>, offset: u64, bytes: usize) -> io::Result<Self> {
        let mapping = MmapOptions::new()
            .offset(offset)
            .len(bytes)
            .map_raw(fd.as_raw_fd());
        mapping.map(Self)
    }

    /// The same memory by the byte. Use either this or the words on one mapping, not both.
    pub fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: As for `deref`.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len()) }
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: The mapping is page-aligned, lives as long as `self` and cannot shrink, and
        // atomics allow the kernel to write meanwhile.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}
