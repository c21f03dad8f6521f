//! Keeps the kernel's marks on cgroups right, for the scope and the filter.
//!
//! A new cgroup takes its parent's marks. A path that has more than its parent becomes an anchor,
//! which the kernel recognises by name, so a service that restarts is selected from its first
//! instruction. A pod never returns under its path, so new ones count until their names are known,
//! and those that were not wanted are dropped as the table is drained.

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use memlens_common::Marks;
use memlens_common::config::{AnchorStep, CgroupEntry};

use super::kernel::{Kernel, MAX_MARKED_CGROUPS};
use crate::cgroup::{Cgroup, Cgroups, Selection};
use crate::filter::Filter;
use crate::sys::bpf::Plain;

/// Containers never return under the same path, so their anchors only pile up. Past this many, a new
/// cgroup is marked when user space hears of it.
const MAX_ANCHORS: usize = 16_384;

pub struct Marker {
    filter: Filter,
    selection: Selection,
    entries: HashMap<MapData, u64, Plain<CgroupEntry>>,
    steps: HashMap<MapData, Plain<AnchorStep>, Plain<CgroupEntry>>,
    /// The number of each anchor, and of each path that leads to one. The root's path is empty.
    anchors: foldhash::HashMap<String, u64>,
}

impl Marker {
    pub fn new(kernel: &mut Kernel, filter: Filter, selection: Selection) -> Result<Self> {
        Ok(Self {
            filter,
            selection,
            entries: kernel.take_map("CGROUPS")?,
            steps: kernel.take_map("ANCHORS")?,
            anchors: [(String::new(), 1)].into_iter().collect(),
        })
    }

    /// Marks the cgroups that are new or have got a name.
    pub fn update(&mut self, cgroups: &mut Cgroups, mut changed: Vec<u64>) -> Result<()> {
        let known_anchors = self.anchors.len();
        for &id in &changed {
            let Some(cgroup) = cgroups.get(id).cloned() else {
                continue;
            };
            let (parent, _) = cgroup.path.rsplit_once('/').unwrap_or_default();
            let parent = cgroups.describe(if parent.is_empty() { "/" } else { parent });
            let inherited = self.marks(&parent).passed_on(self.filter.inherited_terms());
            let marks = self.marks(&cgroup);
            if marks.union(inherited) != inherited && self.anchors.len() < MAX_ANCHORS {
                self.anchor(cgroup.path.trim_end_matches('/'), Some(marks))?;
            }
        }
        if self.anchors.len() > known_anchors {
            let on_the_way = cgroups.iter().filter(|(_, it)| self.number(&it.path) != 0);
            changed.extend(on_the_way.map(|(id, _)| id));
        }
        for (id, cgroup) in changed
            .into_iter()
            .filter_map(|id| Some((id, cgroups.get(id)?)))
        {
            let entry = CgroupEntry {
                marks: self.marks(cgroup),
                anchor: self.number(&cgroup.path),
            };
            if entry != CgroupEntry::default() {
                (self.entries.insert(id, Plain(entry), 0)).with_context(|| {
                    format!("cannot select or exclude more than {MAX_MARKED_CGROUPS} cgroups")
                })?;
            } else if self.selection.has_pods() {
                self.forget(id);
            }
        }
        Ok(())
    }

    fn marks(&self, cgroup: &Cgroup) -> Marks {
        let mut marks = self.filter.marks(&self.selection, cgroup);
        if self.selection.awaits_pod(cgroup) {
            marks.scope |= Marks::INCLUDED;
        }
        marks
    }

    /// Whether the kernel counted this cgroup's samples only because it might be a wanted pod.
    pub fn was_unwanted(&self, cgroups: &Cgroups, id: u64) -> bool {
        self.selection.has_pods() && !self.selection.selects(cgroups.get(id))
    }

    /// The kernel does this itself, but we may have marked the cgroup after it was gone.
    pub fn forget(&mut self, id: u64) {
        let _ = self.entries.remove(&id);
    }

    fn number(&self, path: &str) -> u64 {
        self.anchors
            .get(path.trim_end_matches('/'))
            .copied()
            .unwrap_or(0)
    }

    /// Makes the steps that lead to `path`, gives the last one `marks`, and returns its number.
    fn anchor(&mut self, path: &str, marks: Option<Marks>) -> Result<u64> {
        let known = self.anchors.get(path).copied();
        let Some((parent, name)) = path
            .rsplit_once('/')
            .filter(|_| known.is_none() || marks.is_some())
        else {
            return Ok(known.unwrap_or(0));
        };
        let mut step = AnchorStep::zeroed();
        step.parent = self.anchor(parent, None)?;
        step.name
            .iter_mut()
            .zip(name.bytes().take(255))
            .for_each(|(to, from)| *to = from);
        let entry = CgroupEntry {
            marks: marks.unwrap_or_default(),
            anchor: known.unwrap_or(self.anchors.len() as u64 + 1),
        };
        self.steps
            .insert(Plain(step), Plain(entry), 0)
            .context("cannot mark a cgroup")?;
        self.anchors.insert(path.to_owned(), entry.anchor);
        Ok(entry.anchor)
    }
}
