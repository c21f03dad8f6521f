//! Known numbers of page faults in cgroups that nest, come late, go and come back.

use std::collections::BTreeMap;
use std::process::Command;

use memlens_tests::cgroup::{self, TempCgroup};
use memlens_tests::profiler::Profiler;
use memlens_tests::programs::memlens_path;
use memlens_tests::summary::{counter, totals};
use memlens_tests::workload::Gated;
use memlens_tests::{Run, memlens, workload};
use serde_json::Value;

/// Workloads start and end in a cgroup of their own, so that others see only their stated faults.
pub struct Stage {
    pub top: TempCgroup,
    wings: TempCgroup,
}

impl Stage {
    pub fn new() -> Self {
        let (top, wings) = (TempCgroup::create(), TempCgroup::create());
        Self { top, wings }
    }

    pub fn fault_in(&self, cgroup: &TempCgroup, faults: u64) {
        let mut gated = Gated::start(workload().args(["faults", &faults.to_string()]));
        cgroup.add(gated.pid());
        gated.run();
        self.wings.add(gated.pid());
    }

    /// Creates the cgroup, and deletes it afterwards.
    pub fn visit(&self, relative: &str, faults: u64) {
        self.fault_in(&self.top.child(relative), faults);
    }

    /// The samples of each cgroup, with the top's name taken out.
    fn by_cgroup(&self, summaries: &[Value]) -> Vec<(String, u64)> {
        let totals = totals(summaries, "cgroup", "/samples").into_iter();
        let short = |path: String| path.replace(self.top.name(), "TOP");
        totals.map(|(path, count)| (short(path), count)).collect()
    }
}

#[track_caller]
pub fn check(actual: impl IntoIterator<Item = (String, u64)>, expected: &[(&str, u64)]) {
    let actual: BTreeMap<_, _> = actual.into_iter().collect();
    let expected = expected
        .iter()
        .map(|&(name, count)| (name.to_owned(), count));
    assert_eq!(actual, expected.collect());
}

fn profile(arguments: &[&str]) -> Profiler {
    Profiler::of_faults(memlens().args(arguments))
}

#[test]
#[ignore = "needs root"]
fn nested_sibling_late_and_deleted_cgroups_are_attributed_exactly() {
    let stage = Stage::new();
    let [a, deep, skipped, sibling] = ["a", "a/b/c", "a/skip", "ab"].map(|it| stage.top.child(it));
    let profiler = Profiler::of_faults(
        memlens()
            .args(["--by", "cgroup", "--cgroup", a.name(), "--exclude-cgroup"])
            .arg(skipped.directory()),
    );
    profiler.while_stopped(|| {
        stage.fault_in(&a, 100);
        stage.fault_in(&deep, 200);
        stage.fault_in(&sibling, 300);
        stage.visit("a/late/later", 400);
        stage.visit("a/skip/late", 500);
        stage.visit("late", 600);
        drop(deep);
    });
    let summaries = profiler.catch_up();
    let expected = [
        ("TOP/a", 100),
        ("TOP/a/b/c", 200),
        ("TOP/a/late/later", 400),
    ];
    check(stage.by_cgroup(&summaries), &expected);
    assert!(counter(&summaries, "filtered") >= 300 + 500 + 600);
}

#[test]
#[ignore = "needs root"]
fn without_a_scope_every_cgroup_is_named_and_rolled_up() {
    let stage = Stage::new();
    let profiler = profile(&["--by", "cgroup", "--cgroup-depth", "2"]);
    profiler.while_stopped(|| {
        stage.visit("a/b/c", 100);
        stage.visit("a/d", 20);
        stage.visit("odd name,\"é", 3);
    });
    let mut counts = stage.by_cgroup(&profiler.catch_up());
    assert!(
        counts.iter().all(|(path, _)| path.starts_with(['/', 'T'])),
        "{counts:?}"
    );
    counts.retain(|(path, _)| path.starts_with("TOP/"));
    check(counts, &[("TOP/a", 120), ("TOP/odd name,\"é", 3)]);
}

#[test]
#[ignore = "needs root"]
fn a_restarted_service_stays_selected() {
    let stage = Stage::new();
    let unit = format!("memlens-test-{}.service", std::process::id());
    let path = format!("web.slice/{unit}");
    let slice = stage.top.child("web.slice");
    let first = stage.top.child(&path);
    let profiler = profile(&["--by", "unit", "--cgroup", &unit]);
    profiler.while_stopped(|| {
        stage.fault_in(&first, 1);
        drop(first);
        stage.visit(&path, 20);
        // systemd removes a slice that has become empty.
        drop(slice);
        stage.visit(&format!("{path}/worker"), 300);
        stage.visit("web.slice/other.service", 4000);
    });
    check(
        totals(&profiler.catch_up(), "unit", "/samples"),
        &[(&unit, 321)],
    );
}

