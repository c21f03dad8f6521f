//! The rows of a summary in JSON. Each is converted as it passes, so none is held twice.

use anyhow::Result;
use memlens_common::Part;
use memlens_common::latency::{BUCKETS, bucket_of, bucket_range};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::key::{KeyJson, ReadKey};
use super::{MAX_STINTS, at_most};
use crate::summary::{Amount, Bucket, Key, Latency, Portion, Row, Stats, Summary};

const MAX_ROWS: usize = 2_000_000;

pub enum RowsJson<'a> {
    Of(&'a Summary),
    Read(Vec<ReadRow>),
}

#[derive(Deserialize)]
#[serde(from = "RowJson<ReadKey>")]
pub struct ReadRow {
    key: ReadKey,
    stats: Stats,
}

impl RowsJson<'_> {
    pub fn into_rows(self, by: &[Key]) -> Result<Vec<Row>> {
        match self {
            Self::Of(summary) => Ok(summary.rows.clone()),
            Self::Read(rows) => (rows.into_iter())
                .map(|ReadRow { key, stats }| {
                    Ok(Row {
                        key: key.in_order(by)?,
                        stats,
                    })
                })
                .collect(),
        }
    }
}

impl Serialize for RowsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Of(summary) => {
                serializer.collect_seq(summary.rows.iter().map(|row| row_json(summary, row)))
            }
            Self::Read(_) => Err(serde::ser::Error::custom(
                "only a summary's rows are written",
            )),
        }
    }
}

impl<'de> Deserialize<'de> for RowsJson<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        at_most::<MAX_ROWS, _, _>(deserializer).map(Self::Read)
    }
}

#[derive(Serialize, Deserialize)]
struct RowJson<K> {
    key: K,
    samples: u64,
    events: u64,
    squared_periods: u128,
    weight: Option<LatencyJson>,
    ins_lat: Option<LatencyJson>,
    retire_lat: Option<LatencyJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    issue_lat: Option<LatencyJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    translation_lat: Option<LatencyJson>,
    /// The fields of each [`Portion`], in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<MAX_STINTS, _, _>")]
    portions: Vec<(u32, u64, u64, u64, u128)>,
    /// Only with portions, where a reader cannot just divide by the duration.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    events_per_second: Option<f64>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    cycles_per_second: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct LatencyJson {
    count: u64,
    sum: u64,
    events: u64,
    weighted_sum: u128,
    min: u32,
    max: u32,
    #[serde(skip_deserializing)]
    mean: f64,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    p50: Option<f64>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    p90: Option<f64>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    p99: Option<f64>,
    /// Each is its least latency, its samples and its events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<{ BUCKETS as usize }, _, _>")]
    buckets: Vec<(u32, u64, u64)>,
}

fn row_json<'a>(summary: &'a Summary, row: &'a Row) -> RowJson<KeyJson<'a>> {
    let displayed = row.stats.displayed(summary.unweighted);
    let [weight, ins_lat, retire_lat, issue_lat, translation_lat] = Part::ALL.map(|part| {
        let latency = row.stats.latency(part)?;
        let chosen = part == summary.latency;
        let percentile = |fraction| displayed.percentile(part, fraction).filter(|_| chosen);
        let buckets = row.stats.buckets.iter().filter(|_| chosen);
        Some(LatencyJson {
            count: latency.count,
            sum: latency.sum,
            events: latency.events,
            weighted_sum: latency.weighted_sum,
            min: latency.min,
            max: latency.max,
            mean: displayed.latency(part)?.mean(),
            p50: percentile(0.5),
            p90: percentile(0.9),
            p99: percentile(0.99),
            buckets: (buckets.map(|it| (bucket_range(it.index).0, it.count, it.events))).collect(),
        })
    });
    let portions = row.stats.portions.as_slice();
    let rate = |amount| {
        let flow = (!portions.is_empty()).then(|| summary.flow(&displayed, amount));
        flow?.per_second()
    };
    RowJson {
        portions: (portions.iter())
            .map(|it| (it.stint, it.samples, it.events, it.sum, it.weighted_sum))
            .collect(),
        events_per_second: rate(Amount::Events),
        cycles_per_second: (row.stats.latency(summary.latency)).and(rate(Amount::Cycles)),
        key: KeyJson(&summary.by, &row.key),
        samples: row.stats.samples,
        events: row.stats.events,
        squared_periods: row.stats.squared_periods,
        weight,
        ins_lat,
        retire_lat,
        issue_lat,
        translation_lat,
    }
}

impl From<RowJson<ReadKey>> for ReadRow {
    fn from(row: RowJson<ReadKey>) -> Self {
        let mut stats = Stats::new(row.samples, row.events, row.squared_periods);
        let portion = |(stint, samples, events, sum, weighted_sum)| Portion {
            stint,
            samples,
            events,
            sum,
            weighted_sum,
        };
        stats.portions = row.portions.into_iter().map(portion).collect();
        let parts = [
            row.weight,
            row.ins_lat,
            row.retire_lat,
            row.issue_lat,
            row.translation_lat,
        ];
        for (part, json) in Part::ALL.into_iter().zip(parts) {
            let Some(json) = json else { continue };
            let latency = Latency {
                count: json.count,
                sum: json.sum,
                events: json.events,
                weighted_sum: json.weighted_sum,
                min: json.min,
                max: json.max,
            };
            stats.add_latency(part, &latency);
            let buckets = json.buckets.into_iter().map(|(low, count, events)| Bucket {
                index: bucket_of(low).min(BUCKETS - 1),
                count,
                events,
            });
            let buckets = Vec::from_iter(buckets);
            // They are in order unless the file was edited.
            if stats.buckets.is_empty() && buckets.is_sorted_by(|a, b| a.index < b.index) {
                stats.buckets = buckets.into();
            } else {
                buckets.into_iter().for_each(|it| stats.add_bucket(it));
            }
        }
        Self {
            key: row.key,
            stats,
        }
    }
}
