//! Timed bursts of page faults, for benchmarks.

use std::io;
use std::time::Instant;

use anyhow::Result;
use memmap2::{MmapMut, UncheckedAdvice};

use crate::faults::{page_size, touch_pages};

/// Few enough to stay in the caches, so that clearing pages does not drown what is measured.
const PAGES: usize = 64;

/// For each line of input, take COUNT page faults and print the nanoseconds that they took.
#[derive(clap::Args)]
pub struct Bursts {
    count: usize,
}

impl Bursts {
    #[allow(unsafe_code)]
    pub fn run(&self) -> Result<()> {
        let mut memory = MmapMut::map_anon(PAGES * page_size())?;
        for _ in io::stdin().lines() {
            let began = Instant::now();
            for _ in 0..self.count / PAGES {
                touch_pages(&mut memory, page_size());
                // SAFETY: Nothing borrows the memory, and its contents are not needed.
                unsafe { memory.unchecked_advise(UncheckedAdvice::DontNeed)? };
            }
            println!("{}", began.elapsed().as_nanos());
        }
        Ok(())
    }
}