#[test]
#[ignore = "needs root"]
fn the_cgroup_term_is_exact_and_the_unit_term_inherited() {
    let stage = Stage::new();
    let [a, _unit] = ["a", "memlens-test.service"].map(|it| stage.top.child(it));
    let filter = format!("cgroup == {} || unit == memlens-test", a.name());
    let profiler = profile(&["--by", "cgroup", "--filter", &filter]);
    profiler.while_stopped(|| {
        stage.fault_in(&a, 100);
        stage.visit("a/late", 200);
        stage.visit("memlens-test.service/late", 300);
    });
    let expected = [("TOP/a", 100), ("TOP/memlens-test.service/late", 300)];
    check(stage.by_cgroup(&profiler.catch_up()), &expected);
}

#[test]
#[ignore = "needs root"]
fn a_container_is_selected_by_the_start_of_its_id() {
    let stage = Stage::new();
    let [wanted, other] = ["5eed01", "5eed02"].map(|id| format!("docker-{id:0<64}.scope"));
    let _present = [&wanted, &other].map(|name| stage.top.child(name));
    let ambiguous = memlens().args(["-e", "page-faults", "-G", "5eed0"]).run();
    assert!(
        ambiguous.refusal().contains("2 container ids"),
        "{ambiguous}"
    );

    let profiler = profile(&["--by", "container", "-G", "5eed01"]);
    stage.visit(&wanted, 100);
    stage.visit(&other, 200);
    check(
        totals(&profiler.catch_up(), "container", "/samples"),
        &[("5eed01000000", 100)],
    );
}

#[test]
#[ignore = "needs root"]
fn two_thousand_cgroups_are_told_apart() {
    let stage = Stage::new();
    let many: Vec<_> = (0..2000)
        .map(|it| stage.top.child(&it.to_string()))
        .collect();
    let selected = many.iter().step_by(10).flat_map(|it| ["-G", it.name()]);
    let profiler = Profiler::of_faults(memlens().args(["--by", "cgroup"]).args(selected));
    for index in [0, 1, 1990, 1999] {
        stage.fault_in(&many[index], 50);
    }
    check(
        stage.by_cgroup(&profiler.catch_up()),
        &[("TOP/0", 50), ("TOP/1990", 50)],
    );
}

#[test]
#[ignore = "needs root"]
fn names_survive_more_changes_than_the_kernel_can_queue() {
    let stage = Stage::new();
    let profiler = profile(&["--by", "cgroup", "-G", stage.top.name()]);
    let mut last = None;
    profiler.while_stopped(|| {
        (0..1500).for_each(|it| drop(stage.top.child(&format!("{it:0200}"))));
        stage.fault_in(last.insert(stage.top.child(&"x".repeat(250))), 70);
    });
    let expected = format!("TOP/{}", "x".repeat(250));
    check(stage.by_cgroup(&profiler.catch_up()), &[(&expected, 70)]);
}

#[test]
#[ignore = "needs root"]
fn a_name_that_matches_nothing_is_refused_with_near_matches() {
    let top = TempCgroup::create();
    let service = top.child("memlens-checkout.service");
    let misplaced = format!("cgroup == {}/memlens-chekout.service", top.name());
    for arguments in [
        ["--cgroup", "memlens-chekout"],
        ["--exclude-cgroup", "/memlens-checkout.service"],
        ["--filter", &misplaced],
    ] {
        let output = memlens().args(["-e", "page-faults"]).args(arguments).run();
        assert!(output.refusal().contains(service.name()), "{output}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_hierarchy_under_another_mount_is_not_mistaken_for_it() {
    let mut command = Command::new("unshare");
    let script = r#"mount -t tmpfs none "$0" && exec "$@""#;
    command
        .args(["--mount", "sh", "-c", script])
        .arg(cgroup::mount())
        .arg(memlens_path());
    let output = command
        .args(["-e", "page-faults", "--by", "cgroup", "--", "true"])
        .run();
    assert!(output.refusal().contains("cgroup"), "{output}");
}

#[test]
#[ignore = "needs root"]
fn tasks_outside_a_lasting_ancestor_are_not_sampled_at_all() {
    let stage = Stage::new();
    let [slice, service, neighbour] =
        ["slice", "slice/service", "slice/neighbour"].map(|it| stage.top.child(it));
    let tenant = Gated::start(workload().args(["faults", "1"]));
    neighbour.add(tenant.pid());
    let profiler = profile(&["--by", "cgroup", "-G", service.name()]);
    profiler.while_stopped(|| {
        stage.fault_in(&service, 100);
        drop(service);
        stage.visit("slice/service", 20);
        stage.visit("slice/other", 3);
        stage.visit("outside", 4000);
    });
    let summaries = profiler.catch_up();
    check(stage.by_cgroup(&summaries), &[("TOP/slice/service", 120)]);
    assert_eq!(counter(&summaries, "seen"), 123);

    drop((tenant, neighbour, slice));
    profiler.catch_up();
    stage.visit("slice/service", 50);
    check(
        stage.by_cgroup(&profiler.catch_up()),
        &[("TOP/slice/service", 50)],
    );
}
