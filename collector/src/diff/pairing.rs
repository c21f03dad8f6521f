//! Which event before is which event after, and whether the two can be compared.

use anyhow::{Result, ensure};

use crate::summary::{Source, SourceKind, Summary};

type Test<'a> = &'a dyn Fn(&Source, &Source) -> bool;

/// perf and memlens name the same event differently.
fn role(source: &Source) -> Option<&'static str> {
    let name = source.event.to_ascii_lowercase();
    let named = ["store", "load"].into_iter().find(|it| name.contains(it));
    named.or((source.kind == SourceKind::PageFaults).then_some("fault"))
}

/// Pairs events by name, then by what they sample. Adds a note for whatever is left over.
pub fn pair<'a>(
    before: &'a Summary,
    after: &'a Summary,
    force: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<[&'a Source; 2]>> {
    let mut old: Vec<_> = before.sources.iter().collect();
    let mut new: Vec<_> = after.sources.iter().collect();
    let forced = force && old.len() == 1 && new.len() == 1;
    let tests: [Test<'_>; 4] = [
        &|a, b| a.event == b.event,
        &|a, b| role(a) == role(b) && a.pmu == b.pmu && a.is_like(b) && role(a).is_some(),
        &|a, b| role(a) == role(b) && role(a).is_some(),
        &|_, _| forced,
    ];
    let mut pairs = Vec::new();
    for matches in tests {
        old.retain(|&source| {
            let partner = new.iter().position(|it| matches(source, it));
            pairs.extend(partner.map(|index| [source, new.remove(index)]));
            partner.is_none()
        });
    }
    let names = |sources: &[&Source]| {
        let names: Vec<_> = sources.iter().map(|it| it.event.as_str()).collect();
        names.join(" and ")
    };
    ensure!(
        !pairs.is_empty(),
        "the two sides have no event in common: BEFORE has {}, and AFTER has {}. Collect both \
         with the same -e",
        names(&old),
        names(&new)
    );
    for (side, left) in [("BEFORE", old), ("AFTER", new)] {
        let note = format!("Only {side} has {}, which is left out.", names(&left));
        notes.extend((!left.is_empty()).then_some(note));
    }
    for [a, b] in &pairs {
        let Some(difference) = difference(a, b, before, after) else {
            continue;
        };
        ensure!(
            force,
            "{} is not the same measurement on both sides: {difference}. The numbers would \
             differ for that reason alone. Collect both alike, or pass --force",
            b.event
        );
        notes.push(format!("Forced, for {}: {difference}.", b.event));
    }
    Ok(pairs)
}

fn difference(a: &Source, b: &Source, before: &Summary, after: &Summary) -> Option<String> {
    let parts = |source: &Source| {
        let names: Vec<_> = source.latencies.iter().map(|it| it.name()).collect();
        format!("[{}]", names.join(", "))
    };
    let [old, new] = if a.describe() != b.describe() && !a.is_like(b) {
        [a, b].map(|it| format!("({})", it.describe()))
    } else if !a.is_like(b) {
        [a, b].map(|it| format!("measured as {}", parts(it)))
    } else if before.latency != after.latency {
        [before, after].map(|it| format!("ranked by {}", it.latency.name()))
    } else {
        return None;
    };
    Some(format!("BEFORE is {old}, and AFTER is {new}"))
}
