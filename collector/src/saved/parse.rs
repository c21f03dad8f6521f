//! Parses documents into summaries, on several threads but in order.

use std::num::NonZero;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use super::documents::{Document, Documents};
use super::{TimeRange, parse_rfc3339};
use crate::summary::Summary;
use crate::summary::json::{self, SummaryJson};

/// Enough text for one thread that handing it over costs nothing.
const BATCH_BYTES: usize = 256 << 10;
/// More would only wait for the thread that decompresses and merges.
const MAX_THREADS: usize = 6;

pub enum Parsed {
    Summary(Box<Summary>),
    /// The input ends in the middle of the summary that starts at this line.
    Unfinished(usize),
}

pub fn threads() -> usize {
    (thread::available_parallelism().map_or(1, NonZero::get)).min(MAX_THREADS)
}

/// Visits the summaries that `range` selects.
pub fn each(
    documents: &mut Documents<'_>,
    range: TimeRange,
    threads: usize,
    visit: &mut dyn FnMut(Parsed) -> Result<()>,
) -> Result<()> {
    let mut batch = next_batch(documents)?;
    while !batch.is_empty() && (threads == 1 || batch.iter().any(|it| it.is_last)) {
        parse(batch, range)?.into_iter().try_for_each(&mut *visit)?;
        batch = next_batch(documents)?;
    }
    if batch.is_empty() {
        return Ok(());
    }
    thread::scope(|scope| {
        let spawn = |_| {
            let (to_worker, batches) = mpsc::channel();
            let (results, from_worker) = mpsc::channel();
            scope.spawn(move || {
                (batches.iter())
                    .try_for_each(|it| results.send(parse(it, range)))
                    .ok()
            });
            (to_worker, from_worker)
        };
        // Batches go round the workers, and come back in the same order.
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        let (mut sent, mut received) = (0, 0);
        while !batch.is_empty() || received < sent {
            if !batch.is_empty() && sent < received + 2 * threads {
                workers[sent % threads].0.send(batch)?;
                sent += 1;
                batch = next_batch(documents)?;
            } else {
                let parsed = workers[received % threads].1.recv()??;
                received += 1;
                parsed.into_iter().try_for_each(&mut *visit)?;
            }
        }
        Ok(())
    })
}

fn next_batch(documents: &mut Documents<'_>) -> Result<Vec<Document>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while bytes < BATCH_BYTES
        && let Some(document) = documents.next()?
    {
        bytes += document.text.len();
        batch.push(document);
    }
    Ok(batch)
}

fn parse(batch: Vec<Document>, range: TimeRange) -> Result<Vec<Parsed>> {
    let mut parsed = Vec::new();
    for document in batch {
        if range.is_everything() || may_be_selected(&document, range) {
            parse_document(&document, range, &mut parsed)?;
        }
    }
    Ok(parsed)
}

/// Passing over the rows is several times faster than building them.
fn may_be_selected(document: &Document, range: TimeRange) -> bool {
    #[derive(Deserialize)]
    struct Times<'a> {
        start: &'a str,
        end: &'a str,
    }
    let times = serde_json::from_slice(&document.text).ok();
    let times = times.and_then(|it: Times<'_>| parse_rfc3339(it.start).zip(parse_rfc3339(it.end)));
    times.is_none_or(|(start, end)| range.selects(start, end))
}

fn parse_document(document: &Document, range: TimeRange, parsed: &mut Vec<Parsed>) -> Result<()> {
    let line = document.first_line;
    let text = match str::from_utf8(&document.text) {
        Ok(text) => text,
        // Cut in the middle of a character.
        Err(error) if error.error_len().is_none() => {
            str::from_utf8(&document.text[..error.valid_up_to()])?
        }
        Err(_) => bail!("line {line}: this summary is not UTF-8 text; save the file as UTF-8"),
    };
    for json in serde_json::Deserializer::from_str(text).into_iter::<SummaryJson<'_>>() {
        match json {
            Ok(json) => {
                let summary = Summary::try_from(json).with_context(|| format!("line {line}"))?;
                if range.selects(summary.start, summary.end) {
                    parsed.push(Parsed::Summary(summary.into()));
                }
            }
            Err(error) if error.is_eof() && document.is_last => {
                parsed.push(Parsed::Unfinished(line));
                break;
            }
            Err(error) => return Err(explain(document, &error)),
        }
    }
    Ok(())
}

fn explain(document: &Document, error: &serde_json::Error) -> anyhow::Error {
    #[derive(Deserialize)]
    struct Version {
        format: Option<u32>,
    }
    let line = document.first_line + error.line().saturating_sub(1);
    let cause = match serde_json::from_slice(&document.text) {
        Ok(Version { format: None }) => {
            anyhow!("this JSON has no `format`, so it is not a summary that memlens saved")
        }
        Ok(Version {
            format: Some(format),
        }) if format != json::FORMAT => json::unknown_format(format),
        _ if meets_fraction(document, error) => anyhow!(
            "column {}: a whole number has been rounded to floating point, as jq before 1.7 does \
             to large ones; use the original file",
            error.column()
        ),
        _ => {
            // serde_json counts lines from the start of the document.
            let message = error.to_string();
            let (cause, _) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
            anyhow!(
                "column {}: {cause:.200}; repair or remove this summary",
                error.column()
            )
        }
    };
    cause.context(format!("line {line}"))
}

/// serde_json reads a 128-bit number up to its first non-digit, and then complains of syntax.
fn meets_fraction(document: &Document, error: &serde_json::Error) -> bool {
    let mut lines = document.text.split(|&byte| byte == b'\n');
    let line = lines
        .nth(error.line().saturating_sub(1))
        .unwrap_or_default();
    let around = line.get(error.column().saturating_sub(2)..);
    matches!(around, Some([b'0'..=b'9', b'.' | b'e' | b'E', ..]))
}
