//! One address space over time: what lay at each address, and since when.
//!
//! A mapping lasts until another one covers it. Only a file's removal matters, and only live
//! collection hears of that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use smallvec::{SmallVec, smallvec};

use super::file::MappedFile;

/// Past this many changes at one address the oldest are forgotten, and their samples are unknown.
const MAX_LAYERS: usize = 4096;

/// How many stretches of anonymous memory may lie between a global and its file's last mapping.
const BSS_SPANS: usize = 16;

/// The times of the first and the last of some samples, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct During {
    pub first: u64,
    pub last: u64,
}

impl During {
    pub fn at(time: u64) -> Self {
        let (first, last) = (time, time);
        Self { first, last }
    }
}

/// What a mapping holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    /// Nothing, or something of which no record has told. A search never gives this.
    Unknown,
    Anonymous,
    SharedAnonymous,
    Heap,
    Stack,
    /// Pages that the kernel provides, such as `[vvar]`.
    Special(Arc<str>),
    /// An address plus `bias`, wrapping, is its offset in the file.
    File {
        file: Arc<MappedFile>,
        bias: u64,
    },
}

impl Backing {
    pub fn is_private(&self) -> bool {
        matches!(self, Self::Anonymous | Self::Heap | Self::Stack)
    }

    /// The memory that a mapping of it takes, counted in ordinary mappings.
    pub fn weight(&self) -> usize {
        let name = match self {
            Self::File { file, .. } => &*file.label,
            Self::Special(name) => name,
            _ => "",
        };
        1 + name.len().saturating_sub(128) / 32
    }

    /// The same memory, `distance` higher. `distance` wraps.
    pub fn moved_by(&self, distance: u64) -> Self {
        match self {
            Self::File { file, bias } => Self::File {
                file: file.clone(),
                bias: bias.wrapping_sub(distance),
            },
            Self::Heap | Self::Stack if distance != 0 => Self::Anonymous,
            other => other.clone(),
        }
    }

    /// Tells one part of one file from all else, whatever the file is called by now.
    fn part_of_file(&self) -> Option<(Option<u64>, u64)> {
        match self {
            Self::File { file, bias } => Some((file.inode(), *bias)),
            _ => None,
        }
    }

