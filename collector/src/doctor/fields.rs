//! Which fields the host's events fill, and what it takes to get the others.

use memlens_common::Part;

use super::{Item, system};
use crate::hardware::{Host, Plan};
use crate::summary::{Facet, Rate, Source, SourceKind};

enum Need {
    Facet(Facet),
    Part(Part),
}

/// Each field, what an event must report for it, and which CPUs do.
#[rustfmt::skip]
const FIELDS: [(&str, Need, &str); 11] = [
    ("level", Need::Facet(Facet::Level), "any memory PMU"),
    ("latency", Need::Part(Part::Weight), "any memory PMU"),
    ("instruction latency", Need::Part(Part::Instruction), "Sapphire Rapids, Alder Lake, POWER10 or later, or AMD"),
    ("retire latency", Need::Part(Part::Retire), "Granite Rapids, Meteor Lake or later, with Linux 6.3"),
    ("contention", Need::Facet(Facet::Snoop), "Intel, POWER, AMD other than Zen 3, or an Arm core that names its data source"),
    ("remote node", Need::Facet(Facet::Remote), "any memory PMU that names the data's source"),
    ("hops", Need::Facet(Facet::Hops), "POWER, or AMD with Linux 6.6"),
    ("TLB", Need::Facet(Facet::Tlb), "Intel from Westmere, AMD or Arm"),
    ("locked", Need::Facet(Facet::Lock), "Intel from Westmere, or AMD"),
    ("blocked", Need::Facet(Facet::Blocked), "Sapphire Rapids, Alder Lake or later"),
    ("data address", Need::Facet(Facet::Address), "a precise event"),
];

pub fn events(plan: &Plan) -> Vec<Item> {
    let describe = |source: &Source| {
        let rate = match source.rate {
            Some(Rate::Frequency(hertz)) => format!(", at {hertz} Hz"),
            Some(Rate::Period(period)) => format!(", one in {period}"),
            None => String::new(),
        };
        let detail = format!("{}; {}{rate}", source.describe(), source.opened_as);
        Item::new(&source.event, "yes", detail)
    };
    let instead = "Sample on bare metal, or record there with `perf mem record` and read the \
                   file here with `memlens report`";
    let missing = plan.no_memory_pmu.iter();
    let missing = missing.map(|why| Item::new("loads, stores", "no", format!("{why}. {instead}")));
    missing.chain(plan.sources.iter().map(describe)).collect()
}

pub fn fields(host: &Host, plan: &Plan) -> Vec<Item> {
    let mut items = Vec::new();
    for (name, need, takes) in &FIELDS {
        let fills = |source: &&Source| match *need {
            Need::Facet(facet) => source.reports(facet),
            Need::Part(part) => source.measures(part),
        };
        let events: Vec<_> = plan
            .sources
            .iter()
            .filter(fills)
            .map(|it| &*it.event)
            .collect();
        let uncertain = matches!(need, Need::Part(Part::Retire))
            && plan
                .sources
                .iter()
                .any(|it| it.kind == SourceKind::IntelPebs);
        items.push(match (events.join(", "), &plan.no_memory_pmu) {
            (none, Some(_)) if none.is_empty() => Item::new(name, "no", "needs a memory PMU"),
            (none, None) if none.is_empty() => {
                Item::new(name, "no", format!("not reported here: it takes {takes}"))
            }
            (events, _) if uncertain => {
                let detail =
                    format!("{events}; nothing announces it, and a CPU without it gives 0");
                Item::new(name, "maybe", detail)
            }
            (events, _) => Item::new(name, "yes", events),
        });
    }
    let page_walks = match host.walks_pages_in_time() {
        true => Ok(String::new()),
        false => Err("before Linux 6.3 most drivers fill them too late for eBPF: upgrade".into()),
    };
    items.extend([
        Item::answer("page size, mem_node", page_walks),
        Item::answer("cgroup", system::cgroups(host)),
        Item::answer("kernel symbols", system::kernel_symbols(host)),
    ]);
    items
}
