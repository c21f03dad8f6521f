//! The names of pods and containers, from what the kubelet and the runtimes leave on the node.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashbrown::HashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Cgroup, layout};

const SHORT_ID_LENGTH: usize = 12;

/// A pod's namespace and name.
type PodName = (Arc<str>, Arc<str>);

/// Reads each source at most once between calls to `refresh`.
#[derive(Debug)]
pub struct Node {
    root: PathBuf,
    /// By UID.
    pods: Option<HashMap<String, PodName>>,
    /// By short id. None records a search that found nothing.
    containers: Option<HashMap<String, Option<Arc<str>>>>,
}

impl Default for Node {
    fn default() -> Self {
        Self::at(Path::new("/"))
    }
}

impl Node {
    pub fn at(root: &Path) -> Self {
        Self {
            root: root.into(),
            pods: None,
            containers: None,
        }
    }

    pub fn refresh(&mut self) {
        (self.pods, self.containers) = (None, None);
    }

    pub fn describe(&mut self, path: &str) -> Cgroup {
        let mut cgroup = Cgroup {
            path: path.into(),
            unit: layout::unit(path).map(Arc::from),
            pod: layout::pod_uid(path).map(Arc::from),
            container: layout::container_id(path).map(|id| id[..SHORT_ID_LENGTH].into()),
            namespace: None,
        };
        self.add_names(&mut cgroup);
        cgroup
    }

    /// Replaces ids by the names that are known now. Returns whether there were any.
    pub fn add_names(&mut self, cgroup: &mut Cgroup) -> bool {
        let pod = unnamed_pod(cgroup).and_then(|uid| self.pod(uid));
        let container = unnamed_container(cgroup).and_then(|id| self.container(id));
        let changed = pod.is_some() || container.is_some();
        if let Some((namespace, name)) = pod {
            (cgroup.namespace, cgroup.pod) = (Some(namespace), Some(name));
        }
        if container.is_some() {
            cgroup.container = container;
        }
        changed
    }

    fn pod(&mut self, uid: &str) -> Option<PodName> {
        let pods = self.pods.get_or_insert_with(|| {
            // NAMESPACE_POD_UID; Kubernetes allows no `_` within a name.
            let pods = list(&self.root.join("var/log/pods")).filter_map(|entry| {
                let (namespace, rest) = entry.split_once('_')?;
                let (name, uid) = rest.rsplit_once('_')?;
                Some((uid.to_owned(), (namespace.into(), name.into())))
            });
            pods.collect()
        });
        pods.get(uid).cloned()
    }

    fn container(&mut self, id: &str) -> Option<Arc<str>> {
        let root = &self.root;
        let listed = self.containers.get_or_insert_with(|| {
            // The kubelet's name comes last, so that it wins over CRI-O's longer one.
            let names = podman_names(root).chain(kubelet_names(root));
            let short =
                |(id, name): (String, _)| Some((id.get(..SHORT_ID_LENGTH)?.into(), Some(name)));
            names.filter_map(short).collect()
        });
        let search = || containerd_name(root, id).or_else(|| docker_name(root, id));
        listed
            .entry_ref(&id[..SHORT_ID_LENGTH])
            .or_insert_with(search)
            .clone()
    }
}

/// Whether the cgroup shows an id where the node may yet provide a name.
pub fn lacks_names(cgroup: &Cgroup) -> bool {
    unnamed_pod(cgroup).is_some() || unnamed_container(cgroup).is_some()
}

fn unnamed_pod(cgroup: &Cgroup) -> Option<&str> {
    cgroup.pod.as_deref().filter(|_| cgroup.namespace.is_none())
}

fn unnamed_container(cgroup: &Cgroup) -> Option<&str> {
    let shown = cgroup.container.as_deref()?;
    layout::container_id(&cgroup.path).filter(|id| *shown == id[..SHORT_ID_LENGTH])
}

/// From the links called POD_NAMESPACE_CONTAINER-ID.log. The kubelet cuts the id of one that would
/// be longer than 255 bytes.
fn kubelet_names(root: &Path) -> impl Iterator<Item = (String, Arc<str>)> {
    list(&root.join("var/log/containers")).filter_map(|entry| {
        let (_, container) = entry.strip_suffix(".log")?.rsplit_once('_')?;
        let (name, id) = container.rsplit_once('-')?;
        Some((id.to_owned(), name.into()))
    })
}

