//! The plain sentences that end the overview: what stands out, and what to run next.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;

use memlens_common::{DataSrc, Op, Part};

use crate::summary::{Key, Source, Stats, Summary, Value};

const MOST: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub sentence: String,
    /// The command to run next.
    pub next: Option<String>,
}

/// Where the next question can be asked: of these recordings, or if there are none, of the host.
/// Saved summaries count as none, since they lack the keys that it needs.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub recordings: Vec<PathBuf>,
    /// The options that chose what was sampled.
    pub scope: Vec<String>,
    /// What followed `--`.
    pub command: Vec<OsString>,
}

impl Origin {
    fn next(&self, cgroup: Option<&str>, options: &str) -> String {
        let mut before = Vec::new();
        if !self.recordings.is_empty() {
            before.push("report".into());
            before.extend(self.recordings.iter().map(|path| path.to_string_lossy()));
        }
        before.extend(self.scope.iter().map(Into::into));
        // The user's own choice stands, and a command may run in another cgroup next time.
        let cgroup = cgroup.filter(|_| self.scope.is_empty() && self.command.is_empty());
        before.extend(cgroup.into_iter().flat_map(|it| ["-G".into(), it.into()]));
        let mut after = Vec::from_iter((!self.command.is_empty()).then(|| "--".into()));
        after.extend(self.command.iter().map(|word| word.to_string_lossy()));
        let [before, after] = [before, after].map(|words| {
            let quoted = words.iter().flat_map(|word| shlex::try_quote(word));
            quoted.map(|word| format!(" {word}")).collect::<String>()
        });
        format!("memlens{before} {options}{after}")
    }
}

/// One event's loads, by data source.
struct Loads<'a> {
    source: &'a Source,
    /// The part that the tables show.
    part: Part,
    groups: Vec<(DataSrc, Stats)>,
    total: Stats,
}

/// What a rule saw.
struct Lead {
    rule: &'static str,
    /// Of the latency of the event's loads.
    share: f64,
    sentence: String,
    shows_in: fn(DataSrc) -> bool,
    options: &'static str,
}

impl<'a> Loads<'a> {
    /// `summary` is grouped by data source.
    fn of(summary: &Summary, source: &'a Source) -> Option<Self> {
        let groups = summary.rows_of(&source.event).filter_map(|row| {
            let data_src = DataSrc(row.key[1].as_u64()?);
            let stats = row.stats.displayed(summary.unweighted).into_owned();
            (data_src.op() == Op::Load).then_some((data_src, stats))
        });
        let mut loads = Self {
            source,
            part: summary.latency,
            groups: groups.collect(),
            total: Stats::default(),
        };
        loads.total = loads.such_that(|_| true);
        loads.total.latency(loads.part).is_some().then_some(loads)
    }

    fn such_that(&self, holds: impl Fn(DataSrc) -> bool) -> Stats {
        let mut stats = Stats::default();
        let groups = self.groups.iter().filter(|(data_src, _)| holds(*data_src));
        groups.for_each(|(_, group)| stats.merge(group));
        stats
    }
}

pub fn about(summary: &Summary, origin: &Origin) -> Vec<Finding> {
    let Ok(grouped) = summary.regroup(&[Key::DataSrc]) else {
        return Vec::new();
    };
    let events = summary.sources.iter();
    let events: Vec<_> = events.filter_map(|it| Loads::of(&grouped, it)).collect();
    let effective = |loads: &Loads| loads.total.effective_samples();
    let most_samples = events.iter().map(effective).reduce(f64::max);
    if let Some(few) = most_samples.filter(|&most| most < Stats::FEW_SAMPLES) {
        return vec![Finding {
            sentence: format!(
                "Too few samples of loads to name a cause ({few:.0} effective, {} needed): \
                 sample for longer, or raise -F.",
                Stats::FEW_SAMPLES
            ),
            next: None,
        }];
    }
    let mut leads = Vec::new();
    for loads in &events {
        if effective(loads) >= Stats::FEW_SAMPLES {
            leads.extend(rules::apply(loads).map(|lead| (loads.source, lead)));
        }
    }
    leads.sort_by(|a, b| b.1.share.total_cmp(&a.1.share));
    // A hybrid CPU has two events for loads, which would say the same twice.
    let mut said = HashSet::new();
    leads.retain(|(_, lead)| said.insert(lead.rule));
    let finding = |(source, lead): (&Source, Lead)| {
        let cgroup = main_cgroup(summary, source, lead.shows_in);
        let place = cgroup.as_ref().map(|it| format!("; most of it is in {it}"));
        let event = (events.len() > 1).then(|| format!(" ({})", source.event));
        let [event, place] = [event, place].map(Option::unwrap_or_default);
        // Where the lines are already shown, the next question is about the worst of them.
        let lines = summary.contention.as_ref().map(|it| &it.lines);
        let worst = lines
            .and_then(|it| it.first())
            .filter(|_| lead.options == "--contention");
        let options = match worst {
            None => lead.options.to_owned(),
            // Another run has other addresses.
            Some(_) if !origin.command.is_empty() => {
                "--filter 'snoop in (hitm, peer)' --by stack".to_owned()
            }
            Some(line) => format!(
                "--filter 'cacheline == {:#x}' --by symbol,srcline",
                line.address
            ),
        };
        Finding {
            sentence: format!("{}{event}{place}.", lead.sentence),
            next: Some(origin.next(cgroup.as_deref(), &options)),
        }
    };
    leads.into_iter().take(MOST).map(finding).collect()
}

/// The cgroup, other than the root, that has more than half of the latency of these accesses.
fn main_cgroup(summary: &Summary, source: &Source, holds: fn(DataSrc) -> bool) -> Option<String> {
    let data_src = summary.reader(Key::DataSrc).ok()?;
    let cgroup = summary.reader(Key::Cgroup).ok()?;
    let mut cycles = HashMap::<Value, f64>::new();
    for row in summary.rows_of(&source.event) {
        if (data_src(row).as_u64()).is_some_and(|raw| holds(DataSrc(raw))) {
            let (latency, _) = row.stats.rank(summary.latency, summary.unweighted);
            *cycles.entry(cgroup(row)).or_default() += latency as f64;
        }
    }
    let half = cycles.values().sum::<f64>() / 2.0;
    let (path, _) = cycles.iter().find(|&(_, &own)| own > half)?;
    path.as_str().filter(|&it| it != "/").map(str::to_owned)
}
