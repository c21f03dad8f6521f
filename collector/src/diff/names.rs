//! Matching by name. Addresses and ids differ from run to run, and names do not.

use std::collections::BTreeMap;

use memlens_common::Part;

use crate::contention::{Contention, Line};
use crate::summary::{Key, Latency, Portions, Stats, Stint, Summary};

/// The keys that name what `key` only numbers.
pub fn names_of(key: Key) -> &'static [Key] {
    match key {
        Key::Pid => &[Key::Process],
        Key::Tid => &[Key::Comm],
        Key::Ip => &[Key::Symbol],
        Key::Page | Key::Cacheline => &[Key::DataSymbol, Key::Mapping],
        _ => &[],
    }
}

/// `by` with names in place of numbers, where both sides hold them.
pub fn by_name(by: &[Key], sides: [&Summary; 2], notes: &mut Vec<String>) -> Vec<Key> {
    let mut keys = Vec::new();
    for &key in by {
        let mut names = names_of(key).to_vec();
        names.retain(|&name| sides.iter().all(|side| side.holds(name)));
        if let Some(name) = names.first() {
            notes.push(format!(
                "Rows are matched by {name}, since {key} differs between runs."
            ));
            keys.extend(names);
        } else {
            notes.extend(names_of(key).first().map(|name| {
                format!(
                    "{key} differs between runs, so rows may not match. Collect with --by {name}."
                )
            }));
            keys.push(key);
        }
    }
    keys
}

/// The loads of the contended lines, by the global that each holds or else the code that uses it.
pub fn contended_lines(contention: &Contention, stints: &[Stint]) -> BTreeMap<String, Stats> {
    let mut named = BTreeMap::<String, Stats>::new();
    for line in &contention.lines {
        let counts = &line.counts;
        let squared_periods =
            u128::from(counts.timed_events).pow(2) / u128::from(counts.timed.max(1));
        let mut stats = Stats::new(counts.timed, counts.timed_events, squared_periods);
        let latency = Latency {
            count: counts.timed,
            sum: counts.latency,
            events: counts.timed_events,
            weighted_sum: counts.weighted_latency.into(),
            ..Latency::default()
        };
        stats.add_latency(Part::Weight, &latency);
        if let Some(stint) = stints.iter().position(|it| *it.host == *line.host) {
            stats.portions = Portions::whole(stint as u32, &stats, Part::Weight);
        }
        named.entry(name_of(line)).or_default().merge(&stats);
    }
    named
}

fn name_of(line: &Line) -> String {
    // Which offset is hottest is a matter of chance.
    let global = line.data_symbol().and_then(|it| it.split("+0x").next());
    let code = line.hottest_site().and_then(|it| it.symbol.as_deref());
    match (global, code) {
        (Some(global), _) => global.to_owned(),
        (None, Some(code)) => format!("used by {code}"),
        (None, None) => format!("in {}", line.mapping.as_deref().unwrap_or("unknown memory")),
    }
}
