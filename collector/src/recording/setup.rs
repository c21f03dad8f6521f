//! Decides, from a query and the start of a recording, what has to be followed and counted.

use std::time::SystemTime;

use memlens_common::{Field, FieldSet};

use super::catalog::recorded_fields;
use super::features::Features;
use super::metadata::Metadata;
use crate::code::Machine;
use crate::input::Query;
use crate::summary::{Key, Names, Source};

const NOT_BY_SPE: &str = "perf does not record that with Arm SPE";

/// How to get a field that `perf record` leaves out by default: with samples, and with Arm SPE.
const ADVICE: [(Field, &str, &str); 8] = [
    (
        Field::Cgroup,
        "record with --all-cgroups",
        "perf does not record cgroups with Arm SPE, so sample live with `memlens`",
    ),
    (
        Field::Cpu,
        "record with --sample-cpu",
        "record without --per-thread",
    ),
    (
        Field::Node,
        "record with --sample-cpu",
        "record without --per-thread",
    ),
    (Field::Time, "record with -T", "record with ts_enable=1"),
    (Field::Addr, "record with -d", NOT_BY_SPE),
    (
        Field::PhysAddr,
        "record with --phys-data",
        "record with pa_enable=1",
    ),
    (Field::PageSize, "record with --data-page-size", NOT_BY_SPE),
    (Field::Stack, "record with -g", NOT_BY_SPE),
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
pub fn check_scope(query: &Query, metadata: &Metadata) -> anyhow::Result<()> {
    let scopes = [
        (
            !query.selection.selects_all(),
            Field::Cgroup,
            "do not name their cgroups",
        ),
        (
            query.tasks.cpu.is_some(),
            Field::Cpu,
            "do not name their CPUs",
        ),
        (
            query.interval.is_some(),
            Field::Time,
            "have no times for --interval",
        ),
    ];
    for (used, field, fault) in scopes {
        if used && let Some(advice) = advice_for(field.into(), metadata) {
            anyhow::bail!("its samples {fault}; {advice}");
        }
    }
    query.filter.check_fields(recorded_fields(metadata))
}

/// A sentence for each of the user's keys that the recording has no values for.
pub fn unrecorded_keys(query: &Query, metadata: &Metadata) -> impl Iterator<Item = String> {
    query.grouping.by.iter().filter_map(move |key| {
        let advice = advice_for(key.fields(), metadata)?;
        Some(format!("it does not hold the key `{key}`; {advice}"))
    })
}

/// Gives `None` if all of `wanted` was recorded.
fn advice_for(wanted: FieldSet, metadata: &Metadata) -> Option<&'static str> {
    let missing = FieldSet(wanted.0 & !recorded_fields(metadata).0);
    let (_, usual, on_spe) = ADVICE.iter().find(|it| missing.contains(it.0))?;
    Some(if metadata.spe.is_some() {
        on_spe
    } else {
        usual
    })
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
