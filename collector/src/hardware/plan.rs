//! Turns what the user asked for into events to open.

use anyhow::{Context, Result, anyhow, bail, ensure};
use memlens_common::Part;
use memlens_common::config::{MAX_SOURCES, SourceConfig};
use perf_event_open_sys::bindings::{PERF_COUNT_SW_PAGE_FAULTS, PERF_TYPE_SOFTWARE};

use super::{Accesses, EventRequest, Host, PlannedEvent, Pmu, RawEvent, VENDORS, Vendor};
use crate::summary::{Facet, Rate, Source, SourceKind};

#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// Empty for the host's loads and stores.
    pub events: Vec<EventRequest>,
    pub rate: Option<Rate>,
    pub ldlat: Option<u32>,
    /// [`SourceConfig::USER`] and [`SourceConfig::KERNEL`].
    pub excluded_modes: u32,
    /// With no events named and no memory PMU, sample page faults and do not fail.
    pub may_fall_back: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub events: Vec<PlannedEvent>,
    pub sources: Vec<Source>,
    /// The latency that the events were named for, if any.
    pub latency: Option<Part>,
    /// Where the plan departs from the wishes.
    pub notices: Vec<String>,
    /// Why page faults stand in for memory accesses, if they do.
    pub no_memory_pmu: Option<String>,
}

impl Plan {
    pub fn new(host: &Host, wishes: &Wishes) -> Result<Self> {
        let mut plan = Self::default();
        let asked = |request| wishes.events.is_empty() || wishes.events.contains(&request);
        let wanted = Accesses {
            loads: asked(EventRequest::Loads),
            stores: asked(EventRequest::Stores),
        };
        if wanted.loads || wanted.stores {
            plan.add_memory_events(host, wishes, wanted)?;
        }
        for (index, request) in wishes.events.iter().enumerate() {
            match request {
                _ if wishes.events[..index].contains(request) => {}
                EventRequest::PageFaults => plan.add_page_faults(host, wishes)?,
                EventRequest::Raw(raw) => {
                    (plan.add_raw(host, wishes, raw, &request.to_string()))
                        .with_context(|| format!("cannot use the event {:?}", raw.text))?
                }
                named => ensure!(
                    plan.sources
                        .iter()
                        .any(|it| it.event.ends_with(&named.to_string())),
                    "this CPU cannot sample {named}{}",
                    wishes.ldlat.map_or("", |_| " with --ldlat")
                ),
            }
        }
        ensure!(
            plan.events.len() <= MAX_SOURCES,
            "at most {MAX_SOURCES} events can be sampled"
        );
        Ok(plan)
    }

    /// A source that measures everything and is opened nowhere, for samples that are replayed.
    pub fn replayed(latencies: memlens_common::PartSet) -> Self {
        use Facet::{Address, Blocked, Hops, Level, Lock, Region, Remote, Snoop, Tlb};
        let source = Source {
            event: "replay".to_owned(),
            latencies,
            reports: vec![
                Level, Snoop, Remote, Hops, Tlb, Lock, Blocked, Region, Address,
            ],
            simulated: true,
            ..Source::default()
        };
        Self {
            sources: vec![source],
            ..Self::default()
        }
    }

    fn add_memory_events(&mut self, host: &Host, wishes: &Wishes, wanted: Accesses) -> Result<()> {
        let all = Accesses {
            loads: true,
            stores: true,
        };
        let able = |(pmu, vendor): &(&Pmu, &Vendor)| {
            (vendor.memory_events)(host, pmu, all, None).is_ok_and(|events| !events.is_empty())
        };
        let pmus = host
            .pmus
            .iter()
            .filter_map(|pmu| Some((pmu, vendor_of(pmu)?)));
        let pmus: Vec<_> = pmus.filter(able).collect();
        if pmus.is_empty() {
            let why = host.why_no_memory_pmu();
            ensure!(
                wishes.events.is_empty() && wishes.may_fall_back,
                "{why}. Page faults can be sampled anywhere, with -e page-faults"
            );
            self.notices.push(format!(
                "{why}.\nSampling page faults instead, which have no level and no latency."
            ));
            self.no_memory_pmu = Some(why);
            return self.add_page_faults(host, wishes);
        }
        for &(pmu, vendor) in &pmus {
            let prefix = if pmus.len() > 1 {
                format!("{}/", pmu.name)
            } else {
                String::new()
            };
            for (terms, kept) in (vendor.memory_events)(host, pmu, wanted, wishes.ldlat)? {
                let raw = RawEvent::parse(&format!("{}/{terms}/", pmu.name));
                let mut event = self.event(host, wishes, pmu, &raw.map_err(|it| anyhow!(it))?)?;
                event.routes = [
                    SourceConfig::FILTERED,
                    SourceConfig::FILTERED,
                    SourceConfig::NOT_MEMORY,
                ];
                for (op, kept, name) in [(0, kept.loads, "loads"), (1, kept.stores, "stores")] {
                    if kept {
                        event.routes[op] = self.add_source(&event, format!("{prefix}{name}"))?;
                    }
                }
                if event.mislabels_stores {
                    event.routes[0] = event.routes[1];
                }
                self.events.push(event);
            }
        }
        Ok(())
    }

