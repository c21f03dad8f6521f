//! Cgroups: where they are mounted, what they are called, and which of them are selected.

mod keys;
mod layout;
mod mount;
mod node;
mod pattern;
mod selection;
mod table;

use std::sync::Arc;

pub use mount::Hierarchy;
pub use pattern::Pattern;
pub use selection::{Selection, check_matches};
pub use table::Cgroups;

/// The longest that the kernel shows.
const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;

/// A cgroup, with the keys that follow from its path. None means that a key does not apply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cgroup {
    /// From the hierarchy's root, starting with `/`.
    pub path: Arc<str>,
    pub unit: Option<Arc<str>>,
    pub namespace: Option<Arc<str>>,
    /// The pod's name, or its UID if the node does not tell.
    pub pod: Option<Arc<str>>,
    /// The container's name, or its short id if the node does not tell.
    pub container: Option<Arc<str>>,
}

/// The ancestor of `path` that is `depth` levels below the root, or `path` if it is no deeper.
pub fn roll_up(path: &str, depth: usize) -> &str {
    match path.match_indices('/').nth(depth) {
        Some((end, _)) => &path[..end.max(1)],
        None => path,
    }
}

fn join(parent: &str, name: &str) -> String {
    format!("{}/{name}", parent.trim_end_matches('/'))
}

fn last_component(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rolls_up_to_a_depth() {
        let depths = [0, 1, 2, 3, 9].map(|depth| roll_up("/a/b/c", depth));
        assert_eq!(depths, ["/", "/a", "/a/b", "/a/b/c", "/a/b/c"]);
        assert_eq!([0, 1].map(|depth| roll_up("/", depth)), ["/", "/"]);
        assert_eq!(roll_up("(other)", 0), "(other)");
    }
}
