//! The lines of a comparison: each holds what both sides have under one key.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::judge::Verdict;
use super::names;
use crate::summary::{Amount, Row, Source, Stats, Summary, Value};
use crate::view::Symptom;

static NOTHING: LazyLock<Stats> = LazyLock::new(Stats::default);

pub struct Group<'a> {
    pub kind: Kind,
    pub columns: Vec<&'static str>,
    pub lines: Vec<Line<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Total,
    Keys,
    /// Contended cache lines.
    Lines,
    Symptoms,
}

pub struct Line<'a> {
    pub key: Cow<'a, [Value]>,
    stats: [Cow<'a, Stats>; 2],
    pub verdict: Verdict,
}

impl<'a> Line<'a> {
    pub fn named(name: Value, stats: [Stats; 2]) -> Self {
        Self {
            key: vec![name].into(),
            stats: stats.map(Cow::Owned),
            verdict: Verdict::Noise,
        }
    }

    pub fn stats(&self) -> [&Stats; 2] {
        [&self.stats[0], &self.stats[1]]
    }
}

pub fn join<'a>(summaries: &'a [Cow<Summary>; 2], sources: [&'a Source; 2]) -> Group<'a> {
    let mut joined = IndexMap::<&[Value], [&Stats; 2], RandomState>::default();
    let mut unlisted = [0.0; 2];
    let rate = |side: usize, stats: &Stats| {
        let flow = summaries[side].flow(stats, Amount::Events);
        flow.per_second().unwrap_or_default()
    };
    for side in [0, 1] {
        for row in summaries[side].rows_of(&sources[side].event) {
            let Row { key, stats } = row;
            joined.entry(&key[1..]).or_insert([&NOTHING; 2])[side] = stats;
            if row.is_other() {
                unlisted[side] = rate(side, stats);
            }
        }
    }
    let lines = joined.into_iter().map(|(key, stats)| {
        let hidden = |side: usize| {
            stats[side].samples == 0 && 2.0 * unlisted[side] > rate(1 - side, stats[1 - side])
        };
        let unknown = key.first() == Some(&Value::Other) || hidden(0) || hidden(1);
        Line {
            key: key.into(),
            stats: stats.map(Cow::Borrowed),
            verdict: if unknown {
                Verdict::Unknown
            } else {
                Verdict::Noise
            },
        }
    });
    Group {
        kind: Kind::Keys,
        columns: summaries[1].by[1..].iter().map(|key| key.name()).collect(),
        lines: lines.collect(),
    }
}

/// A single row only repeats the total.
pub fn says_something(group: &Group) -> bool {
    group.lines.len() > 1
}

pub fn symptoms<'a>(sides: [&Summary; 2], sources: [&Source; 2]) -> Group<'a> {
    let line = |symptom: &Symptom| {
        let [before, after] = [0, 1].map(|index| symptom.stats(sides[index], sources[index]));
        Some(Line::named(Value::text(symptom.name), [before?, after?]))
    };
    Group {
        kind: Kind::Symptoms,
        columns: vec!["of which"],
        lines: Symptom::ALL.iter().filter_map(line).collect(),
    }
}

pub fn contended_lines<'a>(sides: [&Summary; 2]) -> Option<Group<'a>> {
    let [before, after] = sides.map(|side| {
        let contention = side.contention.as_deref().filter(|it| it.supported);
        contention.map(|it| names::contended_lines(it, &side.stints))
    });
    let sides = [before?, after?];
    let names: BTreeSet<_> = sides.iter().flat_map(|side| side.keys()).collect();
    let line = |name: &String| {
        let stats = sides
            .each_ref()
            .map(|side| side.get(name).cloned().unwrap_or_default());
        Line::named(Value::text(name), stats)
    };
    Some(Group {
        kind: Kind::Lines,
        columns: vec!["contended line"],
        lines: names.into_iter().map(line).collect(),
    })
}
