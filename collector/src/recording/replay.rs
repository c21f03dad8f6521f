//! Reads a recording from start to end, and gives its summaries.

use anyhow::{Result, bail};
use memlens_common::{Field, Sample};

use super::catalog::{Catalog, recorded_fields};
use super::counter::Counter;
use super::cursor::Cursor;
use super::file::Recording;
use super::intervals::Intervals;
use super::progress::Progress;
use super::record::{Record, kind};
use super::scout::Scout;
use super::setup;
use super::stream::Flaw;
use super::summaries::Summarizer;
use super::tasks::{self, Tasks};
use super::timeline::Timeline;
use super::traces::Stretch;
use crate::cgroup::Cgroup;
use crate::filter::Gate;
use crate::input::Query;
use crate::saved::Visit;
use crate::summary::Key;

/// Old mappings are forgotten when there are very many, so samples are named well before.
const MOST_NEW_MAPPINGS: usize = 20_000;

const HOW_TO_RECORD: &str = "Record some with `perf mem record`, `perf c2c record` or \
                             `perf record -d -e page-faults`, or sample live with `memlens`";

/// What reading a recording showed, besides its summaries.
pub struct Findings {
    pub notices: Vec<String>,
    pub cgroups: Vec<Cgroup>,
}

struct Replay<'a> {
    query: &'a Query,
    cursor: Cursor,
    /// Kept only if something depends on the order of records.
    scout: Option<Scout>,
    /// How many of the records other than samples the timeline has been given.
    noted_records: u64,
    timeline: Timeline,
    counter: Counter<'a>,
    summarizer: Summarizer<'a>,
    progress: Progress,
    /// The latest sample's time at the end of the previous round.
    previous_round_ns: u64,
}

impl Recording {
    /// Visits one summary, or with an interval in `query`, one for each interval with a sample.
    pub fn summarize(mut self, query: &Query, visit: Visit<'_>) -> Result<Findings> {
        let (mut notices, truncated) = (std::mem::take(&mut self.notices), self.truncated);
        let mut replay = Replay::start(self, query)?;
        replay.run(visit)?;

        let flaws = std::mem::take(&mut replay.cursor.flaws).into_iter();
        let news = flaws.filter(|(flaw, _)| !(truncated && *flaw == Flaw::Cut));
        notices.extend(news.map(|(_, sentence)| sentence));
        replay.finish(notices, visit)
    }
}

impl<'a> Replay<'a> {
    fn start(recording: Recording, query: &'a Query) -> Result<Self> {
        let total_bytes = recording.parts.iter().map(|part| part.bytes).sum();
        let [ahead, cursor] = Cursor::pair(recording.parts);
        let mut timeline = Timeline::following_all(recording.metadata);
        timeline.tasks = Tasks::choosing(&query.tasks.pid);
        timeline.names.cgroup_depth = query.grouping.cgroup_depth;
        let (mut scout, mut catalog) = (Scout::new(ahead), Catalog::default());
        scout.probe(&mut timeline, &mut catalog)?;

        let recorded = recorded_fields(&timeline.metadata);
        if !catalog.sources.is_empty() {
            setup::check_scope(query, &timeline.metadata)?;
        }
        let keys = setup::keys(query, &catalog.sources, recorded);
        let (grouping, latency) = (
            query.grouping.clone(),
            query.grouping.latency(&catalog.sources),
        );
        let contention = grouping.contention;
        let held_keys = Key::complete(&keys);
        let aggregator = move || grouping.aggregator(&keys, latency);
        let gate = Gate::new(&query.filter, &query.selection);
        let fields = aggregator().fields() | gate.fields();
        timeline.follows_tasks = fields.intersects(tasks::FIELDS) || !query.tasks.pid.is_empty();
        timeline.follows_mappings = fields.contains(Field::Image);
        timeline.follows_data = fields.contains(Field::Addr);
        setup::describe_machine(
            &mut timeline.names,
            &timeline.metadata.features,
            recording.modified,
        );
        let is_function = |key: &Key| [Key::Symbol, Key::Srcline, Key::Stack].contains(key);
        if held_keys.iter().any(is_function) {
            timeline.names.code.expect_symbols();
        }

        if query.interval.is_some() {
            scout.find_start(&mut timeline, &mut catalog)?;
        }
        let length_ns = query.interval.map(|it| it.as_nanos() as u64);
        let intervals = Intervals::new(length_ns, scout.first_ns.unwrap_or(0), aggregator);
        let order_matters = timeline.follows_tasks
            || fields.contains(Field::CgroupTerms)
            || timeline.metadata.spe.is_some();
        let mut counter = Counter::new(&query.tasks, gate, fields, &timeline, catalog, intervals);
        counter.ignored_address_bits =
            setup::ignored_address_bits(&held_keys, contention, timeline.names.code.machine());
        let reads_address = |key: &Key| key.fields().contains(Field::Addr);
        counter.groups_by_mapping = held_keys
            .iter()
            .all(|key| *key == Key::Mapping || !reads_address(key));
        Ok(Self {
            query,
            cursor,
            noted_records: scout.cursor.other_records,
            scout: order_matters.then_some(scout),
            counter,
            timeline,
            summarizer: Summarizer::new(query, recording.modified),
            progress: Progress::new(total_bytes),
            previous_round_ns: 0,
        })
    }

