//! Which samples count: by expression, and by cgroup.

use anyhow::Result;

use crate::cgroup::{Hierarchy, Selection};
use crate::filter::Filter;

const FILTER_HELP: &str = "\
Keep only samples for which this holds; repeatable. Takes perf record's filters, and also \
&&, ||, !, parentheses and in (a, b):

  weight > 200 && level in (ram, cxl) && locality == remote-node
  op == load, snoop == hitm || snoop == peer
  unit == nginx.service && !(comm == \"java\")";

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Scope")]
pub struct FilterOptions {
    /// Keep only samples for which this holds, such as 'weight > 200 && level == ram'
    #[arg(long, value_name = "EXPR", long_help = FILTER_HELP)]
    pub filter: Vec<String>,
    /// Keep only samples with a weight of at least this
    #[arg(long, value_name = "CYCLES")]
    pub min_weight: Option<u64>,
    /// Only this cgroup and its descendants: a path, a systemd unit or a container; repeatable
    #[arg(short = 'G', long, value_name = "NAME")]
    pub cgroup: Vec<String>,
    /// Not this cgroup or its descendants; repeatable
    #[arg(long, value_name = "NAME")]
    pub exclude_cgroup: Vec<String>,
    /// Only the Kubernetes pods of this name, also later ones; repeatable
    #[arg(long, value_name = "NAMESPACE/GLOB")]
    pub pod: Vec<String>,
}

impl FilterOptions {
    /// `hierarchy` is this host's when collecting, and None when reading files.
    pub fn filter(&self, hierarchy: Option<&Hierarchy>) -> Result<Filter> {
        Filter::new(&self.filter, self.min_weight, hierarchy)
    }

    pub fn selection(&self, hierarchy: Option<&Hierarchy>) -> Result<Selection> {
        Selection::new(&self.cgroup, &self.exclude_cgroup, &self.pod, hierarchy)
    }

    /// The choice of cgroups in words, for a summary's sources.
    pub fn describe(&self) -> Vec<String> {
        let lists = [
            ("cgroup", &self.cgroup),
            ("pod", &self.pod),
            ("not cgroup", &self.exclude_cgroup),
        ];
        let mut words = Vec::new();
        for (kind, names) in lists {
            words.extend(names.iter().map(|name| format!("{kind} {name}")));
        }
        words
    }
}
