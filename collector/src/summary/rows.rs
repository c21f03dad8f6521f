//! Rows by key, optionally in fixed memory.
//!
//! A bounded table uses lossy counting: when it fills, the lighter half goes to "(other)", and a
//! key that arrives later is credited with the most that any evicted key had. A heavy key that
//! appears late therefore outlives the cold ones, however much the early keys have gathered.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::RawEntryApiV1;
use indexmap::map::raw_entry_v1::RawEntryMut::{Occupied, Vacant};
use memlens_common::Part;

use super::{Stats, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// One value for each of [`super::Summary::by`].
    pub key: Box<[Value]>,
    pub stats: Stats,
}

impl Row {
    pub fn event(&self) -> &str {
        self.key[0].as_str().unwrap_or_default()
    }

    pub fn is_other(&self) -> bool {
        is_other(&self.key)
    }

    /// The key of an event's "(other)" row.
    pub fn other_key(event: &Value, width: usize) -> Vec<Value> {
        let mut key = vec![Value::Other; width];
        key[0] = event.clone();
        key
    }
}

fn is_other(key: &[Value]) -> bool {
    key.len() > 1 && key[1..].iter().all(|value| *value == Value::Other)
}

/// The text that a row may have on average. Call stacks can have far more.
const TEXT_BYTES_PER_ROW: usize = 256;
const MIN_TEXT_BYTES: usize = 4 << 20;

fn long_text_bytes(key: &[Value]) -> usize {
    let lengths = key.iter().filter_map(Value::as_str).map(str::len);
    lengths
        .filter(|&length| length > TEXT_BYTES_PER_ROW / 2)
        .sum()
}

struct Entry {
    stats: Stats,
    /// The most that this key can have lost to earlier evictions.
    credit: f64,
}

pub struct Rows {
    entries: IndexMap<Box<[Value]>, Entry, RandomState>,
    /// Each event's greatest evicted score. Scores of different events do not compare.
    floors: Vec<(Value, f64)>,
    limit: usize,
    text_bytes: usize,
    part: Part,
}

impl Rows {
    pub fn unbounded(part: Part) -> Self {
        Self::bounded(part, usize::MAX)
    }

    /// Holds about `limit` rows at most, keeping those with the most `part` latency.
    pub fn bounded(part: Part, limit: usize) -> Self {
        Self {
            entries: IndexMap::default(),
            floors: Vec::new(),
            limit,
            text_bytes: 0,
            part,
        }
    }

    pub fn add(&mut self, key: &[Value], stats: &Stats) {
        let hash = self.entries.hasher().hash_one(key);
        if let Occupied(entry) = self
            .entries
            .raw_entry_mut_v1()
            .from_key_hashed_nocheck(hash, key)
        {
            return entry.into_mut().stats.merge(stats);
        }
        let text_limit = self
            .limit
            .saturating_mul(TEXT_BYTES_PER_ROW)
            .max(MIN_TEXT_BYTES);
        if (self.entries.len() >= self.limit || self.text_bytes > text_limit) && !is_other(key) {
            self.evict();
        }
        self.text_bytes += long_text_bytes(key);
        let floor = self.floors.iter().find(|(event, _)| *event == key[0]);
        let entry = Entry {
            stats: stats.clone(),
            credit: floor.map_or(0.0, |&(_, floor)| floor),
        };
        // Found again, since an eviction moves the entries.
        if let Vacant(place) = self.entries.raw_entry_mut_v1().from_hash(hash, |_| false) {
            place.insert_hashed_nocheck(hash, key.into(), entry);
        }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Empties the table, in the order that keys first came.
    pub fn take(&mut self) -> Vec<Row> {
        self.floors.clear();
        self.text_bytes = 0;
        let entries = std::mem::take(&mut self.entries).into_iter();
        entries
            .map(|(key, Entry { stats, .. })| Row { key, stats })
            .collect()
    }

    fn evict(&mut self) {
        let mut events: Vec<Value> = Vec::new();
        for key in self.entries.keys() {
            if !events.contains(&key[0]) {
                events.push(key[0].clone());
            }
        }
        let quota = self.limit.min(self.entries.len()) / 2 / events.len().max(1);
        for event in events {
            self.evict_from(event, quota);
        }
        self.text_bytes = self.entries.keys().map(|key| long_text_bytes(key)).sum();
    }

    fn evict_from(&mut self, event: Value, quota: usize) {
        let part = self.part;
        // Accesses count too, so that events without a latency have an order.
        let score = |it: &Entry| it.stats.cycles(part) as f64 + it.stats.events as f64 + it.credit;
        let mut scores: Vec<(f64, usize)> = (self.entries.iter().enumerate())
            .filter(|(_, (key, _))| key[0] == event && !is_other(key))
            .map(|(index, (_, entry))| (score(entry), index))
            .collect();
        if scores.len() <= quota {
            return;
        }
        scores.select_nth_unstable_by(quota, |a, b| b.0.total_cmp(&a.0));
        let mut evicted = vec![false; self.entries.len()];
        let mut other = Stats::default();
        for &(_, index) in &scores[quota..] {
            evicted[index] = true;
            other.merge(&self.entries[index].stats);
        }
        let width = self.entries.keys()[0].len();
        let mut evicted = evicted.into_iter();
        self.entries.retain(|_, _| evicted.next() == Some(false));
        self.add(&Row::other_key(&event, width), &other);
        self.floors.retain(|(held, _)| *held != event);
        self.floors.push((event, scores[quota].0));
    }
}
