//! A small summary for the unit tests of what consumes summaries.

use std::time::{Duration, UNIX_EPOCH};

use memlens_common::{Field, Part, PartSet, Sample};

use super::{Counters, Facet, Key, Row, Source, SourceKind, Stats, Summary, Value};

/// The `interval`th ten seconds, in which each cgroup takes its number of samples. Each is an L3
/// hit of 70 cycles with a period of 1,000.
pub fn example(interval: u64, cgroups: impl IntoIterator<Item = (String, u64)>) -> Summary {
    let latencies = PartSet::EMPTY.with(Part::Weight);
    let mut sample = Sample::default();
    (sample[Field::Period], sample[Field::Weight]) = (1000, 70);
    let row = |(cgroup, samples)| {
        let mut stats = Stats::default();
        (0..samples).for_each(|_| stats.record(&sample, latencies, Part::Weight));
        let key = [
            Value::text("loads"),
            Value::Address(0x106_6810_0842),
            Value::text(cgroup),
        ];
        Row {
            key: key.into(),
            stats,
        }
    };
    let duration = Duration::from_secs(10);
    let start = UNIX_EPOCH + Duration::from_secs(1_000_000_000 + 10 * interval);
    Summary {
        contention: None,
        host: "a".into(),
        start,
        end: start + duration,
        duration,
        stints: Vec::new(),
        by: vec![Key::Event, Key::DataSrc, Key::Cgroup],
        latency: Part::Weight,
        unweighted: false,
        sources: vec![Source {
            event: "loads".into(),
            kind: SourceKind::IntelPebs,
            threshold: Some(30),
            latencies,
            reports: vec![Facet::Level, Facet::Snoop, Facet::Remote],
            ..Source::default()
        }],
        samples: Counters::default(),
        down: None,
        rows: cgroups.into_iter().map(row).collect(),
    }
}
