//! memlens inside a container that has its own cgroup, pid and mount namespaces.

use std::fs;
use std::process::Command;

use memlens_tests::cgroup::{self, TempCgroup};
use memlens_tests::profiler::Profiler;
use memlens_tests::programs::{memlens_path, workload_path};
use memlens_tests::summary::totals;
use memlens_tests::workload::Gated;
use memlens_tests::{Run, workload};

use crate::cgroups::{Stage, check};

/// Its first process is a workload that takes 300 faults in each of two threads, as does its child.
struct Container<'a>(Gated, &'a TempCgroup);

impl<'a> Container<'a> {
    /// The host's mount stays in view unless `own_mount` is set.
    fn start(root: &'a TempCgroup, own_mount: bool) -> Self {
        let script = match own_mount {
            true => r#"umount "$0" && mount -t cgroup2 none "$0" && exec "$@""#,
            false => r#"exec "$@""#,
        };
        let mut command = root.command("unshare");
        command.args([
            "--cgroup",
            "--pid",
            "--fork",
            "--mount-proc",
            "sh",
            "-c",
            script,
        ]);
        command.arg(cgroup::mount()).arg(workload_path());
        command.args(["faults", "300", "--threads=2", "--children=1"]);
        Self(Gated::start(&mut command), root)
    }

    fn memlens(&self) -> Command {
        let mut command = self.enter(self.1);
        command.arg(memlens_path());
        command
    }

    /// The program and its arguments are still to be added.
    fn enter(&self, cgroup: &TempCgroup) -> Command {
        let mut command = cgroup.command("nsenter");
        for (option, file) in [
            ("pid", "pid_for_children"),
            ("mount", "mnt"),
            ("cgroup", "cgroup"),
        ] {
            command.arg(format!("--{option}=/proc/{}/ns/{file}", self.0.pid()));
        }
        command
    }
}

#[test]
#[ignore = "needs root"]
fn pids_are_those_of_the_containers_namespace() {
    let root = TempCgroup::create();
    let mut container = Container::start(&root, true);
    let child = container.0.ready["children"][0].to_string();
    let by_option = Profiler::of_faults(container.memlens().args(["--by", "pid", "--pid", &child]));
    let by_filter = Profiler::of_faults(
        container
            .memlens()
            .args(["--by", "pid", "--filter", "pid == 1"]),
    );
    container.0.run();
    workload().args(["faults", "100"]).run().success();
    check(
        totals(&by_option.catch_up(), "pid", "/samples"),
        &[(&child, 600)],
    );
    check(
        totals(&by_filter.catch_up(), "pid", "/samples"),
        &[("1", 600)],
    );
}

#[test]
#[ignore = "needs root"]
fn a_nested_namespace_has_the_pids_that_the_outer_one_sees() {
    let (root, other) = (TempCgroup::create(), TempCgroup::create());
    let container = Container::start(&root, true);
    let mut nested = container.enter(&other);
    nested
        .args(["unshare", "--pid", "--fork"])
        .arg(workload_path());
    let mut nested = Gated::start(nested.args(["faults", "400"]));
    // The kernel lists a process's pids from the outermost namespace inwards.
    let members = fs::read_to_string(other.directory().join("cgroup.procs")).unwrap();
    let outer = members.lines().find_map(|pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let pids = status
            .lines()
            .find_map(|line| line.strip_prefix("NSpid:"))?;
        Some(pids.strip_suffix("\t1")?.rsplit('\t').next()?.to_owned())
    });
    let outer = outer.unwrap();
    let profiler = Profiler::of_faults(container.memlens().args(["--by", "pid", "--pid", &outer]));
    nested.run();
    check(
        totals(&profiler.catch_up(), "pid", "/samples"),
        &[(&outer, 400)],
    );
}

#[test]
#[ignore = "needs root"]
fn paths_start_at_the_root_that_the_container_can_see() {
    for own_mount in [true, false] {
        let stage = Stage::new();
        let (root, app) = (stage.top.child("box"), stage.top.child("box/app"));
        let container = Container::start(&root, own_mount);
        let profiler =
            Profiler::of_faults(container.memlens().args(["--by", "cgroup", "-G", "/app"]));
        stage.fault_in(&app, 1);
        drop(app);
        stage.visit("box/app/late", 20);
        stage.visit("app", 300);

        let prefix = if own_mount { "" } else { root.name() };
        let (app, late) = (format!("{prefix}/app"), format!("{prefix}/app/late"));
        check(
            totals(&profiler.catch_up(), "cgroup", "/samples"),
            &[(&app, 1), (&late, 20)],
        );
    }
}
