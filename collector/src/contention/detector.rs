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
use memlens_common::{Field, FieldSet, PartSet, Sample};

use super::intake::{Group, Intake, Touch};
use super::line::LineId;
use super::{Contention, Counts, Line, Site, Thread};
use crate::code::{Code, During, Place};
use crate::summary::{Facet, Observed, Source, Stats};

/// About 200 bytes each.
const MAX_WAITING: usize = 1 << 16;

/// Threads and instructions at all offsets of all tracked lines, at up to 200 bytes each.
const MAX_DETAILS: usize = 2 * Contention::MAX_DETAILS;

/// What a line itself takes, counted in details.
const LINE_DETAILS: usize = 4;

/// Samples that agree in everything that is shown.
struct Access {
    touch: Touch,
    during: During,
    /// When the process started its program, or nothing for the kernel's memory.
    born: Option<u64>,
    private: bool,
    /// Looked up on arrival only if it would be forgotten by the time the access is counted.
    code: Option<Box<Place>>,
    counts: Counts,
}

impl Access {
    /// `within` has the bits of an offset in a line.
    fn ids(&self, within: u64) -> [Option<LineId>; 2] {
        let (touch, born) = (&self.touch, self.born);
        let physical = touch.physical_address.filter(|_| !self.private);
        let (pid, address) = (born.map(|_| touch.pid), touch.address & !within);
        [
            Some(LineId::Virtual {
                pid,
                born: born.unwrap_or(0),
                address,
            }),
            physical.map(|it| LineId::Physical(it & !within)),
        ]
    }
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
    intake: Intake,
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
    pub const FIELDS: FieldSet = Intake::FIELDS;

    pub fn add_sample(&mut self, sample: &Sample, valid: PartSet) {
        if let Some(counts) = Counts::of_sample(sample, valid) {
            self.intake
                .add(sample, During::at(sample[Field::Time]), counts);
        }
    }

    /// Takes samples that the kernel has already summed.
    pub fn add_cell(&mut self, observed: Observed<'_>, stats: &Stats) {
        if let Some(counts) = Counts::of(observed.sample.data_src(), stats) {
            self.intake.add(observed.sample, observed.into(), counts);
        }
    }

    /// Some samples lost their address to a full kernel table.
    pub fn note_overflow(&mut self) {
        self.has_overflowed = true;
    }

    pub fn is_full(&self) -> bool {
        self.intake.is_full()
    }

    /// Looks up the samples so far. Afterwards `code` may forget what has ended.
    pub fn flush(&mut self, code: &mut Code) {
        let mut groups = mem::take(&mut self.intake.groups);
        for (touch, group) in groups.drain(..) {
            self.admit(touch, group, code);
        }
        self.intake.groups = groups;
    }

    fn admit(&mut self, touch: Touch, group: Group, code: &mut Code) {
        let (Touch { pid, address, .. }, during) = (touch, group.during);
        let mut access = Access {
            touch,
            during,
            born: code.birth(pid, address, during.first),
            private: touch.physical_address.is_some()
                && code.place(pid, address, during).is_private(),
            code: None,
            counts: group.counts,
        };
        if let Some(at) = self.find(&access, code) {
            self.count(at, access, code);
        } else if access.counts.contended > 0 {
            self.track(&access, group.process, code);
            self.count(self.tracked.len() - 1, access, code);
        } else {
            if self.waiting.len() == MAX_WAITING {
                self.release_oldest(code);
            }
            let is_live = code.machine().live;
            access.code = is_live.then(|| code.code_place(pid, touch.ip, during).into());
            self.waiting.push_back(access);
        }
    }

    fn track(&mut self, access: &Access, process: [u64; 2], code: &mut Code) {
        let Touch { pid, address, .. } = access.touch;
        let start = address & !(code.machine().cache_line() - 1);
        let place = code.place(pid, address, access.during);
        let name = bytemuck::bytes_of(&process).split(|&byte| byte == 0).next();
        let name = name.filter(|name| access.born.is_some() && !name.is_empty());
        let line = Line {
            address: start,
            pid: access.born.map(|_| pid),
            born_ns: access.born.unwrap_or(0),
            process: name.map(|name| String::from_utf8_lossy(name).into()),
            mapping: code.mapping(&place),
            private: place.is_private(),
            partial: self.has_dropped,
            ..Line::default()
        };
        let global = code.global_place(pid, address, access.during);
        self.tracked.push(Tracked {
            line,
            data: global.moved_by(start.wrapping_sub(address)),
            code: HashMap::new(),
            credit: self.floor,
        });
        self.details += LINE_DETAILS;
    }

    fn find(&self, access: &Access, code: &Code) -> Option<usize> {
        let ids = access.ids(code.machine().cache_line() - 1);
        ids.iter()
            .flatten()
            .find_map(|id| self.index.get(id).copied())
    }

    fn release_oldest(&mut self, code: &mut Code) {
        let Some(access) = self.waiting.pop_front() else {
            return;
        };
        match self.find(&access, code) {
            Some(at) => self.count(at, access, code),
            None => self.has_dropped = true,
        }
    }

    fn count(&mut self, at: usize, access: Access, code: &mut Code) {
        let (
            Touch {
                pid, tid, ip, cpu, ..
            },
            counts,
        ) = (access.touch, access.counts);
        let within = code.machine().cache_line() - 1;
        let Tracked {
            line, code: places, ..
        } = &mut self.tracked[at];
        let physical_address = access.touch.physical_address.map(|it| it & !within);
        line.physical_address = line.physical_address.or(physical_address);
        line.counts.merge(&counts);
        let offset = line.offset_mut(access.touch.address & within);
        let is_new = offset.counts == Counts::default();
        let before = places.len() + self.index.len() + if is_new { 0 } else { offset.details() };
        offset.counts.merge(&counts);
        offset.add_thread(Thread { pid, tid, counts });
        offset.add_site(Site {
            pid,
            ip,
            counts,
            ..Site::default()
        });
        cpu.into_iter().for_each(|cpu| offset.add_cpu(cpu));
        for id in access.ids(within).into_iter().flatten() {
            self.index.entry(id).or_insert(at);
        }
        places
            .entry((pid, ip))
            .or_insert_with(|| match access.code {
                Some(place) => *place,
                None => code.code_place(pid, ip, access.during),
            });
        self.details += places.len() + self.index.len() + offset.details() - before;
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
            self.release_oldest(code);
        }
        let Self {
            intake,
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
            totals: intake.totals,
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
