//! Call chains, and the user's halves of them that `--call-graph fp,defer` records separately.

use foldhash::HashMap;
use perf_event_open_sys::bindings::{PERF_CONTEXT_MAX, PERF_CONTEXT_USER_DEFERRED};

use super::record::Bytes;

/// Several rounds of a large host.
const GENERATION_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 64;

#[derive(Default)]
pub struct Stacks {
    /// By cookie, the newer generation first. Any number of samples can share one.
    deferred: [HashMap<u64, Box<[u64]>>; 2],
    newer_bytes: usize,
}

impl Stacks {
    /// Reads a `CALLCHAIN_DEFERRED` record, which comes when its thread leaves the kernel.
    pub fn add_deferred(&mut self, mut bytes: Bytes) -> Option<()> {
        let (cookie, count) = (bytes.u64()?, bytes.u64()?);
        let chain = bytes.take_items(count, 8)?;
        if self.newer_bytes > GENERATION_BYTES {
            self.deferred = [HashMap::default(), std::mem::take(&mut self.deferred[0])];
            self.newer_bytes = 0;
        }
        self.newer_bytes += ENTRY_BYTES + chain.len();
        self.deferred[0].insert(cookie, Bytes(chain).words().filter(is_frame).collect());
        Some(())
    }

    /// Puts a sample's return addresses in `frames`, innermost first.
    pub fn read(&self, callchain: Bytes, frames: &mut Vec<u64>) {
        let mut words = callchain.words();
        frames.clear();
        let own = words
            .by_ref()
            .take_while(|&word| word != PERF_CONTEXT_USER_DEFERRED);
        frames.extend(own.filter(is_frame));
        if let Some(cookie) = words.next() {
            let deferred = self.deferred.iter().find_map(|it| it.get(&cookie));
            frames.extend(deferred.into_iter().flatten());
        }
    }
}

/// The other words say whose frames follow.
fn is_frame(word: &u64) -> bool {
    *word < PERF_CONTEXT_MAX
}
