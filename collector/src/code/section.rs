//! Reads parts of a section of a file whose owner may change it at any moment.
//!
//! Everything is copied before it is looked at. In a mapping, the owner could change what has been
//! checked, or cut the file short and end memlens with SIGBUS.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::read::ZlibDecoder;
use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};
use rustix::fs::{MemfdFlags, memfd_create};

use super::elf::Extent;

/// A compressed section is unpacked into memory, all at once.
const MAX_UNPACKED_BYTES: u64 = 64 << 20;
const MAX_STRING_BYTES: u64 = 16 << 10;

/// Reading consumes it from the front.
#[derive(Clone)]
pub struct Section {
    file: Arc<File>,
    range: Range<u64>,
    /// The memory that it takes.
    pub unpacked_bytes: usize,
}

impl Section {
    pub fn open(file: &Arc<File>, extent: &Extent) -> Option<Self> {
        let stored = Self {
            file: file.clone(),
            range: extent.range.clone(),
            unpacked_bytes: 0,
        };
        let Some((method, size)) = extent.packing else {
            return Some(stored);
        };
        if size.max(stored.size()) > MAX_UNPACKED_BYTES {
            return None;
        }
        let unpacked: Box<dyn Read> = match method {
            ELFCOMPRESS_ZLIB => Box::new(ZlibDecoder::new(stored)),
            ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::new(stored).ok()?),
            _ => return None,
        };
        Some(Self {
            file: in_memory(unpacked.take(size))?.into(),
            range: 0..size,
            unpacked_bytes: size as usize,
        })
    }

    pub fn size(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }

    /// What follows `offset`.
    pub fn after(&self, offset: u64) -> Self {
        let mut rest = self.clone();
        rest.range.start = rest.range.start.saturating_add(offset);
        rest
    }

    /// The bytes from `offset` up to the next zero.
    pub fn string(&self, offset: u64) -> Option<Vec<u8>> {
        let mut reader = BufReader::with_capacity(256, self.after(offset).take(MAX_STRING_BYTES));
        let mut text = Vec::new();
        reader.read_until(0, &mut text).ok()?;
        text.pop_if(|last| *last == 0);
        (!text.is_empty()).then_some(text)
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size().min(buffer.len() as u64) as usize;
        let length = self.file.read_at(&mut buffer[..wanted], self.range.start)?;
        self.range.start += length as u64;
        Ok(length)
    }
}

/// A file without a name that holds these bytes.
pub fn in_memory(mut bytes: impl Read) -> Option<File> {
    let mut file = File::from(memfd_create("memlens", MemfdFlags::CLOEXEC).ok()?);
    io::copy(&mut bytes, &mut file).ok()?;
    Some(file)
}
