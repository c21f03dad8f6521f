//! Turns samples and kernel cells into rows.
//!
//! Naming a key is slow next to counting, so samples are first grouped by their raw fields, and
//! each group is named once, when the table is flushed.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use memlens_common::{Field, FieldSet, Part, PartSet, Sample};

use super::batch::Batch;
use super::{Counters, Key, Names, Row, Rows, Source, Stats, Summary, Value};
use crate::contention::Detector;

/// Samples that agree in the fields that the keys need.
#[derive(Clone, Copy, Debug)]
pub struct Observed<'a> {
    /// Those fields, and the time of the first of the samples.
    pub sample: &'a Sample,
    pub last_ns: u64,
    /// Return addresses, innermost first: the kernel's, then the user's.
    pub stack: &'a [u64],
}

/// How many groups wait to be named: at first, and at most where the same ones keep coming back.
const GROUP_LIMITS: RangeInclusive<usize> = 1 << 14..=1 << 17;

struct Group {
    first_ns: u64,
    last_ns: u64,
    stack: Box<[u64]>,
    stats: Stats,
}

impl Group {
    #[inline]
    fn cover(&mut self, first_ns: u64, last_ns: u64) {
        (self.first_ns, self.last_ns) = (self.first_ns.min(first_ns), self.last_ns.max(last_ns));
    }
}

/// Word by word, which is faster than gathering the words first. No product waits for another.
#[inline(always)]
fn hash_of(seed: u64, event: u64, words: impl Iterator<Item = u64>) -> u64 {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut salt = seed.wrapping_add(event);
    words.fold(event.wrapping_mul(GOLDEN), |hash, word| {
        salt = salt.wrapping_add(GOLDEN);
        let product = u128::from(word ^ salt) * u128::from(GOLDEN ^ salt << 1);
        hash.wrapping_add(product as u64 ^ (product >> 64) as u64)
    })
}

/// An event's number is its place in the `sources` that are given to [`Self::finish`].
pub struct Aggregator {
    by: Vec<Key>,
    latency: Part,
    fields: FieldSet,
    indexes: Vec<usize>,
    seed: u64,
    lookup: HashTable<u32>,
    /// For each group, its event and then its raw fields.
    raw_keys: Vec<u64>,
    groups: Vec<Group>,
    group_limit: usize,
    /// Those that came one by one since the last flush.
    samples: usize,
    batch: Batch,
    rows: Rows,
    contention: Option<Detector>,
}

impl Aggregator {
    /// How many rows a summary has at most, unless the user says otherwise.
    pub const DEFAULT_MAX_ROWS: usize = 100_000;

    pub fn new(keys: &[Key], latency: Part, max_rows: usize) -> Self {
        let by = Key::complete(keys);
        let fields = Key::fields_of(&by);
        Self {
            by,
            latency,
            fields,
            indexes: fields.indexes().collect(),
            seed: RandomState::default().hash_one(0),
            lookup: HashTable::new(),
            raw_keys: Vec::new(),
            groups: Vec::new(),
            group_limit: *GROUP_LIMITS.start(),
            samples: 0,
            batch: Batch::default(),
            rows: Rows::bounded(latency, max_rows),
            contention: None,
        }
    }

    /// Also looks for contended cache lines, if `wanted`.
    pub fn with_contention(mut self, wanted: bool) -> Self {
        if wanted {
            self.fields = self.fields | Detector::FIELDS;
            self.contention = Some(Detector::default());
        }
        self
    }

    /// For keys that are collected together but shown a few at a time. When the table fills, its
    /// light rows first lose their pid and then their code, and still count under their other keys.
    pub fn for_overview(mut self) -> Self {
        let columns = |wanted: fn(Key) -> bool| {
            let all = 0..self.by.len();
            all.filter(|&column| wanted(self.by[column])).collect()
        };
        let expendable = vec![
            columns(|key| key == Key::Pid),
            columns(|key| key.fields().contains(Field::Ip)),
        ];
        self.rows.give_up_first(expendable);
        self
    }

    /// The fields that tell keys apart. The others are dropped.
    pub fn fields(&self) -> FieldSet {
        self.fields
    }

    /// Whether data addresses are looked up among a process's mappings.
    pub fn names_data(&self) -> bool {
        let needs = |key: &Key| [Key::Mapping, Key::DataSymbol].contains(key);
        self.contention.is_some() || self.by.iter().any(needs)
    }

