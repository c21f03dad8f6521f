//! The JSON form of a summary, which is also the saved format. docs/formats.md describes it.

mod key;
mod rows;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use memlens_common::Part;
use memlens_common::latency::SUB_BUCKET_BITS;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use smallvec::SmallVec;

use self::rows::RowsJson;
use super::{Counters, Key, Portion, Row, Source, Stint, Summary};
use crate::contention::json::{self as contention, LinesJson, TotalsJson};
use crate::saved::parse_rfc3339;

pub const FORMAT: u32 = 1;
pub const MAX_SOURCES: usize = 1024;
pub const MAX_STINTS: usize = 200_000;

#[derive(Serialize, Deserialize)]
pub struct SummaryJson<'a> {
    format: u32,
    host: Cow<'a, str>,
    start: String,
    end: String,
    duration_ns: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<MAX_STINTS, _, _>")]
    stints: Vec<Cow<'a, Stint>>,
    #[serde(deserialize_with = "at_most::<64, _, _>")]
    by: Vec<Cow<'a, str>>,
    latency: Cow<'a, str>,
    sub_bucket_bits: u32,
    unweighted: bool,
    #[serde(deserialize_with = "at_most::<MAX_SOURCES, _, _>")]
    sources: Vec<Cow<'a, Source>>,
    samples: Counters,
    down: Option<String>,
    rows: RowsJson<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contention: Option<LinesJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contention_totals: Option<TotalsJson>,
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
            stints: summary.stints.iter().map(Cow::Borrowed).collect(),
            by: summary.by.iter().map(|key| key.name().into()).collect(),
            latency: summary.latency.name().into(),
            sub_bucket_bits: SUB_BUCKET_BITS,
            unweighted: summary.unweighted,
            sources: summary.sources.iter().map(Cow::Borrowed).collect(),
            samples: summary.samples,
            down: summary.down.clone(),
            rows: RowsJson::Of(summary),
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
            parse_rfc3339(text).with_context(|| format!("{text:?} is not an RFC 3339 time"))
        };
        let contention = (json.contention_totals).map(|it| contention::read(it, json.contention));
        let summary = Self {
            contention: contention.transpose()?.map(Into::into),
            rows: json.rows.into_rows(&by)?,
            host: json.host.into_owned(),
            start: time(&json.start)?,
            end: time(&json.end)?,
            duration: Duration::from_nanos(json.duration_ns),
            stints: json.stints.into_iter().map(Cow::into_owned).collect(),
            by,
            latency: Part::from_name(&json.latency)
                .with_context(|| format!("{:?} is not a latency", json.latency))?,
            unweighted: json.unweighted,
            sources: json.sources.into_iter().map(Cow::into_owned).collect(),
            samples: json.samples,
            down: json.down,
        };
        check(&summary).map(|()| summary)
    }
}

/// What the rest of memlens relies on, and an edited file may break.
fn check(summary: &Summary) -> Result<()> {
    ensure!(
        summary.start <= summary.end,
        "the summary ends before it starts"
    );
    for (index, Source { event, .. }) in summary.sources.iter().enumerate() {
        ensure!(
            summary.sources[..index].iter().all(|it| it.event != *event),
            "the event {event:?} is twice among the `sources`"
        );
    }
    let of_stints = summary.stints.iter().map(|it| it.event.as_str());
    for event in summary.rows.iter().map(Row::event).chain(of_stints) {
        ensure!(
            summary.source(event).is_some(),
            "the event {event:?} is not among the `sources`"
        );
    }
    for row in &summary.rows {
        let portions = row.stats.portions.as_slice();
        let is_sound = |it: &Portion| {
            (summary.stints.get(it.stint as usize)).is_some_and(|it| it.event == row.event())
        };
        ensure!(
            portions.is_empty() == summary.stints.is_empty() && portions.iter().all(is_sound),
            "a row's `portions` do not match the `stints`; use the original file"
        );
    }
    Ok(())
}

/// A list with a limit, since a short element can take a hundred times its length in memory.
fn at_most<'de, const LIMIT: usize, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct List<T>(usize, PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Vec<T>, A::Error> {
            // Most lists are short, and so take one allocation of the right size.
            let mut list = SmallVec::<[T; 64]>::new();
            while let Some(element) = elements.next_element()? {
                if list.len() == self.0 {
                    return Err(A::Error::custom(format!(
                        "a list is over its limit of {}",
                        self.0
                    )));
                }
                list.push(element);
            }
            Ok(list.into_vec())
        }
    }

    deserializer.deserialize_seq(List(LIMIT, PhantomData))
}

/// A set of latency parts as a list of their names.
pub(super) mod part_set {
    use memlens_common::{Part, PartSet};
    use serde::{Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(parts: &PartSet, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(parts.iter().map(Part::name))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PartSet, D::Error> {
        let unknown = |name| D::Error::custom(format!("{name:?} is not a latency"));
        (super::at_most::<64, String, _>(deserializer)?.into_iter())
            .map(|name| Part::from_name(&name).ok_or_else(|| unknown(name)))
            .collect()
    }
}