/// From the store that Podman and CRI-O share.
fn podman_names(root: &Path) -> impl Iterator<Item = (String, Arc<str>)> {
    #[derive(Deserialize)]
    struct Container {
        id: String,
        #[serde(default)]
        names: Vec<String>,
    }
    let store = root.join("var/lib/containers/storage/overlay-containers");
    let files = ["containers.json", "volatile-containers.json"].into_iter();
    let lists = files.filter_map(move |file| read_json::<Vec<Container>>(&store.join(file)));
    lists.flatten().filter_map(|container| {
        let name = without_pod(container.names.first()?).into();
        Some((container.id, name))
    })
}

fn containerd_name(root: &Path, id: &str) -> Option<Arc<str>> {
    #[derive(Deserialize)]
    struct Bundle {
        annotations: std::collections::HashMap<String, Arc<str>>,
    }
    let tasks = root.join("run/containerd/io.containerd.runtime.v2.task/k8s.io");
    let mut bundle: Bundle = read_json(&tasks.join(id).join("config.json"))?;
    let key = "io.kubernetes.cri.container-name";
    bundle.annotations.remove(key)
}

fn docker_name(root: &Path, id: &str) -> Option<Arc<str>> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(rename = "Name")]
        name: String,
    }
    let directory = root.join("var/lib/docker/containers").join(id);
    let config: Config = read_json(&directory.join("config.v2.json"))?;
    Some(without_pod(config.name.trim_start_matches('/')).into())
}

/// Docker and CRI-O call a pod's container k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT.
fn without_pod(name: &str) -> &str {
    let parts = name
        .strip_prefix("k8s_")
        .and_then(|rest| rest.split_once('_'));
    parts.map_or(name, |(container, _)| container)
}

fn list(directory: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(BufReader::new(File::open(path).ok()?)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "7c1f0e52-9b3a-4d6e-8f21-0a5b6c7d8e9f";

    fn describe(file: &str, contents: &str) -> Cgroup {
        let id = "ab12".repeat(16);
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join(file.replace("{id}", &id));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, contents.replace("{id}", &id)).unwrap();
        Node::at(root.path()).describe(&format!("/kubepods/pod{UID}/{id}"))
    }

    #[test]
    fn names_a_pod_from_its_log_directory() {
        let cgroup = describe(&format!("var/log/pods/shop_web-5d9_{UID}/app/0.log"), "");
        assert_eq!(cgroup.namespace.as_deref(), Some("shop"));
        assert_eq!(cgroup.pod.as_deref(), Some("web-5d9"));
    }

    #[test]
    fn names_a_container_from_each_runtime() {
        let docker = "var/lib/docker/containers/{id}/config.v2.json";
        let store = "var/lib/containers/storage/overlay-containers/containers.json";
        for (file, contents) in [
            ("var/log/containers/web-5d9_shop_my-app-{id}.log", ""),
            (
                "var/log/containers/long_shop_my-app-ab12ab12ab12ab1.log",
                "",
            ),
            (docker, r#"{"ID": "{id}", "Name": "/my-app"}"#),
            (store, r#"[{"id": "{id}", "names": ["my-app"]}]"#),
            (
                store,
                r#"[{"id": "{id}", "names": ["k8s_my-app_web_shop_7c_0"]}]"#,
            ),
            (
                "run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json",
                r#"{"annotations": {"io.kubernetes.cri.container-name": "my-app"}}"#,
            ),
        ] {
            let name = describe(file, contents).container;
            assert_eq!(name.as_deref(), Some("my-app"), "{file}");
        }
    }

    #[test]
    fn shows_ids_when_the_node_does_not_tell() {
        let cgroup = describe("var/lib/docker/containers/{id}/config.v2.json", "{\"Na");
        assert_eq!(cgroup.container.as_deref(), Some("ab12ab12ab12"));
        assert_eq!(
            (cgroup.pod.as_deref(), &cgroup.namespace),
            (Some(UID), &None)
        );
        assert!(lacks_names(&cgroup));
    }
}
