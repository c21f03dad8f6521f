//! A cgroup around the whole selection, to which events can be confined so that the tasks outside
//! it take no interrupts. The program still tests the scope.
//!
//! An event on the selected cgroup itself would miss the start of a restarted service, so this is
//! the nearest ancestor that other processes keep alive.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, accessat};

use crate::cgroup::{Hierarchy, Selection};
use crate::hardware::PlannedEvent;
use crate::summary::Rate;
use crate::sys::perf::Tasks;

/// The kernel reprograms confined events at each switch between cgroups. Up to this rate a busy
/// host has more of those than it has samples.
const WORTHWHILE_FREQUENCY: u64 = 1000;

pub struct Enclosure(File);

impl Enclosure {
    pub fn find(
        hierarchy: &Hierarchy,
        selection: &Selection,
        events: &[PlannedEvent],
    ) -> Option<Self> {
        let gains = |event: &PlannedEvent| {
            let is_slow = matches!(
                event.source.rate,
                Some(Rate::Frequency(..=WORTHWHILE_FREQUENCY))
            );
            event.can_follow_tasks && event.rate_is_chosen && !is_slow
        };
        if !events.iter().all(gains) {
            return None;
        }
        let selected = selection
            .subtrees()?
            .into_iter()
            .map(|it| hierarchy.directory(it));
        let selected: Vec<_> = selected.collect::<Option<_>>()?;
        let root = hierarchy.directory("/")?;
        let below_root = |it: &&Path| it.starts_with(&root) && *it != root;
        let mut ancestors = selected.first()?.ancestors().take_while(below_root);
        let directory = ancestors.find(|ancestor| {
            selected.iter().all(|it| it.starts_with(ancestor))
                && has_other_tenants(ancestor, &selected)
        })?;
        File::open(directory).ok().map(Self)
    }

    pub fn tasks(&self) -> Tasks {
        Tasks::Cgroup(self.0.as_raw_fd())
    }

    pub fn is_gone(&self) -> bool {
        accessat(&self.0, "cgroup.events", Access::EXISTS, AtFlags::empty()).is_err()
    }
}

/// Whether a child that has nothing to do with the selection has processes.
fn has_other_tenants(directory: &Path, selected: &[PathBuf]) -> bool {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).any(|child| {
        let related = |it: &PathBuf| it.starts_with(&child) || child.starts_with(it);
        let events = || fs::read_to_string(child.join("cgroup.events"));
        !selected.iter().any(related) && events().is_ok_and(|it| it.contains("populated 1"))
    })
}
