//! Small workloads whose use of memory is known in advance.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use memmap2::{Advice, MmapMut};

/// Links are this far apart, so that no two share a line or a pair of prefetched lines.
const LINK_WORDS: usize = 128 / size_of::<usize>();

/// A cycle of links in an order that prefetchers cannot guess. Each load needs the one before.
pub struct Chase(Vec<usize>);

impl Chase {
    pub fn covering(bytes: usize) -> Self {
        let words = bytes.next_power_of_two() / size_of::<usize>();
        let links = words / LINK_WORDS;
        let mut next = vec![0; words];
        for link in 0..links {
            // Modulo a power of two, a multiplier of 4k + 1 and an odd increment visit every link.
            let following = link.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) % links;
            next[link * LINK_WORDS] = following * LINK_WORDS;
        }
        Self(next)
    }

    pub fn run(&self, stop: &AtomicBool) {
        let mut at = 0;
        while !stop.load(Relaxed) {
            for _ in 0..4096 {
                at = self.0[at];
            }
        }
        black_box(at);
    }
}

/// Two counters in one cache line: false sharing, once two threads have one each.
#[derive(Default)]
#[repr(align(128))]
pub struct SharedLine([AtomicU64; 2]);

impl SharedLine {
    pub fn run(&self, thread: usize, stop: &AtomicBool) {
        while !stop.load(Relaxed) {
            for _ in 0..4096 {
                self.0[thread].fetch_add(1, Relaxed);
            }
        }
    }
}

/// Pages that have never been touched, so that each takes one fault.
pub struct FreshPages(MmapMut);

impl FreshPages {
    pub const COUNT: usize = 2000;

    pub fn new() -> Result<Self> {
        let pages = MmapMut::map_anon(Self::COUNT * rustix::param::page_size())?;
        // This fails only on a kernel without huge pages, where it is not needed.
        pages.advise(Advice::NoHugePage).ok();
        Ok(Self(pages))
    }

    pub fn addresses(&self) -> Range<usize> {
        let range = self.0.as_ptr_range();
        range.start.addr()..range.end.addr()
    }

    pub fn touch(&mut self) {
        for page in self.0.chunks_mut(rustix::param::page_size()) {
            page[0] = 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chase_visits_every_link_before_it_repeats() {
        for bytes in [8 << 10, 4 << 20] {
            let Chase(next) = Chase::covering(bytes);
            let tour = std::iter::successors(Some(next[0]), |&at| (at != 0).then(|| next[at]));
            assert_eq!(tour.take(bytes).count(), bytes / 128);
        }
    }
}
