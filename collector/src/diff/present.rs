//! A comparison as a report for people, and as JSON.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use serde_json::json;

use super::judge::Verdict;
use super::{Comparison, Event, Group, Kind, Line};
use crate::summary::{Key, Stats, Summary, Value};
use crate::view::{Cell, Column, Finding, Measure, Report, Section, Statistic, Table};

impl Verdict {
    fn word(&self) -> &str {
        match self {
            Self::Finding(words) => words,
            Self::Small => "small",
            Self::Noise => "noise",
            Self::Unknown => "unknown",
        }
    }
}

impl Group<'_> {
    /// Build ids tell files apart, but are too long for people.
    fn shown_columns(&self) -> impl Iterator<Item = (usize, &'static str)> {
        let columns = self.columns.iter().copied().enumerate();
        columns.filter(|&(at, name)| at == 0 || name != Key::BuildId.name())
    }
}

impl Line<'_> {
    fn is_finding(&self) -> bool {
        matches!(self.verdict, Verdict::Finding(_))
    }
}

impl Comparison<'_> {
    /// `top` is the number of lines in each table.
    pub fn report(&self, top: Option<usize>) -> Report {
        let top = top.unwrap_or(if self.is_overview { 5 } else { 25 });
        let [before, after] = self.sides.map(|side| {
            let start = humantime::format_rfc3339_seconds(side.start);
            format!(
                "{} {start} for {:.3} s",
                side.host,
                side.duration.as_secs_f64()
            )
        });
        let mut notes = self.notes.clone();
        let sampled = self.events.iter().filter(|it| it.samples() != [0, 0]);
        let sections = sampled.map(|event| {
            notes.extend(event.few_samples());
            let [before, after] = event.samples().map(Cell::Count);
            // The overview leaves out the tables in which nothing changed.
            let shown = |group: &&Group| match group.kind {
                Kind::Total | Kind::Lines => true,
                _ if self.is_overview => group.lines.iter().any(Line::is_finding),
                kind => kind == Kind::Keys,
            };
            let tables = event
                .groups
                .iter()
                .filter(shown)
                .map(|it| event.table(it, top));
            let (name, about) = (&event.source.event, event.source.describe());
            Section {
                heading: format!("{name} ({about}): {before} samples before, {after} after"),
                tables: tables.filter(|table| !table.rows.is_empty()).collect(),
            }
        });
        let sections = sections.collect();
        let mut sentences = self.findings();
        if sentences.is_empty() {
            sentences.push("No finding: every change is small, or within sampling noise.".into());
        }
        let finding = |sentence| Finding {
            sentence,
            next: None,
        };
        Report {
            heading: format!("Before: {before}. After: {after}."),
            sections,
            notes,
            findings: sentences.into_iter().map(finding).collect(),
        }
    }

    /// For each event, its total and the line that moved most, if they are findings.
    fn findings(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for event in &self.events {
            let leaders = event.groups.iter().rev();
            let mut leaders = leaders.filter_map(|group| Some((group, group.lines.first()?)));
            let total = leaders.next_back().filter(|(_, line)| line.is_finding());
            let leaders = leaders.filter(|(_, line)| line.is_finding());
            // The finest grouping in which a rate moved says most about the cause.
            let rate = event.judge.measures()[0];
            let leader = leaders.min_by_key(|(group, line)| {
                (
                    event.judge.change(rate, line.stats()).is_none(),
                    !matches!(group.kind, Kind::Keys | Kind::Lines),
                )
            });
            for (group, line) in total.into_iter().chain(leader) {
                let moved = |it: &Measure| event.judge.change(*it, line.stats()).is_some();
                let measure = event.judge.measures().into_iter().find(moved);
                sentences.extend(measure.map(|it| event.sentence(group, line, it)));
            }
        }
        sentences
    }

    /// Every line, or the first `top` of each table.
    pub fn json<'a>(&'a self, top: Option<usize>, failures: &'a [String]) -> impl Serialize {
        #[derive(Serialize)]
        struct Document<'a> {
            format: u32,
            before: serde_json::Value,
            after: serde_json::Value,
            findings: Vec<String>,
            failures: &'a [String],
            notes: &'a [String],
            rows: Vec<JsonRow<'a>>,
        }
        let [before, after] = self.sides.map(|side: &Summary| {
            let time = |time| humantime::format_rfc3339_micros(time).to_string();
            json!({
                "host": side.host, "start": time(side.start), "end": time(side.end),
                "duration_ns": side.duration.as_nanos() as u64, "samples": side.samples,
                "sources": side.sources,
            })
        });
        let mut rows = Vec::new();
        for event in &self.events {
            for group in &event.groups {
                let lines = group.lines.iter().take(top.unwrap_or(usize::MAX));
                rows.extend(lines.map(|line| JsonRow { event, group, line }));
            }
        }
        Document {
            format: 1,
            before,
            after,
            findings: self.findings(),
            failures,
            notes: &self.notes,
            rows,
        }
    }
}

