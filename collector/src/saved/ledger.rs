//! The time that each host sampled each source in a merge, and which of a row's samples it took.

use std::time::Duration;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use memlens_common::Part;

use crate::summary::json::MAX_STINTS;
use crate::summary::{Portion, Portions, Row, Rows, Source, Stint, Summary};

/// Here a source is its index in the merge, and so is a row's event.
#[derive(Default)]
pub struct Ledger {
    /// Nanoseconds, by host and source.
    stints: IndexMap<(String, usize), u64>,
    /// Until a second host or another set of sources comes, rows need no portions.
    is_itemised: bool,
}

impl Ledger {
    /// Adds the `stints` of one summary. Where needed, gives its `rows` and the `earlier` ones
    /// portions that refer to this ledger.
    pub fn enter(
        &mut self,
        stints: &[(&str, usize, u64)],
        rows: &mut [Row],
        earlier: &mut Rows,
        chosen: Part,
    ) -> Result<()> {
        let known = self.stints.len();
        let enter = |&(host, source, duration_ns): &(&str, usize, u64)| {
            let entry = self.stints.entry((host.to_owned(), source));
            let index = entry.index() as u32;
            let total = entry.or_default();
            *total = total.saturating_add(duration_ns);
            index
        };
        let indexes: Vec<_> = stints.iter().map(enter).collect();
        ensure!(
            self.stints.len() <= MAX_STINTS,
            "there are over {MAX_STINTS} pairs of a host and an event, which is the limit"
        );
        let is_even = |&(host, _, duration_ns): &(&str, usize, u64)| {
            (host, duration_ns) == (stints[0].0, stints[0].2)
        };
        let is_same_set = known == 0 || (known, known) == (stints.len(), self.stints.len());
        let has_portions = |row: &Row| !row.stats.portions.as_slice().is_empty();
        let stays_plain = stints.is_empty()
            || (is_same_set && stints.iter().all(is_even) && !rows.iter().any(has_portions));
        let source_of = |row: &Row| row.key[0].as_u64().unwrap_or_default() as usize;
        if !self.is_itemised && !stays_plain {
            self.is_itemised = true;
            for mut row in earlier.take() {
                let stint = self.stints.keys().position(|it| it.1 == source_of(&row));
                let stint = stint.unwrap_or_default() as u32;
                row.stats.portions = Portions::whole(stint, &row.stats, chosen);
                earlier.add(&row.key, &row.stats);
            }
        }
        for row in rows.iter_mut().filter(|_| self.is_itemised) {
            row.stats.portions = if has_portions(row) {
                renumber(row, &indexes)
            } else {
                let own = stints.iter().position(|it| it.1 == source_of(row));
                Portions::whole(indexes[own.unwrap_or_default()], &row.stats, chosen)
            };
        }
        Ok(())
    }

    /// Gives the finished merge its times, in an order that does not depend on the inputs'.
    pub fn settle(self, summary: &mut Summary) {
        let span = summary.end.duration_since(summary.start);
        let span_ns = u64::try_from(span.unwrap_or_default().as_nanos()).unwrap_or(u64::MAX);
        let stint = |((host, source), duration_ns): ((String, usize), u64)| {
            let Source { event, scope, .. } = &summary.sources[source];
            // Runs of different scopes can be side by side, as one for each CPU would be.
            let may_overlap = scope.as_deref() == Some(Source::SEVERAL_SCOPES);
            Stint {
                host,
                event: event.clone(),
                duration_ns: duration_ns.min(if may_overlap { span_ns } else { u64::MAX }),
            }
        };
        let mut stints: Vec<_> = self.stints.into_iter().map(stint).enumerate().collect();
        let longest = stints.iter().map(|(_, it)| it.duration_ns).max();
        summary.duration = Duration::from_nanos(longest.unwrap_or_default());
        if !self.is_itemised {
            return;
        }
        stints.sort_by(|(_, a), (_, b)| (&a.host, &a.event).cmp(&(&b.host, &b.event)));
        let mut places = vec![0; stints.len()];
        for (place, (index, stint)) in stints.into_iter().enumerate() {
            places[index] = place as u32;
            summary.stints.push(stint);
        }
        for row in &mut summary.rows {
            row.stats.portions = renumber(row, &places);
        }
    }
}

fn renumber(row: &Row, indexes: &[u32]) -> Portions {
    row.stats.portions.map(|it| Portion {
        stint: indexes[it.stint as usize],
        ..it
    })
}
