//! The JSON form of a summary, which is also the saved format. docs/formats.md describes it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use memlens_common::Part;
use memlens_common::latency::{BUCKETS, SUB_BUCKET_BITS, bucket_of, bucket_range};
use serde::{Deserialize, Serialize};

use super::{Bucket, Counters, Key, Latency, Row, Source, Stats, Summary, Value};
use crate::contention::json::{self as contention, LinesJson, TotalsJson};
use crate::saved::parse_rfc3339;

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct SummaryJson<'a> {
    format: u32,
    host: Cow<'a, str>,
    start: String,
    end: String,
    duration_ns: u64,
    by: Vec<Cow<'a, str>>,
    latency: Cow<'a, str>,
    sub_bucket_bits: u32,
    unweighted: bool,
    sources: Cow<'a, [Source]>,
    samples: Counters,
    down: Option<String>,
    rows: Vec<RowJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contention: Option<LinesJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contention_totals: Option<TotalsJson>,
}

#[derive(Serialize, Deserialize)]
struct RowJson<'a> {
    key: BTreeMap<Cow<'a, str>, serde_json::Value>,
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
    buckets: Vec<(u32, u64, u64)>,
}

impl<'a> From<&'a Summary> for SummaryJson<'a> {
    fn from(summary: &'a Summary) -> Self {
        let time = |time| humantime::format_rfc3339_micros(time).to_string();
        Self {
            format: FORMAT,
            host: summary.host.as_str().into(),
            start: time(summary.start),
            end: time(summary.end),
            duration_ns: summary.duration.as_nanos() as u64,
            by: summary.by.iter().map(|key| key.name().into()).collect(),
            latency: summary.latency.name().into(),
            sub_bucket_bits: SUB_BUCKET_BITS,
            unweighted: summary.unweighted,
            sources: summary.sources.as_slice().into(),
            samples: summary.samples,
            down: summary.down.clone(),
            rows: (summary.rows.iter().map(|row| row_json(summary, row))).collect(),
            contention: summary
                .contention
                .as_deref()
                .map(|contention| LinesJson::Shown {
                    contention,
                    unweighted: summary.unweighted,
                }),
            contention_totals: summary.contention.as_deref().map(TotalsJson::from),
        }
    }
}

fn row_json<'a>(summary: &Summary, row: &Row) -> RowJson<'a> {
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
    let value_json = |value: &Value| match value {
        Value::Number(number) => (*number).into(),
        Value::Unknown => serde_json::Value::Null,
        text => text.to_string().into(),
    };
    RowJson {
        key: (summary.by.iter().zip(&row.key))
            .map(|(key, value)| (key.name().into(), value_json(value)))
            .collect(),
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

pub fn unknown_format(format: u32) -> anyhow::Error {
    anyhow!("the summary has format {format}, and this memlens reads {FORMAT}; upgrade memlens")
}

impl TryFrom<SummaryJson<'_>> for Summary {
    type Error = anyhow::Error;

    fn try_from(json: SummaryJson<'_>) -> Result<Self> {
        ensure!(json.format == FORMAT, unknown_format(json.format));
        ensure!(
            json.sub_bucket_bits == SUB_BUCKET_BITS,
            "`sub_bucket_bits` must be {SUB_BUCKET_BITS} in format {FORMAT}"
        );
        let by = json.by.iter().map(|name| name.parse());
        let by: Vec<Key> = by
            .collect::<Result<_, String>>()
            .map_err(|it| anyhow!(it))?;
        ensure!(
            by.first() == Some(&Key::Event),
            "`by` must start with `event`"
        );
        let time = |text: &str| -> Result<SystemTime> {
            parse_rfc3339(text).with_context(|| format!("{text:.40?} is not an RFC 3339 time"))
        };
        let rows = json.rows.into_iter().map(|row| read_row(&by, row));
        let contention = (json.contention_totals).map(|it| contention::read(it, json.contention));
        Ok(Self {
            contention: contention.transpose()?.map(Into::into),
            rows: rows.collect::<Result<_>>()?,
            host: json.host.into_owned(),
            start: time(&json.start)?,
            end: time(&json.end)?,
            duration: Duration::from_nanos(json.duration_ns),
            by,
            latency: Part::from_name(&json.latency)
                .with_context(|| format!("{:?} is not a latency", json.latency))?,
            unweighted: json.unweighted,
            sources: json.sources.into_owned(),
            samples: json.samples,
            down: json.down,
        })
    }
}

fn read_row(by: &[Key], row: RowJson<'_>) -> Result<Row> {
    let mut stats = Stats::new(row.samples, row.events, row.squared_periods);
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
        for (low, count, events) in json.buckets {
            let index = bucket_of(low).min(BUCKETS - 1);
            stats.add_bucket(Bucket {
                index,
                count,
                events,
            });
        }
    }
    let key = by
        .iter()
        .map(|&key| read_value(key, row.key.get(key.name())));
    let key = key.collect::<Result<_>>()?;
    Ok(Row { key, stats })
}

fn read_value(key: Key, json: Option<&serde_json::Value>) -> Result<Value> {
    use serde_json::Value as Json;
    let value = match json {
        None => bail!("a row lacks the key `{key}`"),
        Some(Json::Null) => Some(Value::Unknown),
        Some(Json::Number(number)) => number.as_u64().map(Value::Number),
        Some(Json::String(text)) if text == Value::OTHER => Some(Value::Other),
        Some(Json::String(text)) if key.is_address() => (text.strip_prefix("0x"))
            .and_then(|digits| u64::from_str_radix(digits, 16).ok())
            .map(Value::Address),
        Some(Json::String(text)) => Some(Value::text(text)),
        Some(_) => None,
    };
    value.with_context(|| format!("a row has a bad value for the key `{key}`"))
}

/// A set of latency parts as a list of their names.
pub(super) mod part_set {
    use memlens_common::{Part, PartSet};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(parts: &PartSet, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(parts.iter().map(Part::name))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PartSet, D::Error> {
        let unknown = |name| D::Error::custom(format!("{name:?} is not a latency"));
        (Vec::<String>::deserialize(deserializer)?.into_iter())
            .map(|name| Part::from_name(&name).ok_or_else(|| unknown(name)))
            .collect()
    }
}
