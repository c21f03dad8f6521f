//! Finds the contended lines in a stream of samples, in fixed memory.
//!
//! A line is tracked from its first contended load. Other accesses wait in a queue, and are counted
//! if their line is tracked by the time they leave it. When the tracked lines fill their table the
//! lighter half goes, and later lines are credited with what they may have lost, as rows are.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use hashbrown::HashMap;
use memlens_common::{Field, FieldSet, Sample};

use super::line::LineId;
use super::{Contention, Counts, Line, Site, Thread};
use crate::code::{Code, During, Place, address_in};
use crate::summary::{Facet, Observed, Source, Stats};

/// About 250 bytes each.
const MAX_WAITING: usize = 1 << 16;

/// Threads and instructions at all offsets of all tracked lines, at up to 200 bytes each.
const MAX_DETAILS: usize = 2 * Contention::MAX_DETAILS;

/// What a line itself takes, counted in details.
const LINE_DETAILS: usize = 4;

/// Samples that agree in everything that is shown.
struct Access {
    ids: [Option<LineId>; 2],
    offset: u64,
    pid: u32,
    tid: u32,
    cpu: Option<u32>,
    ip: u64,
    code: Place,
    counts: Counts,
}

struct Tracked {
    line: Line,
    /// Where the line starts, if a global may lie there.
    data: Place,
    code: HashMap<(u32, u64), Place>,
    credit: u64,
}

#[derive(Default)]
pub struct Detector {
    totals: Counts,
    tracked: Vec<Tracked>,
    index: HashMap<LineId, usize>,
    details: usize,
    /// The most contended loads that any dropped line had.
    floor: u64,
    waiting: VecDeque<Access>,
    has_dropped: bool,
    has_overflowed: bool,
}

impl Detector {
    pub const FIELDS: FieldSet = FieldSet::of(&[
        Field::DataSrc,
        Field::Pid,
        Field::Image,
        Field::Process,
        Field::ProcessTail,
        Field::Tid,
        Field::Cpu,
        Field::Ip,
        Field::Addr,
        Field::PhysAddr,
    ]);

    pub fn add(&mut self, observed: Observed<'_>, stats: &Stats, code: &mut Code) {
        let (sample, during) = (observed.sample, During::from(observed));
        let Some(counts) = Counts::of(sample.data_src(), stats) else {
            return;
        };
        self.totals.merge(&counts);
        let Some(address) = address_in(sample, Field::Addr) else {
            return;
        };
        let (pid, ip) = (sample[Field::Pid] as u32, sample[Field::Ip]);
        let within = code.machine().cache_line() - 1;
        let data = code.place(pid, address, during);
        let owner = (!matches!(data, Place::Kernel(_))).then_some(pid);
        let mut line = Line {
            address: address & !within,
            physical_address: address_in(sample, Field::PhysAddr).map(|it| it & !within),
            pid: owner,
            born_ns: owner.map_or(0, |pid| code.birth(pid, during.first)),
            private: data.is_private(),
            partial: self.has_dropped,
            ..Line::default()
        };
        let access = Access {
            ids: line.ids(),
            offset: address & within,
            pid,
            tid: sample[Field::Tid] as u32,
            cpu: (sample[Field::Cpu] != Sample::UNKNOWN).then_some(sample[Field::Cpu] as u32),
            ip,
            code: code.code_place(pid, ip, during),
            counts,
        };
        if let Some(at) = self.find(&access) {
            let known = &mut self.tracked[at].line.physical_address;
            *known = known.or(line.physical_address);
            self.count(at, access);
        } else if counts.contended > 0 {
            let name = sample.name(Field::Process);
            line.process = owner
                .filter(|_| !name.is_empty())
                .map(|_| String::from_utf8_lossy(name).into());
            line.mapping = code.mapping(&data);
            let data = code
                .global_place(pid, address, during)
                .moved_by(access.offset.wrapping_neg());
            let (code, credit) = (HashMap::new(), self.floor);
            self.tracked.push(Tracked {
                line,
                data,
                code,
                credit,
            });
            self.details += LINE_DETAILS;
            self.count(self.tracked.len() - 1, access);
        } else {
            if self.waiting.len() == MAX_WAITING {
                self.release_oldest();
            }
            self.waiting.push_back(access);
        }
    }

