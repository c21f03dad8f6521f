//! How samples are grouped and weighed.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use memlens_common::Part;

use crate::summary::{Aggregator, Key, Source};
use crate::view::View;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Grouping")]
pub struct GroupingOptions {
    /// Group by these keys, such as level,cgroup or pid,symbol
    #[arg(long, value_name = "KEY,...", value_delimiter = ',', long_help = by_help())]
    pub by: Vec<Key>,
    /// Find the cache lines that cores contend for, and tell false sharing from true
    #[arg(long)]
    pub contention: bool,
    /// Count deeper cgroups under their ancestor at this depth; the root is at 0
    #[arg(long, value_name = "N")]
    pub cgroup_depth: Option<usize>,
    /// The latency that gets the histogram [default: weight, or retire_lat for :R events]
    #[arg(long, value_name = "PART", value_parser = part_parser())]
    pub latency: Option<Part>,
    /// Count each sample once, as perf mem report does, and not by its period
    #[arg(long)]
    pub unweighted: bool,
    /// Keep the heaviest rows of at most this many, and fold the rest into "(other)"
    #[arg(long, value_name = "N", default_value_t = Aggregator::DEFAULT_MAX_ROWS)]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(100..))]
    pub max_rows: usize,
}

impl GroupingOptions {
    /// The keys to collect: the user's, or those of the overview or of machine formats.
    pub fn keys(&self, view: View, sources: &[Source]) -> Vec<Key> {
        if !self.by.is_empty() {
            self.by.clone()
        } else if view.overview {
            View::overview_keys(sources).to_vec()
        } else {
            Key::MACHINE_DEFAULT.to_vec()
        }
    }

    pub fn aggregator(&self, keys: &[Key], latency: Part) -> Aggregator {
        let aggregator = Aggregator::new(keys, latency, self.max_rows);
        let aggregator = aggregator.with_contention(self.contention);
        match self.by.is_empty() {
            true => aggregator.for_overview(),
            false => aggregator,
        }
    }

    /// The user's choice, or the first part that any of `sources` measures.
    pub fn latency(&self, sources: &[Source]) -> Part {
        let measured = |part: &Part| sources.iter().any(|source| source.measures(*part));
        (self.latency.or(Part::ALL.into_iter().find(measured))).unwrap_or_default()
    }
}

fn by_help() -> String {
    let names: Vec<_> = Key::ALL.iter().map(|key| key.name()).collect();
    format!("Group by these keys: {}", names.join(", "))
}

fn part_parser() -> impl TypedValueParser<Value = Part> {
    PossibleValuesParser::new(Part::ALL.map(Part::name))
        .map(|name| Part::from_name(&name).unwrap_or_default())
}
