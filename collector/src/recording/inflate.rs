//! Decompresses `perf record -z`: one zstd stream, cut into records wherever it suited perf.

use std::io;

use zstd::stream::raw::{Decoder, Operation};

use super::window::Window;

/// Real recordings shrink 5 to 50 times, and some hundreds of times if they hold stack dumps.
const MOST_EXPANSION: u64 = 2000;
const ALLOWANCE_BYTES: u64 = 64 << 20;

pub struct Inflater {
    decoder: Decoder<'static>,
    input: Vec<u8>,
    input_used: usize,
    pub output: Window,
    compressed_bytes: u64,
    expanded_bytes: u64,
}

impl Inflater {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            decoder: Decoder::new()?,
            input: Vec::new(),
            input_used: 0,
            output: Window::new(),
            compressed_bytes: 0,
            expanded_bytes: 0,
        })
    }

    /// Supplies the next piece, once `expand` has used up the last.
    pub fn supply(&mut self, compressed: &[u8]) {
        compressed.clone_into(&mut self.input);
        self.input_used = 0;
    }

    /// Adds to `output`. Returns false if that takes another piece.
    pub fn expand(&mut self) -> io::Result<bool> {
        loop {
            let before = self.input_used;
            let written = self.output.refill(|space| {
                let status = self.decoder.run_on_buffers(&self.input[before..], space)?;
                self.input_used += status.bytes_read;
                Ok(status.bytes_written)
            })?;
            self.compressed_bytes += (self.input_used - before) as u64;
            self.expanded_bytes += written as u64;
            if written > 0 || self.input_used == before {
                return Ok(written > 0);
            }
        }
    }

    pub fn check_limit(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.expanded_bytes <= ALLOWANCE_BYTES + MOST_EXPANSION * self.compressed_bytes,
            "{} compressed bytes expand to over {} MiB, past the limit of {} MiB plus \
             {MOST_EXPANSION} times their size; if perf really wrote this, record again without -z",
            self.compressed_bytes,
            self.expanded_bytes >> 20,
            ALLOWANCE_BYTES >> 20,
        );
        Ok(())
    }
}
