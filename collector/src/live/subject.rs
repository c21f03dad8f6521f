//! What a collection counts and by which keys, checked against this host before anything is loaded.

use anyhow::Result;
use memlens_common::{Field, FieldSet};

use super::Settings;
use crate::cgroup::{Cgroups, Selection};
use crate::filter::Filter;
use crate::hardware::{Host, Plan};
use crate::summary::{Key, Source, SourceKind};

pub struct Subject {
    pub filter: Filter,
    pub selection: Selection,
    pub keys: Vec<Key>,
    /// Read only if names in the filter or the selection had to be checked.
    pub cgroups: Cgroups,
}

impl Subject {
    /// Also writes the filter and the scope into the plan's sources, and adds to its notices.
    pub fn new(settings: Settings<'_>, host: &Host, plan: &mut Plan) -> Result<Self> {
        let (options, cgroups) = (settings.options, Cgroups::live());
        let hierarchy = cgroups.as_ref().ok().and_then(Cgroups::hierarchy);
        let mut subject = Self {
            filter: options.filtering.filter(hierarchy)?,
            selection: options.filtering.selection(hierarchy)?,
            keys: options.grouping.keys(settings.view, &plan.sources),
            cgroups: Cgroups::default(),
        };
        let of_cgroups = |key: &Key| key.fields().contains(Field::Cgroup);
        match cgroups {
            Ok(cgroups) => subject.cgroups = cgroups,
            Err(why) if subject.names_cgroups() || options.grouping.by.iter().any(of_cgroups) => {
                return Err(why);
            }
            Err(why) => {
                subject.keys.retain(|key| !of_cgroups(key));
                plan.notices.push(format!("{why:#}. Cgroups are left out."));
            }
        }
        subject.filter.check_sources(&plan.sources)?;
        if subject.names_cgroups() {
            subject.cgroups.rescan();
            let present = subject.cgroups.iter().map(|(_, cgroup)| cgroup);
            subject.filter.check_cgroups(present.clone())?;
            subject.selection.check(present)?;
        }
        plan.notices.extend(subject.late_fields_notice(host, plan));

        let mut scope = [options.filtering.describe(), options.tasks.describe()].concat();
        scope.extend((settings.launches_command).then(|| Source::COMMAND.to_owned()));
        for source in &mut plan.sources {
            source.filter = subject.filter.text().map(str::to_owned);
            source.scope = (!scope.is_empty()).then(|| scope.join(", "));
        }
        Ok(subject)
    }

    fn names_cgroups(&self) -> bool {
        !self.selection.selects_all() || self.filter.fields().contains(Field::CgroupTerms)
    }

    fn late_fields_notice(&self, host: &Host, plan: &Plan) -> Option<String> {
        let wanted = (self.keys.iter()).fold(self.filter.fields(), |all, key| all | key.fields());
        // These two PMUs record the physical address themselves.
        let has_physical = |it: &Source| matches!(it.kind, SourceKind::AmdIbs | SourceKind::ArmSpe);
        let is_late = wanted.intersects(FieldSet::of(&[Field::PageSize, Field::CodePageSize]))
            || wanted.contains(Field::PhysAddr) && !plan.sources.iter().all(has_physical);
        (is_late && !host.walks_pages_in_time()).then(|| {
            "page sizes and physical addresses, and so mem_node, will be unknown: before Linux \
             6.3 the kernel looks them up too late for eBPF"
                .to_owned()
        })
    }
}