    fn run(&mut self, visit: Visit<'_>) -> Result<()> {
        let mut sample = Sample::default();
        self.look_ahead()?;
        loop {
            self.progress.reach(self.cursor.position());
            self.counter.intervals.check_limit()?;
            let (counter, timeline) = (&mut self.counter, &mut self.timeline);
            let mut count = |record: Record| counter.add_record(record, timeline, &mut sample);
            self.cursor.stream.buffered_samples(&mut count);
            let Some(record) = self.cursor.stream.next_record()? else {
                if self.cursor.next_part() {
                    continue;
                }
                return self.counter.intervals.check_limit();
            };
            self.cursor.other_records += u64::from(record.kind != kind::SAMPLE);
            match record.kind {
                kind::SAMPLE => count(record),
                kind::FINISHED_ROUND => self.end_round(visit)?,
                kind::AUXTRACE => {
                    let stretch = Stretch::parse(record, &timeline.metadata, timeline.latest_ns);
                    stretch.map_or(Ok(()), |stretch| self.decode(&stretch))?;
                }
                _ if self.cursor.other_records > self.noted_records => timeline.note(record)?,
                _ => {}
            }
            if self.timeline.new_mappings > MOST_NEW_MAPPINGS {
                self.timeline.new_mappings = 0;
                self.counter.intervals.flush(self.timeline.names());
            }
        }
    }

    /// Has the scout read this round and the next.
    fn look_ahead(&mut self) -> Result<()> {
        if let Some(scout) = &mut self.scout {
            scout.run_to(self.cursor.rounds + 2, &mut self.timeline)?;
            self.noted_records = scout.cursor.other_records;
        }
        Ok(())
    }

    fn decode(&mut self, stretch: &Stretch) -> Result<()> {
        let mut trace = std::mem::take(self.timeline.traces.of(&stretch.origin)?);
        trace.seek(stretch.offset);
        while let Some(bytes) = self.cursor.stream.next_attachment()? {
            trace.feed(
                &stretch.origin,
                bytes,
                #[inline(always)]
                |sample| {
                    (self.counter).add_spe(stretch.event, sample, &mut self.timeline);
                },
            );
        }
        *self.timeline.traces.of(&stretch.origin)? = trace;
        Ok(())
    }

    fn end_round(&mut self, visit: Visit<'_>) -> Result<()> {
        if !self.cursor.end_round() {
            return Ok(());
        }
        // Every later round was copied after the round before this one had been.
        let mut complete_ns = std::mem::replace(&mut self.previous_round_ns, self.counter.last_ns);
        if self.timeline.metadata.spe.is_some() {
            let traced_ns = self.timeline.traces.complete_until(&self.timeline.metadata);
            complete_ns = complete_ns.min(traced_ns);
        }
        self.timeline.advance(complete_ns);
        self.timeline.tasks.forget_before(complete_ns);
        // Until a memory sample comes, the recording may yet be refused.
        while !self.counter.catalog.sources.is_empty()
            && let Some(interval) = self.counter.intervals.close_one(complete_ns)
        {
            if interval.1.counters.seen > 0 {
                let sampled = self.counter.first_ns..self.counter.last_ns;
                let (catalog, timeline) = (&self.counter.catalog, &mut self.timeline);
                self.progress.clear();
                visit(
                    self.summarizer
                        .summary(interval, sampled, catalog, timeline),
                )?;
            }
        }
        self.look_ahead()
    }

    fn finish(mut self, mut notices: Vec<String>, visit: Visit<'_>) -> Result<Findings> {
        self.progress.clear();
        let (mut timeline, counter) = (self.timeline, self.counter);
        timeline.traces.end();
        notices.extend(timeline.notices());

        if counter.catalog.sources.is_empty() {
            let flaws: String = notices.iter().map(|it| format!("{it}; ")).collect();
            match counter.seen {
                0 => bail!("{flaws}it holds 0 samples, and so no memory sample. {HOW_TO_RECORD}"),
                1 => bail!("{flaws}it holds 1 sample, which is no memory sample. {HOW_TO_RECORD}"),
                seen => bail!(
                    "{flaws}it holds {seen} samples, and none is a memory sample. {HOW_TO_RECORD}"
                ),
            }
        }
        self.query.filter.check_sources(&counter.catalog.sources)?;
        setup::check_scope(self.query, &timeline.metadata)?;
        notices.extend(setup::unrecorded_keys(self.query, &timeline.metadata));

        let intervals = counter.intervals.into_rest();
        for interval in intervals.filter(|(_, tally)| tally.counters.seen > 0) {
            let sampled = counter.first_ns..counter.last_ns;
            visit((self.summarizer).summary(interval, sampled, &counter.catalog, &mut timeline))?;
        }
        let cgroups = timeline.names.cgroups.iter();
        let cgroups = cgroups.map(|(_, cgroup)| cgroup.clone()).collect();
        Ok(Findings { notices, cgroups })
    }
}
