//! Filtering a saved summary, whose rows have keys where samples have fields.
//!
//! Each row is turned back into a sample that has those keys, so the usual program decides.

use std::sync::Arc;

use anyhow::{Context, Result};
use hashbrown::HashMap;
use memlens_common::data_src::{hops, lvl, lvl_num, remote, snoop};
use memlens_common::{DataSrc, Field, Sample};

use super::meaning::spread;
use super::terms::{Kind, Term};
use super::{Filter, Use};
use crate::cgroup::{Cgroup, Cgroups, Selection};
use crate::summary::{Key, Row, Summary, Value, data_src_text};

const LEVEL_CLASS: u64 = 2 * DataSrc::CLASS_MISS - 1;

impl Filter {
    /// Drops the rows that this filter or `selection` rejects, and counts them as filtered.
    /// "(other)" stays, since nothing is known of it.
    ///
    /// Returns the cgroups of all rows. One summary need not hold every cgroup that was asked
    /// for, so the caller checks those of all its summaries together.
    pub fn apply(
        &self,
        selection: &Selection,
        summary: &mut Summary,
        cgroups: &mut Cgroups,
    ) -> Result<Vec<Cgroup>> {
        if self.text().is_none() && selection.selects_all() {
            return Ok(Vec::new());
        }
        let keys = self.keys(selection, summary)?;
        self.check_sources(&summary.sources)?;
        let mut restorer = Restorer::default();
        let verdicts = self.judge(selection, summary, &keys, |values| {
            restorer.restore(values, cgroups)
        })?;
        let mut verdicts = verdicts.into_iter();
        let counters = &mut summary.samples;
        summary.rows.retain(|row| {
            let keep = verdicts.next() == Some(true);
            if !keep {
                let counter = match row.is_other() {
                    true => &mut counters.overflowed,
                    false => &mut counters.aggregated,
                };
                let samples = row.stats.samples.min(*counter);
                *counter -= samples;
                counters.filtered = counters.filtered.saturating_add(samples);
            }
            keep
        });
        // Its sums cannot be split by any key.
        summary.contention = None;
        for source in &mut summary.sources {
            let filters = source.filter.as_deref().into_iter().chain(self.text());
            source.filter = filters
                .map(str::to_owned)
                .reduce(|all, it| all + ", " + &it);
        }
        Ok(restorer.cgroups.into_values().collect())
    }

    /// The keys to read from each row.
    fn keys(&self, selection: &Selection, summary: &Summary) -> Result<Vec<Key>> {
        let held = |key: &Key| summary.by.contains(key);
        let mut keys = Vec::new();
        for it in &self.uses {
            // The raw word and the path say more than the keys that follow from them.
            let origin = match it.term.kind.field() {
                Some(Field::DataSrc) => Some(Key::DataSrc),
                Some(Field::Cgroup) => Some(Key::Cgroup),
                _ => None,
            };
            match origin.filter(held).or(it.term.key.filter(held)) {
                Some(key) => keys.push(key),
                None if matches!(it.term.kind, Kind::Host) && !summary.spans_hosts() => {}
                None => return Err(self.refuse_unheld(it, summary)),
            }
        }
        if !selection.selects_all() {
            let needed = if selection.needs_paths() {
                Key::Cgroup
            } else {
                Key::Pod
            };
            let key = [Key::Cgroup, needed].into_iter().find(held);
            keys.push(key.context(
                "this summary does not hold cgroups to select from; collect it with --by cgroup",
            )?);
        }
        let cgroup_keys = [
            Key::Cgroup,
            Key::Unit,
            Key::Namespace,
            Key::Pod,
            Key::Container,
        ];
        if keys.iter().any(|key| cgroup_keys.contains(key)) {
            keys.extend(cgroup_keys.into_iter().filter(held));
        }
        let columns = summary.by.iter().copied();
        Ok(columns.filter(|key| keys.contains(key)).collect())
    }

    fn refuse_unheld(&self, it: &Use, summary: &Summary) -> anyhow::Error {
        let held: Vec<_> = summary.by.iter().map(|key| key.name()).collect();
        let advice = match it.term.key {
            Some(key) => format!("Collect it with --by {key}, or with this filter."),
            None => "Give this filter when collecting.".to_owned(),
        };
        let held = held.join(", ");
        self.refuse(
            it,
            &format!("does not follow from this summary's keys: {held}. {advice}"),
        )
    }

