//! One rule for each cause that has a usual fix.

use memlens_common::{DataSrc, Level, Locality, Part};

use super::{Lead, Loads};
use crate::summary::Stats;
use crate::view::{Cell, Symptom};

/// A cause seen in fewer effective samples could be a handful of outliers.
const LEAST_SAMPLES: f64 = 20.0;

pub(super) fn apply(loads: &Loads) -> impl Iterator<Item = Lead> {
    let rules = [contention, locks, remote, tlb, blocked];
    rules.into_iter().filter_map(|rule| rule(loads))
}

/// Loads of one kind that take a large enough share of one part's latency.
struct Evidence {
    stats: Stats,
    share: f64,
    /// "take 39% of load latency, at 209 cycles each"
    cost: String,
    symptom: Symptom,
}

impl Evidence {
    fn of(loads: &Loads, symptom: Symptom, part: Part, least_share: f64) -> Option<Self> {
        let stats = loads.such_that(symptom.shows_in);
        let share = stats.cycles(part) as f64 / loads.total.cycles(part) as f64;
        let filtered = loads.source.filter.as_ref().map_or("", |_| "the filtered ");
        let what = match part {
            Part::Weight => "load latency",
            Part::Instruction => "instruction latency",
            other => other.name(),
        };
        let cost = format!(
            "take {:.0}% of {filtered}{what}, at {} cycles each",
            share * 100.0,
            mean(&stats, part)?
        );
        let holds = loads.source.reports(symptom.needs) && enough(&stats) && share >= least_share;
        holds.then_some(Self {
            stats,
            share,
            cost,
            symptom,
        })
    }

    fn lead(self, sentence: String, options: &'static str) -> Option<Lead> {
        Some(Lead {
            rule: self.symptom.name,
            share: self.share,
            sentence,
            shows_in: self.symptom.shows_in,
            options,
        })
    }
}

fn enough(stats: &Stats) -> bool {
    stats.effective_samples() >= LEAST_SAMPLES
}

fn mean(stats: &Stats, part: Part) -> Option<Cell> {
    Some(Cell::Cycles(stats.latency(part)?.mean()))
}

/// Waiting for a store or a page walk counts in the instruction's latency, not in the cache's.
fn whole_instruction(loads: &Loads) -> Part {
    let measured = loads.total.latency(Part::Instruction);
    measured.map_or(loads.part, |_| Part::Instruction)
}

/// The bar is low, since a transfer also slows the loads and stores that queue behind it.
fn contention(loads: &Loads) -> Option<Lead> {
    let evidence = Evidence::of(loads, Symptom::CONTENDED, loads.part, 0.05)?;
    let sentence = format!(
        "Cores contend for cache lines: loads served from another core's copy {}",
        evidence.cost
    );
    evidence.lead(sentence, "--contention")
}

fn locks(loads: &Loads) -> Option<Lead> {
    let evidence = Evidence::of(loads, Symptom::LOCKED, loads.part, 0.1)?;
    let mut sentence = format!("Locked loads (atomics, mutexes) {}", evidence.cost);
    let mut options = "--filter 'lock == locked' --by symbol";
    if enough(&loads.such_that(|it| it.locked() && it.contended())) {
        sentence += ", and some fight other cores for their cache line";
        options = "--contention";
    }
    sentence.extend(slow_l1(loads));
    evidence.lead(sentence, options)
}

/// Explains an L1 that is slower than L3, if it is not once locked loads are left out.
fn slow_l1(loads: &Loads) -> Option<String> {
    let hit = |level| move |it: DataSrc| it.level() == level && !it.missed();
    let mean = |stats: Stats| Some(stats.latency(loads.part).filter(|_| enough(&stats))?.mean());
    let l1 = mean(loads.such_that(hit(Level::L1)))?;
    let l3 = mean(loads.such_that(hit(Level::L3)))?;
    let unlocked = loads.such_that(|it| hit(Level::L1)(it) && !it.locked());
    let unlocked = unlocked.latency(loads.part).map_or(0.0, |it| it.mean());
    (unlocked < l3 && l3 < l1)
        .then(|| format!("; they are why L1 ({l1:.0} cycles) looks slower than L3 ({l3:.0})"))
}

/// A contended line crosses nodes wherever its page is, so moving memory would not help it.
fn remote(loads: &Loads) -> Option<Lead> {
    let misplaced = Symptom {
        shows_in: |it| it.locality() == Locality::RemoteNode && !it.contended(),
        ..Symptom::REMOTE
    };
    let evidence = Evidence::of(loads, misplaced, loads.part, 0.1)?;
    let mut sentence = format!("Loads from another NUMA node {}", evidence.cost);
    let local = loads.such_that(|it| it.level() == Level::Ram && it.locality() == Locality::Own);
    let local = mean(&local, loads.part).filter(|_| enough(&local));
    sentence.extend(local.map(|cycles| format!(" against {cycles} for local RAM")));
    let options = "--filter 'locality == remote-node' --by node,process,mapping";
    evidence.lead(sentence, options)
}

fn tlb(loads: &Loads) -> Option<Lead> {
    let evidence = Evidence::of(loads, Symptom::TLB_MISS, whole_instruction(loads), 0.2)?;
    let sentence = format!(
        "Loads that miss the TLB {}, and huge pages may cut that",
        evidence.cost
    );
    evidence.lead(sentence, "--filter 'tlb == miss' --by process,mapping")
}

fn blocked(loads: &Loads) -> Option<Lead> {
    let part = whole_instruction(loads);
    let evidence = Evidence::of(loads, Symptom::BLOCKED, part, 0.1)?;
    let mut sentence = format!("Loads that wait for an earlier store {}", evidence.cost);
    let access = mean(&evidence.stats, Part::Weight).filter(|_| part != Part::Weight);
    sentence.extend(access.map(|cycles| format!(", of which the cache access is {cycles}")));
    let options = "--filter 'blocked in (data, addr)' --by symbol";
    evidence.lead(sentence, options)
}
