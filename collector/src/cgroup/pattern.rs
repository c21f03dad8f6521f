//! The ways in which people name cgroups. A pattern looks at names alone, never at ids, so it
//! serves live cgroups, later ones, and those in a recording alike.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{Cgroup, Hierarchy, MAX_PATH_BYTES, layout};
use crate::filter::{is_quote, is_space};

/// Where hosts mount the hierarchy. A recording's host need not be like this one.
const USUAL_MOUNTS: [&str; 2] = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// One cgroup without its descendants.
    Exact(String),
    Subtree(String),
    /// A child of the root, a unit or slice at any depth, or a container by name or id.
    Word(String),
    Unit(glob::Pattern),
    Namespace(glob::Pattern),
    Pod {
        namespace: Option<glob::Pattern>,
        name: glob::Pattern,
    },
    /// By name, or by the start of its id.
    Container(glob::Pattern),
}

impl Pattern {
    /// An argument of `--cgroup` or `--exclude-cgroup`.
    pub fn cgroup(argument: &str, hierarchy: Option<&Hierarchy>) -> Result<Self> {
        let argument = typed(argument)?;
        // Kubernetes shows a container as RUNTIME://ID.
        if let Some((_, id)) = argument.split_once("://") {
            return Ok(Self::Container(glob(id)?));
        }
        // A shell's completion adds a slash.
        match argument.trim_end_matches('/') {
            word if word.contains('/') || ["", ".", "..", "0::"].contains(&word) => {
                Ok(Self::Subtree(normal_path(argument, hierarchy)?))
            }
            word => Ok(Self::Word(word.into())),
        }
    }

    pub fn exact(argument: &str, hierarchy: Option<&Hierarchy>) -> Result<Self> {
        Ok(Self::Exact(normal_path(typed(argument)?, hierarchy)?))
    }

    /// NAMESPACE/GLOB, NAMESPACE/ for all of its pods, or a glob for every namespace.
    pub fn pod(argument: &str) -> Result<Self> {
        let (namespace, name) = match typed(argument)?.split_once('/') {
            Some((namespace, "")) => (Some(glob(namespace)?), glob("*")?),
            Some((namespace, name)) => (Some(glob(namespace)?), glob(name)?),
            None => (None, glob(argument)?),
        };
        Ok(Self::Pod { namespace, name })
    }

    pub fn unit(argument: &str) -> Result<Self> {
        Ok(Self::Unit(glob(argument)?))
    }

    pub fn namespace(argument: &str) -> Result<Self> {
        Ok(Self::Namespace(glob(argument)?))
    }

    pub fn container(argument: &str) -> Result<Self> {
        Ok(Self::Container(glob(argument)?))
    }

    pub fn matches(&self, cgroup: &Cgroup) -> bool {
        let path = &*cgroup.path;
        let fits = |glob: &glob::Pattern, name: Option<&str>| name.is_some_and(|n| glob.matches(n));
        match self {
            Self::Exact(exact) => path == exact,
            Self::Subtree(top) => {
                (path.strip_prefix(top.trim_end_matches('/'))).is_some_and(|below| {
                    below.starts_with('/') || below.is_empty() && !path.is_empty()
                })
            }
            Self::Word(word) if cgroup.container.as_deref() == Some(word) => true,
            Self::Word(word) if !path.contains(word) => false,
            Self::Word(word) => {
                let mut names = path.split('/').map(layout::unescape_unit);
                path.split('/').nth(1) == Some(word)
                    || names.any(|name| is_unit_called(name, word))
                    || self.container_id(path).is_some()
            }
            Self::Unit(glob) => {
                let unit = cgroup.unit.as_deref();
                fits(glob, unit) || fits(glob, unit.and_then(|unit| unit.strip_suffix(".service")))
            }
            Self::Namespace(glob) => fits(glob, cgroup.namespace.as_deref()),
            Self::Pod { namespace, name } => {
                let in_namespace = |glob| fits(glob, cgroup.namespace.as_deref());
                namespace.as_ref().is_none_or(in_namespace) && fits(name, cgroup.pod.as_deref())
            }
            Self::Container(glob) => {
                fits(glob, cgroup.container.as_deref()) || self.container_id(path).is_some()
            }
        }
    }

    /// The id of the container around `path` that this pattern is a prefix of.
    pub fn container_id<'a>(&self, path: &'a str) -> Option<&'a str> {
        let prefix = match self {
            Self::Word(word) => word,
            Self::Container(glob) => glob.as_str(),
            _ => return None,
        };
        // Shorter ones, such as `db`, are more likely names.
        if prefix.len() < 3 || !layout::is_hex(prefix) || !path.contains(prefix) {
            return None;
        }
        layout::container_ids(path).find(|id| id.starts_with(prefix))
    }

    /// Whether a match extends to every descendant.
    pub fn is_inherited(&self) -> bool {
        !matches!(self, Self::Exact(_))
    }
}

fn is_unit_called(name: &str, word: &str) -> bool {
    let has_suffix = layout::is_unit_or_slice(word);
    (has_suffix && name == word) || name.strip_suffix(".service") == Some(word)
}

/// Without the spaces and quotes that come along when a name is pasted.
fn typed(argument: &str) -> Result<&str> {
    let name = argument.trim_matches(|it| is_space(it) || is_quote(it));
    ensure!(!name.is_empty(), "the name is empty");
    ensure!(
        name.len() <= MAX_PATH_BYTES,
        "a name has at most {MAX_PATH_BYTES} bytes"
    );
    Ok(name)
}

fn glob(text: &str) -> Result<glob::Pattern> {
    glob::Pattern::new(typed(text)?).context("not a valid glob")
}

fn normal_path(argument: &str, hierarchy: Option<&Hierarchy>) -> Result<String> {
    // A line of /proc/PID/cgroup.
    let argument = argument.strip_prefix("0::").unwrap_or(argument);
    let translated = hierarchy.and_then(|hierarchy| hierarchy.translate(argument));
    let path = Path::new(translated.as_deref().unwrap_or(argument));
    // Only a v1 hierarchy has a file of this name.
    if translated.is_none() && path.join("cgroup.clone_children").exists() {
        bail!("it is in a cgroup v1 hierarchy; give the path after 0:: in /proc/PID/cgroup");
    }
    let mut below_mounts = USUAL_MOUNTS.iter().flat_map(|at| path.strip_prefix(at));
    let path = below_mounts.next().unwrap_or(path).to_string_lossy();
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => ensure!(names.pop().is_some(), "it lies above the root cgroup"),
            name => names.push(name),
        }
    }
    Ok(format!("/{}", names.join("/")))
}