    fn add_page_faults(&mut self, host: &Host, wishes: &Wishes) -> Result<()> {
        let text = format!("software/config={PERF_COUNT_SW_PAGE_FAULTS}/");
        let raw = RawEvent::parse(&text).map_err(|it| anyhow!(it))?;
        self.add_raw(host, wishes, &raw, "page-faults")
    }

    /// An event that is named by its encoding keeps all its samples.
    fn add_raw(&mut self, host: &Host, wishes: &Wishes, raw: &RawEvent, name: &str) -> Result<()> {
        let offers = |pmu: &&Pmu| match &raw.pmu {
            Some(name) => pmu.name == *name,
            None => pmu.event(&raw.terms[0].0).is_some(),
        };
        let pmus: Vec<_> = host.pmus.iter().filter(offers).collect();
        if pmus.is_empty() {
            let names: Vec<_> = host.pmus.iter().map(|pmu| pmu.name.as_str()).collect();
            let problem = if raw.pmu.is_some() {
                "there is no such PMU"
            } else {
                "no PMU lists it"
            };
            bail!(
                "{problem} (this host has {}); {}",
                names.join(", "),
                EventRequest::SYNTAX
            );
        }
        for &pmu in &pmus {
            let name = if pmus.len() > 1 {
                format!("{}/{name}", pmu.name)
            } else {
                name.to_owned()
            };
            let mut event = self.event(host, wishes, pmu, raw)?;
            if event.mixed {
                for (op, suffix) in ["loads", "stores", "other"].into_iter().enumerate() {
                    event.routes[op] = self.add_source(&event, format!("{name}:{suffix}"))?;
                }
            } else {
                event.routes = [self.add_source(&event, name)?; 3];
            }
            if raw.retire_latency {
                self.latency = Some(Part::Retire);
                ensure!(
                    event.source.measures(Part::Retire),
                    "this host does not report retire latency for it; that takes a precise event \
                     on Granite Rapids, Meteor Lake or later, and Linux 6.3"
                );
            }
            self.events.push(event);
        }
        Ok(())
    }

    fn add_source(&mut self, event: &PlannedEvent, name: String) -> Result<u64> {
        ensure!(
            self.sources.iter().all(|source| source.event != name),
            "two events are called {name:?}; tell them apart with name="
        );
        self.sources.push(Source {
            event: name,
            ..event.source.clone()
        });
        Ok(self.sources.len() as u64 - 1)
    }

    fn event(
        &mut self,
        host: &Host,
        wishes: &Wishes,
        pmu: &Pmu,
        raw: &RawEvent,
    ) -> Result<PlannedEvent> {
        let is_rate = |(name, _): &(String, _)| name == "period" || name == "freq";
        let (rates, terms): (Vec<_>, Vec<_>) = raw.terms.iter().cloned().partition(is_rate);
        let rate = match rates.last() {
            None => wishes.rate,
            Some((name, Some(rate @ 1..))) if name == "freq" => Some(Rate::Frequency(*rate)),
            Some((_, Some(period @ 1..=0xffff_ffff))) => Some(Rate::Period(*period)),
            Some((name, _)) => bail!("`{name}` needs a value between 1 and 4294967295"),
        };
        let mut event = PlannedEvent::new(pmu, pmu.encode(&terms)?, rate);
        event.precise = raw.precise.unwrap_or(0);
        event.excluded_modes = wishes.excluded_modes
            | match (raw.user, raw.kernel) {
                (true, false) => SourceConfig::KERNEL,
                (false, true) => SourceConfig::USER,
                _ => 0,
            };
        if let Some(vendor) = vendor_of(pmu) {
            (vendor.describe)(host, raw, &mut event);
        } else if pmu.kind == PERF_TYPE_SOFTWARE {
            describe_software(&mut event);
        }
        // Any event with a frequency forces the tick back onto those CPUs.
        let is_frequency = matches!(event.wanted_rate, Rate::Frequency(_));
        if rate.is_none() && is_frequency && host.topology.has_nohz_full() {
            event.wanted_rate = Rate::Period(event.usual_period);
        }
        event.source.rate = Some(event.allowed_rate(host));
        event.source.opened_as = event.encoding();
        let notice = rate_notice(&event, rate).filter(|it| !self.notices.contains(it));
        self.notices.extend(notice);
        Ok(event)
    }
}

fn rate_notice(event: &PlannedEvent, chosen: Option<Rate>) -> Option<String> {
    match (chosen.unwrap_or(event.wanted_rate), event.source.rate?) {
        (Rate::Frequency(wanted), Rate::Frequency(allowed)) if allowed != wanted => Some(format!(
            "sampling at {allowed} Hz, not {wanted}: kernel.perf_event_max_sample_rate allows no more"
        )),
        (Rate::Period(wanted), Rate::Period(allowed)) if allowed != wanted && chosen.is_some() => {
            Some(format!(
                "sampling one in {allowed}: this PMU has no period of {wanted}"
            ))
        }
        _ => None,
    }
}

fn vendor_of(pmu: &Pmu) -> Option<&'static Vendor> {
    VENDORS.iter().find(|vendor| (vendor.owns)(pmu))
}

fn describe_software(event: &mut PlannedEvent) {
    if event.config[0] == u64::from(PERF_COUNT_SW_PAGE_FAULTS) {
        event.source.kind = SourceKind::PageFaults;
        event.source.reports = vec![Facet::Address];
        event.usual_period = 101;
    }
}
