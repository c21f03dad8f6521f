//! The manual's commands that sample the host, against the test PMU.

use memlens_tests::guest::{Guest, Kernel};
use memlens_tests::manual::{self, Example};

/// The services and the pod that the manual speaks of, and something to sample.
const SETUP: &str = "
pmu graniterapids
ip link set lo up
for unit in api batch ingest search nginx; do mkdir -p /sys/fs/cgroup/system.slice/$unit.service; done
mkdir /sys/fs/cgroup/system.slice/nginx.service/cache
uid=11111111-2222-3333-4444-555555555555
mkdir -p /sys/fs/cgroup/kubepods/pod$uid /var/log/pods/shop_web-1_$uid
timer 50000 loads";

/// What a reader would put in is replaced: a pid by init's, a command by one that exists, and the
/// duration by a short one.
fn script(example: &Example) -> String {
    let mut arguments = example.arguments.clone();
    let mut replace = |names: [&str; 2], value: &str| {
        let at = arguments.iter().position(|it| names.contains(&it.as_str()));
        at.map(|at| arguments[at + 1] = value.to_owned())
    };
    replace(["-p", "--pid"], "1");
    let is_timed = replace(["-d", "--duration"], "200ms").is_some();
    if let Some(at) = arguments.iter().position(|it| it == "--") {
        arguments.splice(at + 1.., ["true".to_owned()]);
    } else if !is_timed && example.verb().is_empty() {
        arguments.push("--duration=200ms".to_owned());
    }
    let command = format!("memlens {}", manual::quote(&arguments));
    match example.verb() {
        "" | "doctor" => command,
        _ => format!("start memlens --listen; {command}; memlens resume; finish"),
    }
}

#[test]
#[ignore = "needs QEMU"]
fn the_manuals_live_commands_run() {
    let mut examples = manual::examples();
    examples.retain(|it| matches!(it.verb(), "" | "doctor" | "pause" | "resume"));
    // The self-test needs a script for each of its workloads, and has tests of its own.
    examples.retain(|it| {
        !it.arguments
            .iter()
            .any(|it| it == "--help" || it == "--self-test")
    });
    examples.sort_by_key(script);
    examples.dedup_by_key(|example| script(example));
    assert!(examples.len() > 5);
    let loads = "data_src=0x10668100842 weight=70 addr=0x7000\n";
    let mut guest = Guest::new(Kernel::Linux6_12)
        .file("loads", loads)
        .step("setup", SETUP);
    for (index, example) in examples.iter().enumerate() {
        guest = guest.step(&index.to_string(), &script(example));
    }
    let outputs = guest.boot();
    outputs.step("setup").success();
    let failures = examples.iter().enumerate().filter_map(|(index, example)| {
        let output = outputs.step(&index.to_string());
        (output.status != 0).then(|| format!("{}: {}\n", example.place, output.stderr))
    });
    assert_eq!(failures.collect::<String>(), "");
}
