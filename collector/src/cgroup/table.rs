//! The table from cgroup id to names, which outlives a cgroup for as long as its samples do.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use super::node::{Node, lacks_names};
use super::{Cgroup, Hierarchy, MAX_PATH_BYTES, join, last_component};

/// The kubelet and the runtimes write a name down shortly before or after they make its cgroup.
const NAMING_PATIENCE: Duration = Duration::from_secs(10);

/// Filled from a recording (`default`) or from this host (`live`).
#[derive(Debug, Default)]
pub struct Cgroups {
    by_id: HashMap<u64, Cgroup>,
    hierarchy: Option<Hierarchy>,
    node: Node,
    changed: HashSet<u64>,
    /// With the time at which each came.
    unnamed: HashMap<u64, Instant>,
    last_unnamed_arrival: Option<Instant>,
    removed: Vec<u64>,
    removed_earlier: Vec<u64>,
}

impl Cgroups {
    /// Empty until the first [`Self::rescan`]. Fails if this host has no v2 hierarchy.
    pub fn live() -> Result<Self> {
        Ok(Self::of(Hierarchy::find()?, Node::default()))
    }

    fn of(hierarchy: Hierarchy, node: Node) -> Self {
        Self {
            hierarchy: Some(hierarchy),
            node,
            ..Self::default()
        }
    }

    pub fn hierarchy(&self) -> Option<&Hierarchy> {
        self.hierarchy.as_ref()
    }

    /// On such a hybrid host, all containers would seem to be one.
    pub fn are_only_in_v1(&self) -> bool {
        self.by_id.len() == 1 && self.hierarchy().is_some_and(|it| it.is_hybrid)
    }

    pub fn get(&self, id: u64) -> Option<&Cgroup> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Cgroup)> + Clone {
        self.by_id.iter().map(|(&id, cgroup)| (id, cgroup))
    }

    /// The keys that follow from a path in a saved summary. Pod UIDs and container ids are unique
    /// across hosts, so this node's names cannot be the wrong ones.
    pub fn describe(&mut self, path: &str) -> Cgroup {
        self.node.describe(path)
    }

    pub fn insert(&mut self, id: u64, path: &str) {
        if self.get(id).is_some_and(|known| *known.path == *path) {
            return;
        }
        let cgroup = self.node.describe(path);
        if lacks_names(&cgroup) {
            self.unnamed.insert(id, Instant::now());
            self.last_unnamed_arrival = Some(Instant::now());
        }
        self.by_id.insert(id, cgroup);
        self.changed.insert(id);
    }

    /// Takes the kernel's word of a new cgroup. Its path starts at the real root, which a cgroup
    /// namespace hides, so only the last component is used. One that lies too deep goes by its
    /// parent's path.
    pub fn created(&mut self, id: u64, parent_id: u64, kernel_path: &str) {
        if let Some(parent) = self.get(parent_id) {
            let mut path = join(&parent.path, last_component(kernel_path));
            if path.len() > MAX_PATH_BYTES {
                path.truncate(parent.path.len());
            }
            self.insert(id, &path);
        }
    }

    pub fn removed(&mut self, id: u64) {
        if self.by_id.contains_key(&id) {
            self.removed.push(id);
        }
    }

    /// Catches up with the hierarchy, after events were lost.
    pub fn rescan(&mut self) {
        let Some(hierarchy) = &self.hierarchy else {
            return;
        };
        let present: HashMap<u64, String> = hierarchy.walk().into_iter().collect();
        let gone = self.by_id.keys().filter(|id| !present.contains_key(*id));
        self.removed = gone.copied().collect();
        for (id, path) in present {
            self.insert(id, &path);
        }
    }

    /// To be called once the samples so far have their names. A removed cgroup stays for one more
    /// round, since samples from before its removal may still be in the kernel.
    pub fn forget_removed(&mut self) {
        self.node.refresh();
        for id in mem::replace(&mut self.removed_earlier, mem::take(&mut self.removed)) {
            self.by_id.remove(&id);
            self.unnamed.remove(&id);
            self.changed.remove(&id);
        }
    }

    /// The cgroups that appeared, or got a name, since the last call.
    pub fn take_changed(&mut self) -> Vec<u64> {
        let arrival = self.last_unnamed_arrival;
        if arrival.is_some_and(|time| time.elapsed() < NAMING_PATIENCE) {
            self.look_for_names();
        }
        self.changed.drain().collect()
    }

    fn look_for_names(&mut self) {
        self.node.refresh();
        self.unnamed.retain(|id, arrival| {
            self.by_id.get_mut(id).is_some_and(|cgroup| {
                if self.node.add_names(cgroup) {
                    self.changed.insert(*id);
                }
                // A pod can wait long for its volumes, but a sandbox never gets a name.
                let is_pod = cgroup.container.is_none();
                lacks_names(cgroup) && (is_pod || arrival.elapsed() < NAMING_PATIENCE)
            })
        });
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use super::*;

    fn inode(path: &Path) -> u64 {
        fs::metadata(path).unwrap().ino()
    }

    fn cgroups_at(root: &Path) -> Cgroups {
        let mut cgroups = Cgroups::of(Hierarchy::at(root), Node::at(root));
        cgroups.rescan();
        cgroups
    }

    #[test]
    fn a_new_cgroup_is_named_from_the_root_that_we_see() {
        let root = tempfile::tempdir().unwrap();
        let parent = root.path().join("a/b");
        fs::create_dir_all(&parent).unwrap();
        let mut cgroups = cgroups_at(root.path());
        cgroups.created(u64::MAX, inode(&parent), "/hidden/by/namespace/a/b/c");
        assert_eq!(&*cgroups.get(u64::MAX).unwrap().path, "/a/b/c");
        assert_eq!(&*cgroups.get(inode(root.path())).unwrap().path, "/");
    }

    #[test]
    fn nesting_without_end_does_not_grow_paths_without_end() {
        let (mut cgroups, name) = (Cgroups::default(), "x".repeat(99));
        cgroups.insert(0, "/");
        (1..1000).for_each(|id| cgroups.created(id, id - 1, &name));
        assert_eq!(
            *cgroups.get(999).unwrap().path,
            format!("/{name}").repeat(40)
        );
    }

    #[test]
    fn removed_cgroups_keep_their_names_for_a_round_and_do_not_pile_up() {
        let mut cgroups = Cgroups::default();
        for id in 1..10_000 {
            cgroups.insert(id, &format!("/docker/{id:064x}"));
            cgroups.removed(id);
            cgroups.forget_removed();
            assert!(cgroups.get(id).is_some());
        }
        let sizes = [
            cgroups.by_id.len(),
            cgroups.unnamed.len(),
            cgroups.changed.len(),
        ];
        assert_eq!(sizes, [1; 3]);
    }

    #[test]
    fn a_pod_gets_its_name_when_the_kubelet_writes_it() {
        let root = tempfile::tempdir().unwrap();
        let mut cgroups = cgroups_at(root.path());
        let uid = "7c1f0e52-9b3a-4d6e-8f21-0a5b6c7d8e9f";
        cgroups.insert(0, &format!("/kubepods/pod{uid}"));
        cgroups.take_changed();
        let logs = root.path().join(format!("var/log/pods/shop_web_{uid}"));
        fs::create_dir_all(&logs).unwrap();
        assert_eq!(cgroups.take_changed(), [0]);
        fs::remove_dir(logs).unwrap();
        assert!(cgroups.take_changed().is_empty());
        assert_eq!(cgroups.get(0).unwrap().pod.as_deref(), Some("web"));
    }
}
