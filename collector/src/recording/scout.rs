//! Reads ahead of the samples, for the records that explain them.
//!
//! perf copies each CPU's buffer in turn, so a sample can come before the record of the exec or
//! the mapping that it follows in time. That record is at most one round later. Reading the input
//! twice, one round apart, finds it without holding any sample in memory.

use anyhow::Result;
use memlens_common::{Field, Sample};

use super::catalog::Catalog;
use super::cursor::Cursor;
use super::layout;
use super::record::{Record, kind};
use super::timeline::Timeline;
use super::traces::Stretch;
use crate::spe::trace::Trace;

/// How many samples are looked at before anything is decided.
const PROBED_SAMPLES: u64 = 1024;
const PROBED_TRACE_BYTES: usize = 4096;

pub struct Scout {
    pub cursor: Cursor,
    ended: bool,
    /// The earliest sample that it has looked at.
    pub first_ns: Option<u64>,
    probed: u64,
}

impl Scout {
    pub fn new(cursor: Cursor) -> Self {
        Self {
            cursor,
            ended: false,
            first_ns: None,
            probed: 0,
        }
    }

    /// Reads the start of the recording, to learn what kind it is.
    pub fn probe(&mut self, timeline: &mut Timeline, catalog: &mut Catalog) -> Result<()> {
        while !self.ended && self.probed < PROBED_SAMPLES {
            self.step(timeline, Some(catalog))?;
        }
        Ok(())
    }

    /// Reads on until the earliest sample has surely been seen.
    pub fn find_start(&mut self, timeline: &mut Timeline, catalog: &mut Catalog) -> Result<()> {
        let rounds = self.cursor.rounds + 2;
        while !self.ended && self.cursor.rounds < rounds {
            self.step(timeline, Some(catalog))?;
        }
        Ok(())
    }

    pub fn run_to(&mut self, rounds: u64, timeline: &mut Timeline) -> Result<()> {
        while !self.ended && self.cursor.rounds < rounds {
            self.cursor.stream.buffered_samples(|_| {});
            self.step(timeline, None)?;
        }
        Ok(())
    }

    /// Reads one record. With a catalog it looks into samples too.
    fn step(&mut self, timeline: &mut Timeline, catalog: Option<&mut Catalog>) -> Result<()> {
        let Some(record) = self.cursor.stream.next_record()? else {
            self.ended = !self.cursor.next_part();
            return Ok(());
        };
        self.cursor.other_records += u64::from(record.kind != kind::SAMPLE);
        match (record.kind, catalog) {
            (kind::SAMPLE, Some(catalog)) => {
                let time = probe_sample(record, timeline, catalog);
                self.saw(time);
            }
            (kind::AUXTRACE, Some(catalog)) => {
                if let Some(stretch) =
                    Stretch::parse(record, &timeline.metadata, timeline.latest_ns)
                {
                    self.probe_trace(&stretch, timeline, catalog)?;
                }
            }
            (kind::SAMPLE | kind::AUXTRACE, None) => {}
            (kind::FINISHED_ROUND, _) => _ = self.cursor.end_round(),
            _ => timeline.note(record)?,
        }
        Ok(())
    }

    fn probe_trace(
        &mut self,
        stretch: &Stretch,
        timeline: &Timeline,
        catalog: &mut Catalog,
    ) -> Result<()> {
        let bytes = self.cursor.stream.next_attachment()?.unwrap_or_default();
        let bytes = &bytes[..bytes.len().min(PROBED_TRACE_BYTES)];
        let mut times = Vec::new();
        Trace::default().feed(&stretch.origin, bytes, |sample| {
            catalog.route(&timeline.metadata, stretch.event, sample, 0);
            times.push(sample[Field::Time]);
        });
        times.into_iter().for_each(|time| self.saw(Some(time)));
        Ok(())
    }

    fn saw(&mut self, time: Option<u64>) {
        self.probed += 1;
        self.first_ns = self.first_ns.into_iter().chain(time).min();
    }
}

/// Returns the sample's time.
fn probe_sample(record: Record, timeline: &Timeline, catalog: &mut Catalog) -> Option<u64> {
    let (metadata, mut sample) = (&timeline.metadata, Sample::default());
    let event = metadata.events.of_sample(record.body)?;
    let rest = layout::read(&metadata.events.list[event].attr, record.body, &mut sample)?;
    catalog.route(metadata, event, &sample, rest.weights);
    Some(sample[Field::Time])
}
