//! Sentences on what limits a summary: why it is empty, what was lost, what rests on little.

use memlens_common::Part;

use super::Cell::Count;
use crate::summary::{SourceKind, Stats, Stint, Summary};

pub fn about(summary: &Summary) -> Vec<String> {
    let mut notes = Vec::new();
    notes.extend(why_empty(summary));
    notes.extend(limits(summary));
    if !summary.rows.is_empty() {
        notes.extend(weak_events(summary));
    }
    notes.extend(super::contention::note(summary));
    notes
}

/// What was lost, and whether the times differ.
pub fn limits(summary: &Summary) -> impl Iterator<Item = String> {
    losses(summary).chain(uneven_times(summary))
}

/// The counters of losses and gaps that are not zero, by name.
pub fn loss_counters(summary: &Summary) -> impl Iterator<Item = (&'static str, u64)> {
    let harmless = [
        "seen",
        "not_memory",
        "filtered",
        "aggregated",
        "slowed",
        "overhead_ns",
    ];
    let counters = summary
        .samples
        .entries()
        .map(|(name, _, count)| (name, count));
    counters.filter(move |(name, count)| *count > 0 && !harmless.contains(name))
}

fn uneven_times(summary: &Summary) -> Option<String> {
    let seconds = summary.stints.iter().map(Stint::seconds);
    let (least, most) = (seconds.reduce(f64::min)?, summary.duration.as_secs_f64());
    (least < 0.9 * most).then(|| {
        format!(
            "The hosts or events were sampled for {least:.2} to {most:.2} s. A rate is the sum of \
             each host's own; shares and latencies are of all the samples."
        )
    })
}

fn why_empty(summary: &Summary) -> Option<String> {
    let samples = &summary.samples;
    let faults = (summary.sources.iter()).all(|it| it.kind == SourceKind::PageFaults);
    let reason = if !summary.rows.is_empty() {
        return None;
    } else if let Some(reason) = summary.down.as_ref().filter(|_| samples.down_ns > 0) {
        reason.trim_end_matches('.').to_owned()
    } else if samples.filtered > 0 {
        format!(
            "{} samples were outside the filter or the scope. Widen them, or sample for longer",
            Count(samples.filtered)
        )
    } else if samples.not_memory > 0 {
        "every sample was of an instruction that neither loads nor stores. Sample for longer, \
         or raise -F"
            .to_owned()
    } else if samples.paused_ns > 0 {
        "the PMU was released for this interval".to_owned()
    } else if samples.multiplexed_ns > 0 {
        "the events never got a hardware counter. Stop the other profiler that holds the PMU"
            .to_owned()
    } else if faults {
        "nothing in scope took a page fault. Run a workload, sample for longer, or try -c 1"
            .to_owned()
    } else {
        "no access in scope was sampled. Run a workload, sample for longer, or lower --ldlat or -c"
            .to_owned()
    };
    Some(format!("No samples: {reason}."))
}

fn losses(summary: &Summary) -> impl Iterator<Item = String> {
    let samples = summary.samples;
    let losses = [
        (
            samples.overflowed,
            "samples met a full table and are under \"(other)\"; the totals are exact. Use fewer \
             keys, or raise --max-rows or --table-size",
        ),
        (samples.lost, "samples were lost before memlens saw them"),
        (
            samples.bypassed,
            "samples went around the eBPF program and are not counted",
        ),
        (
            samples.lost_mappings,
            "times memlens missed new mappings, in a burst or on a CPU that came online, so some code and data is unknown",
        ),
        (
            samples.truncations,
            "times the SPE buffer was truncated, and sampling stopped until it was read. Raise -c",
        ),
        (
            samples.collisions,
            "SPE buffers had collisions, which drop samples after slow accesses. Raise -c",
        ),
        (
            samples.lost_switches,
            "times threads switched faster than memlens could follow, so some samples have no thread or cgroup",
        ),
        (samples.bad_packets, "bad SPE packets were skipped"),
        (
            samples.throttled,
            "times the kernel throttled sampling, so bursts are undercounted. Lower the rate",
        ),
        (
            samples.multiplexed_ns / 1_000_000,
            "ms, over all events and CPUs, were spent waiting for a counter that another event held",
        ),
        (
            samples.slowed,
            "times the rate was lowered to keep within --max-overhead or the kernel's limit",
        ),
        (
            samples.reopened,
            "events were reopened, after a short gap: a CPU came online, or the command ran a set-id or unreadable program",
        ),
        (
            samples.paused_ns / 1_000_000,
            "ms were not sampled, because the PMU was released",
        ),
        (
            samples.down_ns / 1_000_000,
            "ms were not sampled, because the source was down",
        ),
        (
            samples.coalesced,
            "intervals were merged with the one before, because an output was full or stalled",
        ),
    ];
    let happened = losses.into_iter().filter(|&(count, _)| count > 0);
    happened.map(|(count, what)| format!("{} {what}.", Count(count)))
}

fn weak_events(summary: &Summary) -> impl Iterator<Item = String> {
    summary.sources.iter().filter_map(|source| {
        let (event, total) = (&source.event, summary.total(&source.event));
        let effective = total.effective_samples();
        let lacks_chosen = total.latency(summary.latency).is_none();
        if total.samples == 0 {
            Some(format!("{event} has no samples."))
        } else if lacks_chosen && summary.latency == Part::Retire && source.measures(Part::Retire) {
            Some(format!(
                "Every retire latency of {event} was 0: this CPU probably lacks retire latency."
            ))
        } else if lacks_chosen && summary.latency != Part::Weight {
            Some(format!(
                "{event} does not measure {} here.",
                summary.latency.name()
            ))
        } else if effective < Stats::FEW_SAMPLES {
            Some(format!(
                "{event} rests on few samples ({effective:.0} effective), so its shares are rough."
            ))
        } else {
            None
        }
    })
}
