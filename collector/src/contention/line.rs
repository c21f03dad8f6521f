//! One cache line, and for each offset in it the threads, CPUs and code that touched it.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Counts;
use super::json::{hex, optional_hex};

/// At one offset. Beyond these the lightest give way, and only the offset's own counts are whole.
const MAX_THREADS: usize = 128;
const MAX_SITES: usize = 32;

/// What makes accesses on one host those of the same line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LineId {
    Virtual {
        pid: Option<u32>,
        born: u64,
        address: u64,
    },
    Physical(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    /// Virtual, in the process `pid`. Other processes may have the line elsewhere.
    #[serde(with = "hex")]
    pub address: u64,
    #[serde(with = "optional_hex")]
    pub physical_address: Option<u64>,
    pub host: Arc<str>,
    /// None for the kernel's memory.
    pub pid: Option<u32>,
    /// When that process started its program, on the samples' clock. 0 if before they began.
    pub born_ns: u64,
    pub process: Option<Arc<str>>,
    pub mapping: Option<Arc<str>>,
    /// No other process can reach it, so another's access to its physical address is a reused page.
    pub private: bool,
    pub mem_node: Option<u32>,
    /// Some of its samples may have been dropped, to keep memory bounded.
    pub partial: bool,
    #[serde(flatten)]
    pub counts: Counts,
    /// In order. Written with their verdicts by [`super::json`].
    #[serde(skip_serializing)]
    pub offsets: Vec<Offset>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offset {
    #[serde(with = "hex")]
    pub offset: u64,
    pub data_symbol: Option<Arc<str>>,
    #[serde(flatten)]
    pub counts: Counts,
    pub threads: Vec<Thread>,
    pub cpus: Vec<u32>,
    pub code: Vec<Site>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    #[serde(flatten)]
    pub counts: Counts,
}

/// An instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    pub pid: u32,
    #[serde(with = "hex")]
    pub ip: u64,
    pub symbol: Option<Arc<str>>,
    pub dso: Option<Arc<str>>,
    pub srcline: Option<Arc<str>>,
    pub build_id: Option<Arc<str>>,
    #[serde(flatten)]
    pub counts: Counts,
}

impl Line {
    pub(super) fn ids(&self) -> [Option<LineId>; 2] {
        let (pid, born, address) = (self.pid, self.born_ns, self.address);
        let physical = self.physical_address.filter(|_| !self.private);
        [
            Some(LineId::Virtual { pid, born, address }),
            physical.map(LineId::Physical),
        ]
    }

    pub(super) fn offset_mut(&mut self, offset: u64) -> &mut Offset {
        let at = self.offsets.partition_point(|it| it.offset < offset);
        if self.offsets.get(at).is_none_or(|it| it.offset != offset) {
            self.offsets.reserve_exact(1);
            self.offsets.insert(
                at,
                Offset {
                    offset,
                    ..Offset::default()
                },
            );
        }
        &mut self.offsets[at]
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.counts.merge(&other.counts);
        self.partial |= other.partial;
        self.physical_address = self.physical_address.or(other.physical_address);
        self.mem_node = self.mem_node.or(other.mem_node);
        self.mapping = self.mapping.take().or(other.mapping);
        for theirs in other.offsets {
            let ours = self.offset_mut(theirs.offset);
            ours.counts.merge(&theirs.counts);
            ours.data_symbol = ours.data_symbol.take().or(theirs.data_symbol);
            theirs
                .threads
                .into_iter()
                .for_each(|it| ours.add_thread(it));
            theirs.cpus.into_iter().for_each(|it| ours.add_cpu(it));
            theirs.code.into_iter().for_each(|it| ours.add_site(it));
        }
    }

    pub(super) fn sort(&mut self) {
        for offset in &mut self.offsets {
            offset.threads.sort_by_key(|it| (it.pid, it.tid));
            offset
                .code
                .sort_by_key(|it| (Reverse(weight(&it.counts)), it.ip, it.pid));
        }
    }

    /// A measure of the memory that it takes.
    pub(super) fn details(&self) -> usize {
        self.offsets.iter().map(Offset::details).sum()
    }

    /// Each pid and tid once, in order.
    pub fn threads(&self) -> Vec<(u32, u32)> {
        let threads = self.offsets.iter().flat_map(|offset| &offset.threads);
        let mut threads: Vec<_> = threads.map(|it| (it.pid, it.tid)).collect();
        threads.sort_unstable();
        threads.dedup();
        threads
    }

    /// The global at its most contended offset.
    pub fn data_symbol(&self) -> Option<&Arc<str>> {
        let named = self.offsets.iter().filter(|it| it.data_symbol.is_some());
        named
            .min_by_key(|it| Reverse(weight(&it.counts)))?
            .data_symbol
            .as_ref()
    }

    /// The instruction with the most contended loads at any one offset.
    pub fn hottest_site(&self) -> Option<&Site> {
        let sites = self.offsets.iter().flat_map(|offset| &offset.code);
        sites.min_by_key(|it| Reverse(weight(&it.counts)))
    }
}

impl Offset {
    pub fn readers(&self) -> impl Iterator<Item = &Thread> {
        self.threads.iter().filter(|it| it.counts.loads > 0)
    }

    pub fn writers(&self) -> impl Iterator<Item = &Thread> {
        self.threads.iter().filter(|it| it.counts.writes())
    }

    pub(super) fn details(&self) -> usize {
        2 + self.threads.len() + self.code.len() + self.cpus.len() / 32
    }

    pub(super) fn add_thread(&mut self, new: Thread) {
        match self
            .threads
            .iter_mut()
            .find(|it| (it.pid, it.tid) == (new.pid, new.tid))
        {
            Some(known) => known.counts.merge(&new.counts),
            // The verdict needs the writers most.
            None => admit(&mut self.threads, new, MAX_THREADS, |it| {
                (it.counts.writes(), weight(&it.counts))
            }),
        }
    }

    pub(super) fn add_site(&mut self, new: Site) {
        match self
            .code
            .iter_mut()
            .find(|it| (it.pid, it.ip) == (new.pid, new.ip))
        {
            Some(known) => known.counts.merge(&new.counts),
            None => admit(&mut self.code, new, MAX_SITES, |it| weight(&it.counts)),
        }
    }

    pub(super) fn add_cpu(&mut self, cpu: u32) {
        if let Err(at) = self.cpus.binary_search(&cpu) {
            self.cpus.insert(at, cpu);
        }
    }
}

fn weight(counts: &Counts) -> (u64, u64) {
    (counts.contended, counts.samples())
}

fn admit<T, W: Ord>(items: &mut Vec<T>, new: T, limit: usize, weight: impl Fn(&T) -> W) {
    if items.len() < limit {
        items.reserve_exact(1);
        items.push(new);
    } else if let Some(lightest) = items.iter_mut().min_by_key(|it| weight(it)) {
        *lightest = new;
    }
}
