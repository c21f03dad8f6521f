//! Rows by key, optionally in fixed memory.
//!
//! A bounded table uses lossy counting: when it fills, the lighter half goes to "(other)", and a
//! key that arrives later is credited with the most that any evicted key had. A heavy key that
//! appears late therefore outlives the cold ones, however much the early keys have gathered.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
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

/// All keys have the same width, and lie side by side, so a cold row costs no allocation.
pub struct Rows {
    hasher: RandomState,
    lookup: HashTable<u32>,
    hashes: Vec<u64>,
    keys: Vec<Value>,
    width: usize,
    entries: Vec<Entry>,
    /// Each event's greatest evicted score. Scores of different events do not compare.
    floors: Vec<(Value, f64)>,
    limit: usize,
    text_bytes: usize,
    part: Part,
    /// Sets of columns that an evicted row gives up one after another, before it gives up all.
    expendable: Vec<Vec<usize>>,
}

impl Rows {
    pub fn unbounded(part: Part) -> Self {
        Self::bounded(part, usize::MAX)
    }

    /// Holds about `limit` rows at most, keeping those with the most `part` latency.
    pub fn bounded(part: Part, limit: usize) -> Self {
        Self {
            hasher: RandomState::default(),
            lookup: HashTable::new(),
            hashes: Vec::new(),
            keys: Vec::new(),
            width: 1,
            entries: Vec::new(),
            floors: Vec::new(),
            limit,
            text_bytes: 0,
            part,
            expendable: Vec::new(),
        }
    }

    /// Has an evicted row keep the rest of its key when it can do without one of these sets of
    /// columns, so that totals by the other columns stay exact.
    pub fn give_up_first(&mut self, expendable: Vec<Vec<usize>>) {
        self.expendable = expendable;
    }

    pub fn add(&mut self, key: &[Value], stats: &Stats) {
        self.put(key, Cow::Borrowed(stats), true);
    }

    /// Spares a new row the copy.
    pub fn add_owned(&mut self, key: &[Value], stats: Stats) {
        self.put(key, Cow::Owned(stats), true);
    }

    fn put(&mut self, key: &[Value], stats: Cow<'_, Stats>, may_evict: bool) {
        let hash = self.hasher.hash_one(key);
        let same = |&index: &u32| self.keys[index as usize * self.width..][..self.width] == *key;
        if let Some(&index) = self.lookup.find(hash, same) {
            return self.entries[index as usize].stats.merge(&stats);
        }
        if may_evict && self.is_full() && !is_other(key) {
            self.evict();
            return self.put(key, stats, false);
        }
        assert!(self.entries.is_empty() || key.len() == self.width);
        self.width = key.len();
        self.text_bytes += long_text_bytes(key);
        let floor = self.floors.iter().find(|(event, _)| *event == key[0]);
        self.entries.push(Entry {
            stats: stats.into_owned(),
            credit: floor.map_or(0.0, |&(_, floor)| floor),
        });
        self.keys.extend_from_slice(key);
        self.hashes.push(hash);
        self.index(self.hashes.len() - 1);
    }

    fn index(&mut self, index: usize) {
        let hash_of = |&index: &u32| self.hashes[index as usize];
        (self.lookup).insert_unique(self.hashes[index], index as u32, hash_of);
    }

    fn is_full(&self) -> bool {
        let text_limit = self.limit.saturating_mul(TEXT_BYTES_PER_ROW);
        self.entries.len() >= self.limit || self.text_bytes > text_limit.max(MIN_TEXT_BYTES)
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Empties the table, in the order that keys first came.
    pub fn take(&mut self) -> Vec<Row> {
        let taken = std::mem::replace(self, Self::bounded(self.part, self.limit));
        self.expendable = taken.expendable;
        let mut values = taken.keys.into_iter();
        let row = |Entry { stats, .. }| Row {
            key: values.by_ref().take(taken.width).collect(),
            stats,
        };
        taken.entries.into_iter().map(row).collect()
    }

    #[cold]
    fn evict(&mut self) {
        let (width, part) = (self.width, self.part);
        let mut events: Vec<(Value, Vec<(f64, u32)>)> = Vec::new();
        let rows = self.keys.chunks_exact(width).zip(&self.entries);
        for (index, (key, entry)) in (0..).zip(rows).filter(|(_, (key, _))| !is_other(key)) {
            let place = events.iter().position(|(event, _)| *event == key[0]);
            let place = place.unwrap_or_else(|| {
                events.push((key[0].clone(), Vec::new()));
                events.len() - 1
            });
            // Accesses count too, so that events without a latency have an order.
            let score = entry.stats.cycles(part) as f64 + entry.stats.events as f64;
            events[place].1.push((score + entry.credit, index));
        }

        let quota = self.limit.min(self.entries.len()) / 2 / events.len().max(1);
        events.retain(|(_, scores)| scores.len() > quota);
        let mut evicted_from = vec![None; self.entries.len()];
        for (place, (event, scores)) in (0_u32..).zip(&mut events) {
            scores.select_nth_unstable_by(quota, |a, b| b.0.total_cmp(&a.0));
            for &(_, index) in &scores[quota..] {
                evicted_from[index as usize] = Some(place);
            }
            self.floors.retain(|(held, _)| held != event);
            self.floors.push((event.clone(), scores[quota].0));
        }

        let mut folded = Self::unbounded(part);
        let mut others = vec![Stats::default(); events.len()];
        let rows = self.keys.chunks_exact_mut(width).zip(&self.entries);
        for ((key, entry), place) in rows.zip(&evicted_from) {
            let Some(place) = place else { continue };
            let is_held = |columns: &&Vec<usize>| columns.iter().any(|&it| key[it] != Value::Other);
            match self.expendable.iter().find(is_held) {
                Some(columns) => {
                    columns.iter().for_each(|&it| key[it] = Value::Other);
                    folded.add(key, &entry.stats);
                }
                None => others[*place as usize].merge(&entry.stats),
            }
        }
        self.retain(|index| evicted_from[index].is_none());
        for ((event, _), other) in events.iter().zip(others).filter(|it| it.1.samples > 0) {
            folded.add_owned(&Row::other_key(event, width), other);
        }
        for Row { key, stats } in folded.take() {
            self.put(&key, Cow::Owned(stats), false);
        }
    }

    fn retain(&mut self, keeps: impl Fn(usize) -> bool) {
        let (width, mut kept) = (self.width, 0);
        self.lookup.clear();
        for index in (0..self.entries.len()).filter(|&index| keeps(index)) {
            if kept < index {
                self.entries.swap(kept, index);
                self.hashes[kept] = self.hashes[index];
                let (front, back) = self.keys.split_at_mut(index * width);
                front[kept * width..][..width].swap_with_slice(&mut back[..width]);
            }
            self.index(kept);
            kept += 1;
        }
        self.entries.truncate(kept);
        self.hashes.truncate(kept);
        self.keys.truncate(kept * width);
        self.text_bytes = long_text_bytes(&self.keys);
    }
}
