//! A contended cache line as a map: which thread reads and writes which of its bytes.

use std::cmp::Reverse;

use crate::contention::{Contention, Counts, Line, Sharing};

const MOST_THREADS: usize = 16;

/// The hardware does not say how wide an access was. Few are wider than this.
const USUAL_WIDTH: u64 = 8;

pub struct LineMap {
    pub title: String,
    pub bytes: u64,
    pub spans: Vec<Span>,
    /// Each thread's name, and what it did in each span. The quietest threads share the last.
    pub threads: Vec<(String, Vec<Counts>)>,
}

/// The bytes from one offset to the next.
pub struct Span {
    pub offset: u64,
    pub width: u64,
    pub sharing: Sharing,
}

impl LineMap {
    pub fn of_worst(contention: &Contention, count: usize) -> Vec<Self> {
        // A saved summary can claim any size.
        let bytes = contention.line_size.clamp(64, 256);
        let lines = contention.lines.iter().take(count);
        lines.map(|line| Self::new(line, bytes)).collect()
    }

    fn new(line: &Line, bytes: u64) -> Self {
        let offsets: Vec<_> = line.offsets.iter().filter(|it| it.offset < bytes).collect();
        let ends = offsets.iter().skip(1).map(|it| it.offset).chain([bytes]);
        let spans = offsets.iter().zip(ends).map(|(offset, end)| Span {
            offset: offset.offset,
            width: end.saturating_sub(offset.offset).clamp(1, USUAL_WIDTH),
            sharing: line.sharing_at(offset),
        });
        let row = |ids: &[(u32, u32)]| -> Vec<Counts> {
            let counts = offsets.iter().map(|offset| {
                let mut counts = Counts::default();
                let threads = offset.threads.iter();
                let threads = threads.filter(|it| ids.contains(&(it.pid, it.tid)));
                threads.for_each(|thread| counts.merge(&thread.counts));
                counts
            });
            counts.collect()
        };
        let mut ids = line.threads();
        let mut rest = Vec::new();
        if ids.len() > MOST_THREADS {
            let samples = |id| row(&[id]).iter().map(Counts::samples).max();
            ids.sort_by_cached_key(|&id| Reverse(samples(id)));
            rest = ids.split_off(MOST_THREADS - 1);
            ids.sort_unstable();
        }
        let threads = ids
            .iter()
            .map(|&id| (format!("thread {}", id.1), row(&[id])));
        let others = (!rest.is_empty()).then(|| (format!("{} more", rest.len()), row(&rest)));
        let name = line.data_symbol().or(line.mapping.as_ref());
        let name = name.map(|it| format!(" ({it})")).unwrap_or_default();
        Self {
            title: format!("Line {:#x}{name}", line.address),
            bytes,
            spans: spans.collect(),
            threads: threads.chain(others).collect(),
        }
    }
}