    /// Whether the caller must [`Self::flush`] to keep memory bounded.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.groups.len() >= self.group_limit
            || self.contention.as_ref().is_some_and(Detector::is_full)
    }

    /// How many groups and rows it holds.
    pub fn size(&self) -> usize {
        self.groups.len() + self.rows.count()
    }

    /// Counts one sample from a source whose `valid` latency parts are known.
    #[inline]
    pub fn add_sample(&mut self, event: usize, sample: &Sample, valid: PartSet, stack: &[u64]) {
        let group = self.group(event, sample, stack);
        self.batch.push(group, sample, valid);
        if let Some(detector) = &mut self.contention {
            detector.add_sample(sample, valid);
        }
        if self.batch.is_due(self.groups.len()) {
            self.add_batch();
        }
    }

    fn add_batch(&mut self) {
        self.batch.drain(self.groups.len(), |index, run| {
            let group = &mut self.groups[index];
            self.samples += run.measurements().len();
            run.measurements()
                .for_each(|it| group.cover(it.time, it.time));
            run.add_to(&mut group.stats, self.latency);
        });
    }

    /// Frees what only a stream of samples needs, while another aggregator takes them.
    pub fn rest(&mut self) {
        self.add_batch();
        self.batch = Batch::default();
    }

    /// Counts samples that the kernel has already summed.
    pub fn add_cell(&mut self, event: usize, observed: Observed<'_>, stats: &Stats) {
        let index = self.group(event, observed.sample, observed.stack);
        let group = &mut self.groups[index];
        group.cover(observed.sample[Field::Time], observed.last_ns);
        group.stats.merge(stats);
        if let Some(detector) = &mut self.contention {
            detector.add_cell(observed, stats);
        }
    }

    /// Counts samples whose key was lost to a full table.
    pub fn add_overflow(&mut self, event: usize, stats: &Stats) {
        let key = Row::other_key(&Value::Number(event as u64), self.by.len());
        self.rows.add(&key, stats);
        self.contention.iter_mut().for_each(Detector::note_overflow);
    }

    /// The index of the sample's group.
    #[inline(always)]
    fn group(&mut self, event: usize, sample: &Sample, stack: &[u64]) -> usize {
        // With a known number of words, the loops over them are unrolled.
        match self.indexes.len() {
            1 => self.group_by(1, event, sample, stack),
            2 => self.group_by(2, event, sample, stack),
            3 => self.group_by(3, event, sample, stack),
            4 => self.group_by(4, event, sample, stack),
            words => self.group_by(words, event, sample, stack),
        }
    }

    #[inline(always)]
    fn group_by(&mut self, words: usize, event: usize, sample: &Sample, stack: &[u64]) -> usize {
        let (indexes, width) = (&self.indexes[..words], words + 1);
        let words = || indexes.iter().map(|&it| sample.words[it % Sample::WORDS]);
        let hash = hash_of(self.seed, event as u64, words());
        let same = |&group: &u32| {
            let key = &self.raw_keys[group as usize * width..][..width];
            let differences = words().zip(&key[1..]).map(|(word, held)| word ^ held);
            differences.fold(key[0] ^ event as u64, |all, bits| all | bits) == 0
        };
        match self.lookup.find(hash, same) {
            Some(&group) => group as usize,
            None => self.add_group(hash, event, sample, stack),
        }
    }

    #[inline(never)]
    fn add_group(&mut self, hash: u64, event: usize, sample: &Sample, stack: &[u64]) -> usize {
        let (index, width) = (self.groups.len(), self.indexes.len() + 1);
        self.raw_keys.push(event as u64);
        (self.raw_keys).extend(self.indexes.iter().map(|&it| sample.words[it]));
        self.lookup.insert_unique(hash, index as u32, |&group| {
            let key = &self.raw_keys[group as usize * width..][..width];
            hash_of(self.seed, key[0], key[1..].iter().copied())
        });
        self.groups.push(Group {
            first_ns: u64::MAX,
            last_ns: 0,
            stack: stack.into(),
            stats: Stats::default(),
        });
        index
    }

    /// Names everything counted so far. Afterwards `names` may forget what has ended.
    pub fn flush(&mut self, names: &mut Names) {
        self.add_batch();
        // Waiting longer then saves naming a group twice. For cold keys it only misses the cache.
        let recurring = std::mem::take(&mut self.samples) > self.groups.len() * 5 / 4;
        if self.groups.len() >= self.group_limit && recurring {
            self.group_limit = (self.group_limit * 2).min(*GROUP_LIMITS.end());
        }
        let mut sample = Sample::default();
        let mut key = Vec::new();
        let raw_keys = self.raw_keys.chunks_exact(self.indexes.len() + 1);
        for (raw_key, group) in raw_keys.zip(self.groups.drain(..)) {
            for (&index, &word) in self.indexes.iter().zip(&raw_key[1..]) {
                sample.words[index] = word;
            }
            sample[Field::Time] = group.first_ns;
            let observed = Observed {
                sample: &sample,
                last_ns: group.last_ns,
                stack: &group.stack,
            };
            key.clear();
            key.push(Value::Number(raw_key[0]));
            key.extend(self.by[1..].iter().map(|&it| names.value(it, observed)));
            self.rows.add_owned(&key, group.stats);
        }
        if let Some(detector) = &mut self.contention {
            detector.flush(&mut names.code);
        }
        self.raw_keys.clear();
        self.lookup.clear();
    }

    /// Ends an interval and starts the next. `aggregated` and `overflowed` are counted here.
    pub fn finish(
        &mut self,
        names: &mut Names,
        sources: Vec<Source>,
        mut samples: Counters,
        start: SystemTime,
        duration: Duration,
    ) -> Summary {
        self.flush(names);
        let mut rows = self.rows.take();
        let events: Vec<_> = sources.iter().map(|it| Value::text(&it.event)).collect();
        let event_of = |row: &Row| row.key[0].as_u64().unwrap_or_default() as usize;
        // Nothing announces retire latency, and a CPU without it reports zeros.
        let mut stalls = vec![false; events.len()];
        for row in &rows {
            stalls[event_of(row)] |= row.stats.latency(Part::Retire).is_some_and(|it| it.max > 0);
        }
        for row in &mut rows {
            let event = event_of(row);
            row.key[0] = events[event].clone();
            if !stalls[event] {
                row.stats.forget(Part::Retire, self.latency);
            }
            if row.key.contains(&Value::Other) {
                samples.overflowed += row.stats.samples;
            } else {
                samples.aggregated += row.stats.samples;
            }
        }
        samples.lost_mappings += names.code.take_losses();
        let detector = self.contention.as_mut();
        let contention =
            detector.map(|it| it.finish(&mut names.code, &names.host, &sources).into());
        let mut summary = Summary {
            contention,
            host: names.host.to_string(),
            start,
            end: start + duration,
            duration,
            stints: Vec::new(),
            by: self.by.clone(),
            latency: self.latency,
            unweighted: false,
            sources,
            samples,
            down: None,
            rows,
        };
        summary.sort();
        summary
    }
}
