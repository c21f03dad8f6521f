//! `memlens diff`: what changed between two summaries, and whether it is more than noise.

mod gate;
mod groups;
mod judge;
mod names;
mod noise;
mod pairing;
mod present;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::{panic, thread};

use anyhow::{Result, bail, ensure};
use memlens_common::Part;

pub use self::gate::Gate;
use self::gate::Subject;
use self::groups::{Group, Kind, Line, contended_lines, join, says_something, symptoms};
use self::judge::{Judge, Side, Verdict};
pub use self::names::{by_name, names_of};
use self::noise::Bar;
use crate::summary::{Key, Source, Summary, Value};
use crate::view::{self, Measure, Symptom};

/// The groupings compared when the user names none, of those that both sides hold.
pub const OVERVIEW: [&[Key]; 4] = [
    &[Key::Level, Key::Locality],
    &[Key::Cgroup],
    &[Key::Process],
    &[Key::Symbol],
];

const NO_LINES: &str = "contended lines are compared by their latency, so --contention needs \
    loads with snoops, addresses and --latency weight on both sides";

pub struct Settings {
    /// Empty for the overview.
    pub by: Vec<Key>,
    pub least_change: f64,
    pub force: bool,
    /// Contended lines were asked for, so their absence needs explaining.
    pub contention: bool,
    /// What the caller has to tell the reader.
    pub notes: Vec<String>,
}

/// Both sides, grouped in each of the ways that are compared.
pub struct Grouped<'a> {
    /// By data source if they hold it, which is all that totals and symptoms need.
    whole: [Cow<'a, Summary>; 2],
    groupings: Vec<[Cow<'a, Summary>; 2]>,
}

pub struct Comparison<'a> {
    sides: [&'a Summary; 2],
    events: Vec<Event<'a>>,
    notes: Vec<String>,
    is_overview: bool,
}

struct Event<'a> {
    source: &'a Source,
    judge: Judge<'a>,
    /// The first has one line, the event's total.
    groups: Vec<Group<'a>>,
}

impl<'a> Grouped<'a> {
    pub fn new(before: &'a Summary, after: &'a Summary, by: &[Key]) -> Result<Self> {
        let wanted = if by.is_empty() { &OVERVIEW[..] } else { &[by] };
        let side = |summary: &'a Summary| {
            let by_source = summary.regroup_unsorted(&[Key::DataSrc]);
            let whole = by_source.map_or(Cow::Borrowed(summary), Cow::Owned);
            let group = |keys: &&[Key]| {
                if !by.is_empty() && summary.by == Key::complete(keys) {
                    return Ok(Cow::Borrowed(summary));
                }
                // Where its few rows have the keys, `whole` saves a pass over all of them.
                let suffices = keys
                    .iter()
                    .all(|it| it.follows_from() == Some(Key::DataSrc));
                let rows = if suffices { &whole } else { summary };
                rows.regroup_unsorted(keys).map(Cow::Owned)
            };
            let groups = Vec::from_iter(wanted.iter().map(group));
            (whole, groups)
        };
        let [(before, old), (after, new)] = side_by_side([before, after], side);
        let mut groupings = Vec::new();
        for (old, new) in old.into_iter().zip(new) {
            match (old, new) {
                (Ok(old), Ok(new)) if old.by == new.by => groupings.push([old, new]),
                _ if by.is_empty() => {}
                (Err(error), _) | (_, Err(error)) => return Err(error),
                _ => bail!(
                    "only one side holds the names that go with these keys; collect both alike"
                ),
            }
        }
        Ok(Self {
            whole: [before, after],
            groupings,
        })
    }
}

/// Does the same for both sides, on two threads.
pub fn side_by_side<S: Send, T: Send>(
    [before, after]: [S; 2],
    work: impl Fn(S) -> T + Sync,
) -> [T; 2] {
    thread::scope(|scope| {
        let before = scope.spawn(|| work(before));
        let after = work(after);
        [
            before.join().unwrap_or_else(|it| panic::resume_unwind(it)),
            after,
        ]
    })
}

