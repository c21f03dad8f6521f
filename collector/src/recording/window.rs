//! A sliding buffer over a stream, from which records are read in place.

use std::io;

/// Holds several of the largest records, and stays within a core's cache.
const CAPACITY: usize = 256 << 10;

pub struct Window {
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Window {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; CAPACITY].into(),
            start: 0,
            end: 0,
        }
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) -> &[u8] {
        self.start += count;
        &self.buffer[self.start - count..self.start]
    }

    /// Lets `read` append to what is unread, and returns how much it did.
    pub fn refill(
        &mut self,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let count = read(&mut self.buffer[self.end..])?;
        self.end += count;
        Ok(count)
    }
}
