//! Decides, from a query and the start of a recording, what has to be followed and counted.

use std::time::SystemTime;

use memlens_common::{Field, FieldSet};

use super::features::Features;
use crate::code::Machine;
use crate::input::Query;
use crate::summary::{Key, Names, Source};

/// What to give `perf record` for a field that it leaves out by default.
const OPTIONS: [(Field, &str); 7] = [
    (Field::Cgroup, "--all-cgroups"),
    (Field::Cpu, "--sample-cpu"),
    (Field::Node, "--sample-cpu"),
    (Field::Addr, "-d"),
    (Field::PhysAddr, "--phys-data"),
    (Field::PageSize, "--data-page-size"),
    (Field::Stack, "-g"),
];

pub fn keys(query: &Query, sources: &[Source], recorded: FieldSet) -> Vec<Key> {
    // Without a sample to go by, the recording is not taken to be of page faults.
    let unknown = [Source::default()];
    let sources = if sources.is_empty() {
        &unknown
    } else {
        sources
    };
    let mut keys = query.grouping.keys(query.view, sources);
    let is_recorded = |key: &Key| key.fields().0 & !recorded.0 == 0;
    if !query.optional_keys.is_empty() {
        keys.clone_from(&query.grouping.by);
        keys.extend(query.optional_keys.iter().copied().filter(is_recorded));
    } else if query.view.overview && !recorded.contains(Field::Cgroup) {
        // Processes are the next best answer to "whose?".
        keys.push(Key::Pid);
    }
    keys
}

/// The low bits of a data address that make no difference to any of `keys`.
pub fn ignored_address_bits(keys: &[Key], contention: bool, machine: &Machine) -> u64 {
    const LEAST_PAGE_BYTES: u64 = 4096;
    let by_address = keys.iter().filter(|key| key.fields().contains(Field::Addr));
    let grains = by_address.map(|key| match key {
        Key::Page | Key::Mapping => LEAST_PAGE_BYTES,
        Key::Cacheline => machine.cache_line(),
        _ => 1,
    });
    grains
        .min()
        .filter(|_| !contention)
        .map_or(0, |bytes| bytes - 1)
}

/// Refuses a scope that the recording cannot tell, which could only give an empty result.
pub fn check_scope(query: &Query, recorded: FieldSet) -> anyhow::Result<()> {
    let scopes = [
        (!query.selection.selects_all(), Field::Cgroup, "cgroups"),
        (query.tasks.cpu.is_some(), Field::Cpu, "CPUs"),
    ];
    for (used, field, what) in scopes {
        anyhow::ensure!(
            !used || recorded.contains(field),
            "its samples do not name their {what}; record with {}",
            option_for(field.into(), recorded).unwrap_or_default()
        );
    }
    query.filter.check_fields(recorded)
}

/// A sentence for each of the user's keys that the recording has no values for.
pub fn unrecorded_keys(query: &Query, recorded: FieldSet) -> impl Iterator<Item = String> {
    query.grouping.by.iter().filter_map(move |key| {
        let option = option_for(key.fields(), recorded)?;
        Some(format!(
            "it does not hold the key `{key}`; record with {option}"
        ))
    })
}

fn option_for(wanted: FieldSet, recorded: FieldSet) -> Option<&'static str> {
    let lacks = |it: &&(Field, _)| wanted.contains(it.0) && !recorded.contains(it.0);
    OPTIONS.iter().find(lacks).map(|it| it.1)
}

/// Tells `names` about the machine that made the recording.
pub fn describe_machine(names: &mut Names, features: &Features, written: SystemTime) {
    let this_host = rustix::system::uname();
    let hostname = features.hostname.as_deref();
    names.host = hostname.unwrap_or("unknown").into();
    *names.code.machine_mut() = Machine {
        live: false,
        local: hostname.is_some_and(|it| it.as_bytes() == this_host.nodename().to_bytes()),
        written: Some(written),
        build_ids: features.build_ids.clone().into_iter().collect(),
        cache_line: features.cache_line_bytes.map(u64::from),
        page_size: None,
        memory: features.node_memory.clone(),
    };
}