impl<'a> Comparison<'a> {
    pub fn new(grouped: &'a Grouped, settings: Settings) -> Result<Self> {
        let sides @ [before, after] = [&*grouped.whole[0], &*grouped.whole[1]];
        let mut notes = settings.notes;
        for (name, side) in [("BEFORE", before), ("AFTER", after)] {
            ensure!(
                !side.duration.is_zero(),
                "{name} covers no time, so it has no rates. Record with timestamps (perf record -T)"
            );
            notes.extend(view::limits(side).map(|note| format!("{name}: {note}")));
        }
        let is_overview = settings.by.is_empty();
        let mut events = Vec::new();
        let mut lines = contended_lines(sides).filter(|_| after.latency == Part::Weight);
        if settings.contention {
            ensure!(lines.is_some(), NO_LINES);
            if lines.as_ref().is_some_and(|it| it.lines.is_empty()) {
                notes.push("Neither side has a contended line.".to_owned());
            }
        }
        for sources in pairing::pair(before, after, settings.force, &mut notes)? {
            let totals = [0, 1].map(|index| sides[index].total(&sources[index].event));
            let mut groups = vec![Group {
                kind: Kind::Total,
                columns: Vec::new(),
                lines: vec![Line::named(Value::text("all"), totals.clone())],
            }];
            let joined = grouped.groupings.iter().map(|it| join(it, sources));
            groups.extend(joined.filter(|group| !is_overview || says_something(group)));
            groups.push(symptoms(sides, sources));
            // Lines are counted over all loads, so they go with the first event that has latency.
            if totals.iter().any(|it| it.latency(Part::Weight).is_some()) {
                groups.extend(lines.take());
            }
            let is_command = |it: &Source| {
                it.scope
                    .as_ref()
                    .is_some_and(|it| it.ends_with(Source::COMMAND))
            };
            let [old, new] = totals;
            let side = |summary, total| Side { summary, total };
            let count: usize = groups.iter().map(|group| group.lines.len()).sum();
            let judge = Judge {
                sides: [side(before, old), side(after, new)],
                bar: Bar::for_comparisons(3 * count * after.sources.len()),
                least_change: settings.least_change,
                whole_runs: sources.into_iter().all(is_command),
            };
            for line in groups.iter_mut().flat_map(|group| &mut group.lines) {
                if line.verdict != Verdict::Unknown {
                    line.verdict = judge.verdict(line.stats());
                }
            }
            events.push(Event {
                source: sources[1],
                judge,
                groups,
            });
        }
        ensure!(!settings.contention || lines.is_none(), NO_LINES);
        let mut comparison = Self {
            sides,
            events,
            notes,
            is_overview,
        };
        comparison.sort();
        Ok(comparison)
    }

    /// Findings first, then by how far the rate moved, then by its size.
    fn sort(&mut self) {
        for Event { judge, groups, .. } in &mut self.events {
            let rate = judge.measures()[0];
            for group in groups {
                group.lines.sort_by_cached_key(|line| {
                    let [old, new] = judge.cells(rate, line.stats()).map(|it| it.number());
                    let [old, new] = [old, new].map(Option::unwrap_or_default);
                    let is_finding = matches!(line.verdict, Verdict::Finding(_));
                    // The bits of a positive float order as it does.
                    std::cmp::Reverse((is_finding, (new - old).abs().to_bits(), old.to_bits()))
                });
            }
        }
    }

    /// A sentence for each line that trips `gate`. A gate that nothing could trip is an error,
    /// since it would pass for ever.
    pub fn failures(&self, gate: &Gate) -> Result<Vec<String>> {
        let (mut failures, mut applies) = (Vec::new(), false);
        for event in &self.events {
            let judge = &event.judge;
            let measure = gate.measure(judge.measures()[0], self.sides[1].latency);
            let timed = measure == Measure::EventsPerSecond || judge.has_latency();
            let sampled = judge.sides.iter().all(|side| side.total.samples > 0);
            for group in event.groups.iter().filter(|_| timed && sampled) {
                let gated = |line: &&Line| match (gate.subject, group.kind) {
                    (Subject::Symptom(index), Kind::Symptoms) => {
                        line.key[0].as_str() == Some(Symptom::ALL[index].name)
                    }
                    (Subject::Symptom(_), _) | (_, Kind::Symptoms) => false,
                    (_, Kind::Total) => true,
                    (_, Kind::Keys | Kind::Lines) => {
                        !self.is_overview && line.verdict != Verdict::Unknown
                    }
                };
                for line in group.lines.iter().filter(gated) {
                    applies = true;
                    let shift = judge.shift(measure, line.stats());
                    if gate.trips(&shift) {
                        failures.push(event.sentence(group, line, measure));
                    }
                }
            }
        }
        ensure!(
            applies,
            "--fail-if '{gate}' cannot be judged: no event has samples that measure it on both sides"
        );
        Ok(failures)
    }
}
