//! Finding the cgroup v2 hierarchy, and walking it.

use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use procfs::process::MountInfo;
use rustix::fs::{major, minor};

use super::join;

/// The mount that shows the most of the v2 hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    mount_point: PathBuf,
    /// The path of the cgroup at the mount point.
    base: String,
    /// Whether the mount reaches above the root of our cgroup namespace.
    above_namespace: bool,
    /// Whether v1 hierarchies are mounted beside it.
    pub(super) is_hybrid: bool,
}

impl Hierarchy {
    pub fn find() -> Result<Self> {
        let mounts =
            fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?;
        // Another file system may have been mounted over it, or over a directory above it.
        let is_visible = |mount: &MountInfo| {
            let device = fs::metadata(mount_point(mount)).map(|it| it.dev());
            device.is_ok_and(|it| format!("{}:{}", major(it), minor(it)) == mount.majmin)
        };
        Self::among(&String::from_utf8_lossy(&mounts), is_visible)
    }

    fn among(mountinfo: &str, is_visible: impl Fn(&MountInfo) -> bool) -> Result<Self> {
        let mut mounts: Vec<MountInfo> = Vec::new();
        for mount in mountinfo.lines().flat_map(MountInfo::from_line) {
            if mount.fs_type.starts_with("cgroup") && is_visible(&mount) {
                // A later mount hides an earlier one at the same place.
                mounts.retain(|earlier| earlier.mount_point != mount.mount_point);
                mounts.push(mount);
            }
        }
        let unified = mounts.iter().filter(|mount| mount.fs_type == "cgroup2");
        let Some(widest) = unified.min_by_key(|mount| depth(&mount.root)) else {
            if mounts.is_empty() {
                bail!("no cgroup hierarchy is mounted; in a container, mount /sys/fs/cgroup");
            }
            bail!(
                "this host has only cgroup v1, and memlens reads cgroup v2; \
                 boot with systemd.unified_cgroup_hierarchy=1, or select and group by process"
            );
        };
        let above_namespace = widest.root.starts_with("/..");
        Ok(Self {
            mount_point: mount_point(widest),
            base: unescape(if above_namespace { "/" } else { &widest.root }),
            above_namespace,
            is_hybrid: mounts.iter().any(|mount| mount.fs_type == "cgroup"),
        })
    }

    #[cfg(test)]
    pub(super) fn at(mount_point: &Path) -> Self {
        Self {
            mount_point: mount_point.into(),
            base: "/".into(),
            above_namespace: false,
            is_hybrid: false,
        }
    }

    /// The directory of the cgroup at `path`, if it exists.
    pub fn directory(&self, path: &str) -> Option<PathBuf> {
        let relative = Path::new(path).strip_prefix(&self.base).ok()?;
        Some(self.mount_point.join(relative)).filter(|directory| directory.is_dir())
    }

    /// The id and path of every cgroup, parents first. An id is the directory's inode number.
    pub fn walk(&self) -> Vec<(u64, String)> {
        let Ok(top) = fs::metadata(&self.mount_point) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        let mut waiting = vec![(top.ino(), self.base.clone(), self.mount_point.clone())];
        while let Some((id, path, directory)) = waiting.pop() {
            // A cgroup may vanish at any moment, which is no error.
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let child = join(&path, &entry.file_name().to_string_lossy());
                    waiting.push((entry.ino(), child, entry.path()));
                }
            }
            found.push((id, path));
        }
        found
    }

    /// Turns a directory under the mount, or a path as /proc/PID/cgroup shows it in our cgroup
    /// namespace, into a path from the root. None if `argument` is neither.
    pub fn translate(&self, argument: &str) -> Option<String> {
        if let Ok(relative) = Path::new(argument).strip_prefix(&self.mount_point) {
            return Some(join(&self.base, relative.to_str()?));
        }
        if !self.above_namespace || self.directory(argument).is_some() {
            return None;
        }
        Some(join(&self.namespace_root()?, argument.strip_prefix('/')?))
    }

    /// The kernel does not name the root of a cgroup namespace, but our own cgroup is known both
    /// from there and, by its member list, from the mount.
    fn namespace_root(&self) -> Option<String> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let mut lines = memberships.lines();
        let inside = lines.find_map(|line| line.strip_prefix("0::"))?;
        let pid = std::process::id().to_string();
        let holds_us = |path: &str| {
            let directory = self.directory(path)?;
            let members = fs::read_to_string(directory.join("cgroup.procs")).ok()?;
            members.lines().any(|member| member == pid).then_some(())
        };
        self.walk().into_iter().find_map(|(_, path)| {
            let root = path.strip_suffix(inside.trim_end_matches('/'))?;
            holds_us(&path).map(|()| root.to_owned())
        })
    }
}

/// How far below the root of our cgroup namespace a mount starts.
fn depth(root: &str) -> i32 {
    let names = root.split('/').filter(|name| !name.is_empty());
    names.map(|name| if name == ".." { -1 } else { 1 }).sum()
}

fn mount_point(mount: &MountInfo) -> PathBuf {
    unescape(&mount.mount_point.to_string_lossy()).into()
}

fn unescape(field: &str) -> String {
    let field = field.replace(r"\040", " ").replace(r"\011", "\t");
    field.replace(r"\012", "\n").replace(r"\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = "40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";

    fn v2(root: &str, mount_point: &str) -> String {
        format!("46 36 0:42 {root} {mount_point} rw shared:9 - cgroup2 cgroup2 rw\n")
    }

    #[track_caller]
    fn check(mountinfo: &str, mount_point: &str, base: &str) {
        let hierarchy = Hierarchy::among(mountinfo, |_| true).unwrap();
        assert_eq!(hierarchy.mount_point, Path::new(mount_point));
        assert_eq!(hierarchy.base, base);
    }

    #[test]
    fn finds_unified_and_hybrid_mounts() {
        check(&v2("/", "/sys/fs/cgroup"), "/sys/fs/cgroup", "/");
        let hybrid = V1.to_owned() + &v2("/", "/sys/fs/cgroup/unified");
        check(&hybrid, "/sys/fs/cgroup/unified", "/");
        check(&v2("/docker/a", r"/my\040mount"), "/my mount", "/docker/a");
    }

    #[test]
    fn prefers_the_hosts_mount_in_a_container_unless_it_is_hidden() {
        let own = v2("/", "/sys/fs/cgroup");
        check(&(own.clone() + &v2("/../..", "/host")), "/host", "/");
        let hidden = v2("/../..", "/sys/fs/cgroup") + &own;
        assert!(!Hierarchy::among(&hidden, |_| true).unwrap().above_namespace);
    }

    #[test]
    fn refuses_a_host_with_only_v1() {
        let message = Hierarchy::among(V1, |_| true).unwrap_err().to_string();
        assert!(message.contains("only cgroup v1"), "{message}");
    }
}