    /// Whether code here would be a runtime's own making.
    pub fn may_be_generated(&self) -> bool {
        match self {
            Self::File { file, .. } => file.label.starts_with("/memfd:"),
            Self::Unknown | Self::Special(_) | Self::Stack => false,
            Self::Anonymous | Self::SharedAnonymous | Self::Heap => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Layer {
    since: u64,
    backing: Backing,
}

/// Addresses with one history, oldest layer first. Successive layers differ.
#[derive(Clone, Debug)]
struct Span {
    end: u64,
    /// When /proc last showed it.
    listed: u64,
    layers: SmallVec<[Layer; 1]>,
}

impl Span {
    fn backing(&self, during: During) -> Option<&Backing> {
        let known = self.layers.partition_point(|it| it.since <= during.first);
        let replaced = |next: &Layer| next.since <= during.last;
        let untimed = during.last == 0 && self.layers.len() > 1;
        if untimed || self.layers.get(known).is_some_and(replaced) {
            return None;
        }
        Some(&self.layers[known.checked_sub(1)?].backing).filter(|it| **it != Backing::Unknown)
    }

    fn top(&self) -> &Layer {
        self.layers.last().expect("a span has a layer")
    }

    /// Takes the word of /proc. If that differs from the records, nothing says since when.
    fn correct(&mut self, time: u64, backing: &Backing) {
        let top = self.layers.last_mut().expect("a span has a layer");
        if top.since > time {
            return;
        }
        if top.backing == Backing::Unknown {
            top.backing = backing.clone();
        } else if top.backing.part_of_file() != backing.part_of_file() {
            top.backing = Backing::Unknown;
        }
        self.listed = time;
        self.cover(time, backing);
    }

    fn cover(&mut self, since: u64, backing: &Backing) {
        let top = self.layers.last_mut().expect("a span has a layer");
        if top.backing == *backing || top.since > since {
            return;
        }
        // The kernel may call the heap by its name only once it has grown.
        if (&top.backing, backing) == (&Backing::Anonymous, &Backing::Heap) {
            top.backing = Backing::Heap;
            return;
        }
        // No sample comes from a gap, so a file that returns to its place never left.
        if let [.., earlier, gap] = &self.layers[..]
            && (&earlier.backing, &gap.backing) == (backing, &Backing::Unknown)
        {
            self.layers.pop();
            return;
        }
        if self.layers.len() == MAX_LAYERS {
            self.layers.drain(..MAX_LAYERS / 4);
        }
        let backing = backing.clone();
        self.layers.push(Layer { since, backing });
    }

    /// Takes in the span that follows, if nothing of use tells them apart.
    fn absorb(&mut self, next: &Self) -> bool {
        match (&mut self.layers[..], &next.layers[..]) {
            // The kernel reports all of a growing mapping again, which would leave a span each time.
            ([ours], [theirs]) if ours.backing == theirs.backing && ours.backing.is_private() => {
                ours.since = ours.since.min(theirs.since);
            }
            (ours, theirs) if ours == theirs => {}
            _ => return false,
        }
        (self.end, self.listed) = (next.end, self.listed.max(next.listed));
        true
    }
}

#[derive(Clone, Debug, Default)]
pub struct Space {
    spans: BTreeMap<u64, Span>,
    /// When the newest layer that `forget_before` has yet to flatten was added.
    changed: u64,
    /// Saves counting again for each child that shares it.
    weight: OnceLock<usize>,
}

impl Space {
    /// Records a mapping made at `time`. Returns at least the weight that this added.
    pub fn map(&mut self, range: Range<u64>, time: u64, backing: &Backing) -> usize {
        // A stack grows after the fault that needs it, so its record follows the sample.
        let fresh_since = if *backing == Backing::Stack { 0 } else { time };
        self.changed = self.changed.max(time);
        self.insert(range, backing, (fresh_since, 0), |span| {
            span.cover(time, backing)
        })
    }

    /// Records a mapping that was found in place at `time`. Where no record has told of any other,
    /// it was there all along.
    pub fn found(&mut self, range: Range<u64>, time: u64, backing: &Backing) -> usize {
        self.changed = self.changed.max(time);
        self.insert(range, backing, (0, time), |span| {
            span.correct(time, backing)
        })
    }

    /// The parts of `range` that hold files now.
    pub fn files_in(&self, range: &Range<u64>) -> SmallVec<[Range<u64>; 2]> {
        let spans = self.spans.range(..range.end).rev();
        (spans.take_while(|(_, span)| span.end > range.start))
            .filter(|(_, span)| matches!(span.top().backing, Backing::File { .. }))
            .map(|(&start, span)| start.max(range.start)..span.end.min(range.end))
            .collect()
    }

    /// Has `change` deal with the spans in `range`, and fills the gaps between them.
    fn insert(
        &mut self,
        range: Range<u64>,
        backing: &Backing,
        (since, listed): (u64, u64),
        change: impl Fn(&mut Span),
    ) -> usize {
        if range.is_empty() {
            return 0;
        }
        self.weight.take();
        let copied = self.split_at(range.start) + self.split_at(range.end);
        let mut reached = range.start;
        let mut gaps = SmallVec::<[Range<u64>; 2]>::new();
        for (&start, span) in self.spans.range_mut(range.clone()) {
            gaps.push(reached..start);
            change(span);
            reached = span.end;
        }
        gaps.push(reached..range.end);
        let added = copied + 2 * gaps.len() * backing.weight();
        for Range { start, end } in gaps.into_iter().filter(|gap| !gap.is_empty()) {
            let backing = backing.clone();
            let layers = smallvec![Layer { since, backing }];
            self.spans.insert(
                start,
                Span {
                    end,
                    listed,
                    layers,
                },
            );
        }
        self.coalesce(range);
        added
    }

    /// Returns how many layers it copied.
    fn split_at(&mut self, address: u64) -> usize {
        let below = self.spans.range_mut(..address).next_back();
        let Some((_, span)) = below.filter(|(_, span)| span.end > address) else {
            return 0;
        };
        let (upper, copied) = (span.clone(), span.layers.len());
        span.end = address;
        self.spans.insert(address, upper);
        copied
    }

    fn coalesce(&mut self, range: Range<u64>) {
        let below = self.spans.range(..range.start).next_back();
        let from = below.map_or(range.start, |(&start, _)| start);
        let mut absorbed = SmallVec::<[u64; 4]>::new();
        let mut previous: Option<&mut Span> = None;
        for (&start, span) in self.spans.range_mut(from..=range.end) {
            let joins = |it: &mut &mut Span| it.end == start && it.absorb(span);
            if previous.as_mut().is_some_and(joins) {
                absorbed.push(start);
            } else {
                previous = Some(span);
            }
        }
        for start in absorbed {
            self.spans.remove(&start);
        }
    }

    /// What lay at `address`, unless that is unknown or changed between the two times.
    pub fn backing(&self, address: u64, during: During) -> Option<&Backing> {
        let (_, span) = self.spans.range(..=address).next_back()?;
        span.backing(during).filter(|_| address < span.end)
    }

    /// An address that had the same backing as `address` at `time`, and keeps it at least as long
    /// as nothing is mapped there. Its low bits tell one backing of that place from the next.
    pub fn representative(&self, address: u64, time: u64) -> Option<u64> {
        let (start, span) = self.spans.range(..=address).next_back()?;
        let known = span.layers.partition_point(|it| it.since <= time);
        let since = span.layers[known.checked_sub(1)?].since;
        let tag = since.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52 | 1;
        start
            .checked_add(tag)
            .filter(|&it| it.max(address) < span.end)
    }

    /// Whether /proc has since shown what lay at `address`.
    pub fn was_listed(&self, address: u64, during: During) -> bool {
        let span = self.spans.range(..=address).next_back();
        span.is_some_and(|(_, it)| it.top().since <= during.first && it.listed >= during.last)
    }

    /// The file at `address`, or the one whose zero-filled globals may run on to it.
    pub fn file_at_or_below(&self, address: u64, during: During) -> Option<&Backing> {
        let mut reach = address.checked_add(1)?;
        for (&start, span) in self.spans.range(..=address).rev().take(BSS_SPANS) {
            match span.backing(during).filter(|_| span.end >= reach)? {
                Backing::Anonymous | Backing::Heap => reach = start,
                backing => return Some(backing),
            }
        }
        None
    }

    /// Whether no mapping has ever started in `range`.
    pub fn is_vacant(&self, range: Range<u64>) -> bool {
        self.spans.range(range).next().is_none()
    }

    pub fn has_history(&self) -> bool {
        self.changed != 0
    }

    /// Drops what only samples from before `time` would need. With `again`, such samples may still
    /// come, and will be unknown.
    pub fn forget_before(&mut self, time: u64, again: bool) {
        for span in self.spans.values_mut() {
            let old = span.layers.partition_point(|layer| layer.since <= time);
            if old > 0 {
                span.layers.drain(..old - 1);
                span.layers.shrink_to_fit();
                if !again {
                    span.layers[0].since = 0;
                }
            }
        }
        self.weight.take();
        (self.spans).retain(|_, it| it.layers.len() > 1 || it.top().backing != Backing::Unknown);
        self.coalesce(0..u64::MAX);
        if self.changed <= time {
            self.changed = 0;
        }
    }

    /// A measure of the memory in use.
    pub fn layers(&self) -> usize {
        let layers = self.spans.values().flat_map(|span| &span.layers);
        *(self.weight).get_or_init(|| layers.map(|layer| layer.backing.weight()).sum())
    }
}
