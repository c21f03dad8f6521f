//! The profile format of pprof: gzip round the `Profile` message of its profile.proto.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flate2::write::GzEncoder;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::Message;

use super::frames;
use super::text::printable;
use crate::summary::{Key, Row, Source, Summary};
use crate::view;

/// Each event has sample types of its own, so that pprof never adds loads to stores.
pub fn write(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    let mut builder = Builder::default();
    builder.string("");
    for source in &summary.sources {
        builder.comment(&format!("{}: {}", source.event, source.describe()));
        builder.add_event(summary, source);
    }
    (view::notes(summary).iter()).for_each(|note| builder.comment(note));
    let counters = summary.samples.entries();
    let counters: Vec<_> = (counters.map(|(name, _, count)| format!("{name}={count}"))).collect();
    builder.comment(&counters.join(" "));

    let mut gzip = GzEncoder::new(out, flate2::Compression::fast());
    gzip.write_all(&builder.finish(summary).encode_to_vec())?;
    gzip.try_finish()
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: IndexSet<String, RandomState>,
}

impl Builder {
    fn string(&mut self, text: &str) -> i64 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.to_owned()).0) as i64
    }

    fn comment(&mut self, text: &str) {
        let comment = self.string(&printable(text));
        self.profile.comment.push(comment);
    }

    fn add_event(&mut self, summary: &Summary, source: &Source) {
        let earlier = self.profile.sample_type.len();
        let (event, part) = (&source.event, summary.latency);
        let total = summary.total(event);
        // pprof adds values up in 63 bits, which a day of a large fleet's cycles overflows.
        let (cycles_unit, divisor) = match i64::try_from(total.cycles(part)) {
            Ok(_) => ("cycles", 1),
            Err(_) => ("megacycles", 1_000_000),
        };
        let types = [
            ("samples", "count", total.samples > 0),
            ("events", "count", total.events > 0),
            ("latency", cycles_unit, total.cycles(part) > 0),
        ];
        let types = &types[..2 + usize::from(source.measures(part))];
        // pprof opens on the default type, and shows nothing if all of its values are zero.
        let is_default = self.profile.default_sample_type == 0;
        for &(name, unit, has_values) in types {
            let kind = self.string(&format!("{}_{name}", printable(event)));
            let unit = self.string(unit);
            self.profile.sample_type.push(ValueType { kind, unit });
            if is_default && has_values {
                self.profile.default_sample_type = kind;
            }
        }
        for row in summary.rows_of(event) {
            let (cycles, events) = row.stats.rank(part, summary.unweighted);
            let values = [row.stats.samples.into(), events.into(), cycles / divisor];
            let mut value = vec![0; earlier];
            value.extend(values[..types.len()].iter().map(|&it| clamped(it)));
            let sample = Sample {
                location_id: self.locations(summary, row),
                label: self.labels(summary, row),
                value,
            };
            self.profile.sample.push(sample);
        }
    }

    /// Innermost first. A frame's location and function both have its name's index as their id.
    fn locations(&mut self, summary: &Summary, row: &Row) -> Vec<u64> {
        let mut frames = frames::of(summary, row);
        frames.retain(|frame| !frame.is_empty());
        if frames.is_empty() {
            frames.push("(all)".to_owned());
        }
        frames
            .iter()
            .rev()
            .map(|it| self.string(it) as u64)
            .collect()
    }

    fn labels(&mut self, summary: &Summary, row: &Row) -> Vec<Label> {
        let keys = summary.by.iter().zip(&row.key);
        keys.filter(|(key, _)| **key != Key::Stack)
            .map(|(key, value)| Label {
                key: self.string(key.name()),
                text: self.string(&printable(&value.to_string())),
            })
            .collect()
    }

    fn finish(self, summary: &Summary) -> Profile {
        let mut profile = self.profile;
        let mut ids = IndexSet::<u64, RandomState>::default();
        for sample in &mut profile.sample {
            sample.value.resize(profile.sample_type.len(), 0);
            ids.extend(&sample.location_id);
        }
        for id in ids {
            profile.function.push(Function {
                id,
                name: id as i64,
            });
            profile.location.push(Location {
                id,
                mapping_id: 1,
                line: vec![Line { function_id: id }],
            });
        }
        // Without this, pprof looks for a binary to take the names from.
        profile.mapping.push(Mapping {
            id: 1,
            has_functions: true,
        });
        let start = summary.start.duration_since(UNIX_EPOCH).unwrap_or_default();
        profile.time_nanos = clamped(start.as_nanos());
        profile.duration_nanos = clamped(summary.duration.as_nanos());
        profile.string_table = self.strings.into_iter().collect();
        profile
    }
}

fn clamped(value: u128) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(int64, repeated, tag = "13")]
    comment: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}