    fn judge(
        &self,
        selection: &Selection,
        summary: &Summary,
        keys: &[Key],
        mut restore: impl FnMut(&[(Key, Value)]) -> (Sample, Cgroup),
    ) -> Result<Vec<bool>> {
        let readers = keys.iter().map(|&key| Ok((key, summary.reader(key)?)));
        let readers = readers.collect::<Result<Vec<_>>>()?;
        let host_of = summary.reader(Key::Host)?;
        let mut programs = HashMap::new();
        let verdicts = summary.rows.iter().map(|row: &Row| {
            let values: Vec<_> = readers
                .iter()
                .map(|(key, read)| (*key, read(row)))
                .collect();
            if values.iter().any(|(_, value)| *value == Value::Other) {
                return true;
            }
            let program = programs.entry((row.event(), host_of(row)));
            let program = program.or_insert_with_key(|(event, host)| {
                let source = summary.source(event);
                self.program(source.as_slice(), &host.to_string())
            });
            let (mut sample, cgroup) = restore(&values);
            let marks = self.marks(selection, &cgroup);
            sample[Field::CgroupTerms] = marks.terms;
            marks.in_scope(selection.has_inclusions()) && program.accepts(&sample)
        });
        Ok(verdicts.collect())
    }
}

#[derive(Default)]
struct Restorer {
    /// For a key of the data source, a word that has each of its values.
    examples: HashMap<Key, HashMap<Value, DataSrc>>,
    /// By the values of the keys about the cgroup.
    cgroups: HashMap<Vec<(Key, Arc<str>)>, Cgroup>,
}

impl Restorer {
    fn restore(&mut self, values: &[(Key, Value)], known: &mut Cgroups) -> (Sample, Cgroup) {
        let mut sample = Sample::default();
        let mut names = Vec::new();
        for (key, value) in values {
            let Some(kind) = Term::find(key.name()).map(|term| term.kind) else {
                continue;
            };
            match (kind, value) {
                (Kind::Cgroup(_), Value::Text(name)) => names.push((*key, name.clone())),
                (Kind::TaskName([field, _]), Value::Text(name)) => {
                    sample.set_name(field, name.as_bytes());
                }
                (Kind::Number(Field::DataSrc), Value::Address(word)) => {
                    sample[Field::DataSrc] = *word;
                    sample[Field::Class] = DataSrc(*word).class();
                }
                (Kind::Number(field @ (Field::Cpu | Field::Node)), _) => {
                    sample[field] = value.as_u64().unwrap_or(Sample::UNKNOWN);
                }
                (Kind::Number(field), _) => sample[field] = value.as_u64().unwrap_or(0),
                (Kind::Block(_), _) => sample[Field::Addr] |= value.as_u64().unwrap_or(0),
                _ => self.restore_data_source(&mut sample, kind, *key, value),
            }
        }
        let cgroup = self.cgroups.entry(names);
        let cgroup = cgroup.or_insert_with_key(|names| named_cgroup(names, known));
        (sample, cgroup.clone())
    }

    fn restore_data_source(&mut self, sample: &mut Sample, kind: Kind, key: Key, value: &Value) {
        let level = lvl_num::BITS.mask() | lvl::BITS.place(lvl::MISS);
        let distance = level | remote::BITS.mask() | snoop::BITS.place(snoop::HITM);
        // The bits that decide the key, and those of the word and the class that it decides.
        let (deciding, word, class) = match kind {
            Kind::Named(names) => (names.mask, names.mask, 0),
            Kind::Hops(_) => (hops::BITS.mask(), hops::BITS.mask(), 0),
            Kind::Level => (level, 0, LEVEL_CLASS),
            Kind::Locality | Kind::Remote => (distance, 0, !LEVEL_CLASS),
            _ => return,
        };
        let examples = self.examples.entry(key).or_insert_with(|| {
            // From the top down, so that the word with the fewest bits wins.
            let numbers = (0..1 << deciding.count_ones()).rev();
            let words = numbers.map(|number| DataSrc(spread(number, deciding)));
            words
                .map(|word| (data_src_text::value(key, word), word))
                .collect()
        });
        let example = examples.get(value).unwrap_or(&DataSrc::NOT_AVAILABLE);
        sample[Field::DataSrc] |= example.0 & word;
        // `remote` cannot tell own from peer, so it must not overrule `locality`.
        if key == Key::Locality || sample[Field::Class] & class == 0 {
            sample[Field::Class] = sample[Field::Class] & !class | example.class() & class;
        }
    }
}

/// Names that were saved win over those that follow from the path, since the pod may be gone.
fn named_cgroup(names: &[(Key, Arc<str>)], known: &mut Cgroups) -> Cgroup {
    let name = |wanted| Some(names.iter().find(|(key, _)| *key == wanted)?.1.clone());
    let derived = name(Key::Cgroup).map(|path| known.describe(&path));
    let derived = derived.unwrap_or_default();
    Cgroup {
        path: derived.path,
        unit: name(Key::Unit).or(derived.unit),
        namespace: name(Key::Namespace).or(derived.namespace),
        pod: name(Key::Pod).or(derived.pod),
        container: name(Key::Container).or(derived.container),
    }
}
