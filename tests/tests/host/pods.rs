//! Real cgroups, laid out and written down as the kubelet and each runtime do it.

use std::fs;
use std::process::Command;

use memlens_tests::cgroup::TempCgroup;
use memlens_tests::profiler::Profiler;
use memlens_tests::programs::memlens_path;
use memlens_tests::subject::Tally;
use memlens_tests::summary::{counter, totals};
use tempfile::TempDir;

use crate::cgroups::{Stage, check};

const SYSTEMD: &str = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{u_id}.slice";
const GUARANTEED: &str = "kubepods.slice/kubepods-pod{u_id}.slice";
const CGROUPFS: &str = "kubepods/besteffort/pod{uid}";

/// A file, and what it holds.
type Record = (&'static str, &'static str);

const KUBELET: Record = ("var/log/containers/{pod}_shop_app-{id}.log", "");
const CONTAINERD: Record = (
    "run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json",
    r#"{"ociVersion": "1.1.0", "annotations": {"io.kubernetes.cri.container-name": "app"}}"#,
);
const CRI_O: Record = (
    "var/lib/containers/storage/overlay-containers/volatile-containers.json",
    r#"[{"id": "{id}", "names": ["k8s_app_{pod}_shop_{uid}_0"]}]"#,
);
const DOCKER: Record = (
    "var/lib/docker/containers/{id}/config.v2.json",
    r#"{"ID": "{id}", "Name": "/k8s_app_{pod}_shop_{uid}_0"}"#,
);
const PLAIN_DOCKER: Record = (DOCKER.0, r#"{"ID": "{id}", "Name": "/{pod}"}"#);

struct Node {
    stage: Stage,
    files: TempDir,
}

impl Node {
    fn new() -> Self {
        let files = TempDir::new().unwrap();
        for directory in ["var/log", "var/lib", "run"] {
            fs::create_dir_all(files.path().join(directory)).unwrap();
        }
        Self {
            stage: Stage::new(),
            files,
        }
    }

    /// memlens sees this node's files in place of the host's.
    fn profile(&self, arguments: &[&str]) -> Profiler {
        let script =
            r#"for it in /var/log /var/lib /run; do mount --bind "$0$it" $it; done; exec "$@""#;
        let mut command = Command::new("unshare");
        command
            .args(["--mount", "sh", "-ec", script])
            .arg(self.files.path());
        Profiler::of_faults(command.arg(memlens_path()).args(arguments))
    }

    /// In the kubelet's order: the pod's cgroup, its log directory, then the container, which
    /// takes `faults`. Their number also makes the ids.
    fn run(&self, pod: &str, [parent, leaf]: [&str; 2], record: Record, faults: u64) -> TempCgroup {
        let (namespace, pod) = pod.split_once('/').unwrap();
        let uid = format!("{faults:08}-9b3a-4d6e-8f21-0a5b6c7d8e9f");
        let fill = |text: &str| {
            let text = text
                .replace("{uid}", &uid)
                .replace("{u_id}", &uid.replace('-', "_"));
            text.replace("{id}", &format!("{faults:c<64}"))
                .replace("{pod}", pod)
        };
        let write = |(path, contents): (&str, &str)| {
            let path = self.files.path().join(fill(path));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, fill(contents)).unwrap();
        };
        let parent = self.stage.top.child(&fill(parent));
        write((
            &format!("var/log/pods/{namespace}_{pod}_{uid}/app/0.log"),
            "",
        ));
        write(record);
        self.stage.fault_in(&parent.child(&fill(leaf)), faults);
        parent
    }
}

#[test]
#[ignore = "needs root"]
fn each_driver_and_runtime_gives_namespace_pod_container_and_unit() {
    let node = Node::new();
    let keys = "namespace,pod,container,unit";
    let profiler = node.profile(&["--by", keys, "-G", node.stage.top.name()]);
    let layouts = [
        ([SYSTEMD, "cri-containerd-{id}.scope"], CONTAINERD),
        ([GUARANTEED, "cri-containerd-{id}.scope"], KUBELET),
        ([CGROUPFS, "{id}"], CONTAINERD),
        ([SYSTEMD, "crio-{id}.scope/container"], CRI_O),
        ([CGROUPFS, "crio-{id}"], CRI_O),
        ([SYSTEMD, "docker-{id}.scope"], DOCKER),
        ([CGROUPFS, "{id}"], DOCKER),
        (["system.slice", "docker-{id}.scope"], PLAIN_DOCKER),
        (["docker", "{id}"], PLAIN_DOCKER),
    ];
    for (faults, (layout, record)) in (10..).zip(layouts) {
        node.run("shop/web", layout, record, faults);
        let unit = layout[1]
            .split('/')
            .next()
            .filter(|it| it.ends_with(".scope"));
        let unit = unit
            .unwrap_or("null")
            .replace("{id}", &format!("{faults:c<64}"));
        let names = if record == PLAIN_DOCKER {
            "null null web"
        } else {
            "shop web app"
        };
        check(
            Tally::of(&profiler.catch_up(), keys).0,
            &[(&format!("{names} {unit}"), faults)],
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_replacement_pod_loses_nothing_and_its_neighbours_add_nothing() {
    for layout in [[SYSTEMD, "cri-containerd-{id}.scope"], [CGROUPFS, "{id}"]] {
        let node = Node::new();
        let first = node.run("shop/web-aaa", layout, KUBELET, 1);
        let by_pod = node.profile(&["--pod", "shop/web-*", "--by", "pod"]);
        let by_event = node.profile(&["--pod", "shop/web-*", "--by", "event"]);
        drop(first);
        let mut pods = Vec::new();
        let mut replace = || {
            for (name, faults) in [
                ("shop/web-bbb", 20),
                ("shop/db-0", 300),
                ("test/web-c", 400),
            ] {
                pods.push(node.run(name, layout, KUBELET, faults));
            }
        };
        by_pod.while_stopped(|| by_event.while_stopped(&mut replace));
        let summaries = by_pod.catch_up();
        check(totals(&summaries, "pod", "/samples"), &[("web-bbb", 20)]);
        assert_eq!(counter(&by_event.catch_up(), "aggregated"), 20);

        pods.iter()
            .for_each(|pod| node.stage.fault_in(&pod.child("later"), 50));
        check(
            totals(&by_pod.catch_up(), "pod", "/samples"),
            &[("web-bbb", 50)],
        );
    }
}
