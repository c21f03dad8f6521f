//! Contention in a summary's JSON: the sums, which are read back, and what follows from them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Contention, Counts, Line, Offset, Sharing, Thread};

const MAX_LINE_SIZE: u64 = 1024;

/// The value of `contention_totals`.
#[derive(Serialize, Deserialize)]
pub struct TotalsJson {
    supported: bool,
    line_size: u64,
    #[serde(flatten)]
    counts: Counts,
}

/// The value of `contention`: null where the CPU cannot report it.
pub enum LinesJson<'a> {
    Shown {
        contention: &'a Contention,
        unweighted: bool,
    },
    Read(Vec<Line>),
}

#[derive(Serialize)]
struct LineJson<'a> {
    #[serde(flatten)]
    line: &'a Line,
    data_symbol: Option<&'a Arc<str>>,
    latency_share: Option<f64>,
    mean_latency: Option<f64>,
    sharing: Sharing,
    offsets: Vec<OffsetJson<'a>>,
}

#[derive(Serialize)]
struct OffsetJson<'a> {
    #[serde(flatten)]
    offset: &'a Offset,
    mean_latency: Option<f64>,
    sharing: Sharing,
    readers: Vec<u32>,
    writers: Vec<u32>,
}

impl Serialize for LinesJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (contention, unweighted) = match *self {
            Self::Shown {
                contention,
                unweighted,
            } if contention.supported => (contention, unweighted),
            _ => return serializer.serialize_none(),
        };
        let tid = |thread: &Thread| thread.tid;
        serializer.collect_seq(contention.lines.iter().map(|line| {
            let offsets = line.offsets.iter().map(|offset| OffsetJson {
                offset,
                mean_latency: offset.counts.mean_latency(unweighted),
                sharing: line.sharing_at(offset),
                readers: offset.readers().map(tid).collect(),
                writers: offset.writers().map(tid).collect(),
            });
            LineJson {
                line,
                data_symbol: line.data_symbol(),
                latency_share: contention.latency_share(&line.counts, unweighted),
                mean_latency: line.counts.mean_latency(unweighted),
                sharing: line.sharing(),
                offsets: offsets.collect(),
            }
        }))
    }
}

impl<'de> Deserialize<'de> for LinesJson<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::Read)
    }
}

impl From<&Contention> for TotalsJson {
    fn from(contention: &Contention) -> Self {
        Self {
            supported: contention.supported,
            line_size: contention.line_size,
            counts: contention.totals,
        }
    }
}

pub fn read(totals: TotalsJson, lines: Option<LinesJson<'_>>) -> Result<Contention> {
    let lines = match lines {
        Some(LinesJson::Read(lines)) => lines,
        _ => Vec::new(),
    };
    for Line {
        address, offsets, ..
    } in &lines
    {
        let ordered = offsets.is_sorted_by(|a, b| a.offset < b.offset);
        let inside = |it: &Offset| it.offset < totals.line_size.min(MAX_LINE_SIZE);
        ensure!(
            ordered && offsets.iter().all(inside),
            "the offsets of the contended line {address:#x} are out of order or outside it"
        );
    }
    Ok(Contention {
        supported: totals.supported,
        line_size: totals.line_size,
        totals: totals.counts,
        lines,
    })
}

fn parse_hex<E: Error>(text: String) -> Result<u64, E> {
    let number = text
        .strip_prefix("0x")
        .and_then(|it| u64::from_str_radix(it, 16).ok());
    number.ok_or_else(|| E::custom(format!("{text:?} is not an address")))
}

pub(super) mod hex {
    use super::{Deserialize, Deserializer, Serializer, parse_hex};

    pub fn serialize<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{address:#x}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        parse_hex(String::deserialize(deserializer)?)
    }
}

pub(super) mod optional_hex {
    use super::{Deserialize, Deserializer, Serializer, hex, parse_hex};

    pub fn serialize<S: Serializer>(
        address: &Option<u64>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        match address {
            Some(address) => hex::serialize(address, serializer),
            None => serializer.serialize_none(),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<u64>, D::Error> {
        Option::deserialize(deserializer)?
            .map(parse_hex)
            .transpose()
    }
}