impl Event<'_> {
    fn samples(&self) -> [u64; 2] {
        [0, 1].map(|index| self.judge.sides[index].total.samples)
    }

    fn few_samples(&self) -> impl Iterator<Item = String> {
        let sides = ["before", "after"].into_iter().zip(&self.judge.sides);
        let effective = sides.map(|(name, side)| (name, side.total.effective_samples()));
        effective.filter(|it| it.1 < Stats::FEW_SAMPLES).map(|(side, few)| {
            let event = &self.source.event;
            format!("{event} has few samples {side} ({few:.0} effective), so only large changes show.")
        })
    }

    fn table(&self, group: &Group, top: usize) -> Table {
        let measures = self.judge.measures();
        let mut columns: Vec<_> = group.shown_columns().map(|it| Column::text(it.1)).collect();
        columns.insert(0, Column::text("verdict"));
        for (index, measure) in measures.iter().enumerate() {
            let column = measure.column(self.judge.sides[1].summary, Some(self.source));
            columns.push(Column::number(&column.name, column.heading));
            columns.push(Column::number(column.name, "after"));
            columns.extend((index == 0).then(|| Column::number("change", "change")));
        }
        let row = |line: &Line| {
            let mut cells = vec![Cell::Key(Value::text(line.verdict.word()))];
            cells.extend(
                group
                    .shown_columns()
                    .map(|(at, _)| Cell::Key(line.key[at].clone())),
            );
            for (index, &measure) in measures.iter().enumerate() {
                let shift = self.judge.shift(measure, line.stats());
                cells.extend([shift.before, shift.after]);
                cells.extend((index == 0).then(|| shift.ratio.map_or(Cell::Missing, Cell::Change)));
            }
            cells
        };
        let sampled = |line: &&Line| line.stats().iter().any(|it| it.samples > 0);
        let cut = group.lines.len() > top;
        let title = cut.then(|| format!("  The {top} largest changes of {}:", group.lines.len()));
        Table {
            title: title.unwrap_or_default(),
            columns,
            rows: group
                .lines
                .iter()
                .filter(sampled)
                .take(top)
                .map(row)
                .collect(),
        }
    }

    /// "loads: latency per second fell 194-fold, from 65.3M to 337k cycles."
    pub(super) fn sentence(&self, group: &Group, line: &Line, measure: Measure) -> String {
        let shift = self.judge.shift(measure, line.stats());
        let keys = group
            .shown_columns()
            .map(|(at, name)| (name, &line.key[at]));
        let place: String = match group.kind {
            Kind::Symptoms => format!(", {}", line.key[0]),
            _ => keys
                .map(|(name, value)| format!(", {name} {value}"))
                .collect(),
        };
        let (what, unit) = match measure {
            Measure::CyclesPerSecond => ("latency per second".to_owned(), " cycles"),
            Measure::LatencyShare => ("the share of latency".to_owned(), ""),
            Measure::AccessShare => ("the share of events".to_owned(), ""),
            Measure::Latency(_, statistic) => (format!("{} latency", statistic.name()), " cycles"),
            _ => ("events per second".to_owned(), ""),
        };
        let (event, before, after) = (&self.source.event, shift.before, shift.after);
        let how = match shift.ratio.unwrap_or(1.0) {
            0.0 => return format!("{event}{place}: {what} fell from {before}{unit} to none."),
            f64::INFINITY => {
                return format!("{event}{place}: {what} rose from none to {after}{unit}.");
            }
            ratio @ ..0.5 => format!("fell {}-fold", Cell::Cycles(ratio.recip())),
            ratio @ ..1.0 => format!("fell {:.0}%", (1.0 - ratio) * 100.0),
            ratio @ ..2.0 => format!("rose {:.0}%", (ratio - 1.0) * 100.0),
            ratio => format!("rose {}-fold", Cell::Cycles(ratio)),
        };

        format!("{event}{place}: {what} {how}, from {before} to {after}{unit}.")
    }
}

struct JsonRow<'a> {
    event: &'a Event<'a>,
    group: &'a Group<'a>,
    line: &'a Line<'a>,
}

#[derive(Serialize)]
struct JsonShift {
    before: Option<f64>,
    after: Option<f64>,
    /// JSON has no infinity, so this is null for something new.
    ratio: Option<f64>,
    beyond_noise: bool,
}

impl Serialize for JsonRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { event, group, line } = self;
        let event_name = Value::text(&event.source.event);
        let names = group.columns.iter().map(|it| it.replace(' ', "_"));
        let mut key: BTreeMap<_, _> = names.zip(line.key.iter()).collect();
        key.insert("event".to_owned(), &event_name);
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("key", &key)?;
        map.serialize_entry("verdict", line.verdict.word())?;
        map.serialize_entry("finding", &line.is_finding())?;
        map.serialize_entry("samples", &line.stats().map(|it| it.samples))?;
        let part = event.judge.sides[1].summary.latency;
        let timed = event.judge.has_latency();
        for (name, measure, applies) in [
            ("events_per_second", Measure::EventsPerSecond, true),
            ("access_share", Measure::AccessShare, true),
            ("cycles_per_second", Measure::CyclesPerSecond, timed),
            ("latency_share", Measure::LatencyShare, timed),
            ("mean", Measure::Latency(part, Statistic::Mean), timed),
        ] {
            let shift = applies.then(|| event.judge.shift(measure, line.stats()));
            let shift = shift.map(|shift| JsonShift {
                before: shift.before.number(),
                after: shift.after.number(),
                ratio: shift.ratio,
                beyond_noise: shift.beyond_noise,
            });
            map.serialize_entry(name, &shift)?;
        }
        map.end()
    }
}