    /// Some samples lost their address to a full kernel table.
    pub fn note_overflow(&mut self) {
        self.has_overflowed = true;
    }

    fn find(&self, access: &Access) -> Option<usize> {
        access
            .ids
            .iter()
            .flatten()
            .find_map(|id| self.index.get(id).copied())
    }

    fn release_oldest(&mut self) {
        let Some(access) = self.waiting.pop_front() else {
            return;
        };
        match self.find(&access) {
            Some(at) => self.count(at, access),
            None => self.has_dropped = true,
        }
    }

    fn count(&mut self, at: usize, access: Access) {
        let Access {
            pid,
            tid,
            ip,
            counts,
            ..
        } = access;
        let Tracked { line, code, .. } = &mut self.tracked[at];
        line.counts.merge(&counts);
        let offset = line.offset_mut(access.offset);
        let is_new = offset.counts == Counts::default();
        let before = code.len() + self.index.len() + if is_new { 0 } else { offset.details() };
        offset.counts.merge(&counts);
        offset.add_thread(Thread { pid, tid, counts });
        offset.add_site(Site {
            pid,
            ip,
            counts,
            ..Site::default()
        });
        access.cpu.into_iter().for_each(|cpu| offset.add_cpu(cpu));
        code.entry((pid, ip)).or_insert(access.code);
        for id in access.ids.into_iter().flatten() {
            self.index.entry(id).or_insert(at);
        }
        self.details += code.len() + self.index.len() + offset.details() - before;
        if self.details > MAX_DETAILS {
            self.drop_lighter_half();
        }
    }

    fn drop_lighter_half(&mut self) {
        let score = |it: &Tracked| it.line.counts.contended.saturating_add(it.credit);
        let mut all = mem::take(&mut self.tracked);
        all.sort_by_key(|it| Reverse(score(it)));
        self.index.clear();
        (self.details, self.has_dropped) = (0, true);
        for mut tracked in all {
            if self.details > MAX_DETAILS / 2 {
                self.floor = self.floor.max(score(&tracked));
                break;
            }
            let sites = tracked.line.offsets.iter().flat_map(|offset| &offset.code);
            let place = |site: &Site| tracked.code.remove_entry(&(site.pid, site.ip));
            tracked.code = sites.filter_map(place).collect();
            let ids = tracked.line.ids().into_iter().flatten();
            self.index.extend(ids.map(|id| (id, self.tracked.len())));
            self.details += LINE_DETAILS + 2 + tracked.line.details() + tracked.code.len();
            self.tracked.push(tracked);
        }
    }

    /// Ends an interval and starts the next.
    pub fn finish(&mut self, code: &mut Code, host: &Arc<str>, sources: &[Source]) -> Contention {
        while !self.waiting.is_empty() {
            self.release_oldest();
        }
        let Self {
            totals,
            mut tracked,
            has_overflowed,
            ..
        } = mem::take(self);
        tracked.sort_by_key(|it| Reverse(it.line.counts.contended));
        tracked.truncate(Contention::MAX_LINES);
        tracked
            .iter_mut()
            .for_each(|it| it.line.partial |= has_overflowed);
        let reports = |it: &Source| it.reports(Facet::Snoop) && it.reports(Facet::Address);
        let mut contention = Contention {
            supported: sources.iter().any(reports) || !tracked.is_empty(),
            line_size: code.machine().cache_line(),
            totals,
            lines: tracked.into_iter().map(|it| it.named(code, host)).collect(),
        };
        contention.settle();
        contention
    }
}

impl Tracked {
    fn named(self, code: &mut Code, host: &Arc<str>) -> Line {
        let mut line = self.line;
        line.host = host.clone();
        line.mem_node = line
            .physical_address
            .and_then(|it| code.machine().node_of(it));
        for offset in &mut line.offsets {
            offset.data_symbol = code.data_symbol(&self.data.moved_by(offset.offset));
            for site in &mut offset.code {
                let place = self
                    .code
                    .get(&(site.pid, site.ip))
                    .unwrap_or(&Place::Unknown);
                let name = code.code_name(place);
                (site.symbol, site.dso, site.build_id) = (name.symbol, name.dso, name.build_id);
                site.srcline = code.source_line(place);
            }
        }
        line
    }
}
