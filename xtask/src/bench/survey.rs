//! Every key, format and verb, to find the slowest: on a real recording, on generated ones of three
//! sizes, and live.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use memlens_tests::perfdata::varied::Hardware;

use super::figures::{heading, interleave, line};
use super::process::{Usage, measure};
use super::sampling::{cost, memlens_cost};
use super::{Tools, recordings};
use crate::paths;

/// Each of our keys that `perf report --mem-mode` also has, and its name there.
const PERF_KEYS: [(&str, &str); 15] = [
    ("level", "mem"),
    ("snoop", "snoop"),
    ("tlb", "tlb"),
    ("lock", "locked"),
    ("blocked", "blocked"),
    ("cgroup", "cgroup"),
    ("tid", "pid"),
    ("comm", "comm"),
    ("cpu", "cpu"),
    ("symbol", "sym"),
    ("dso", "dso"),
    ("mapping", "dso_daddr"),
    ("data_symbol", "symbol_daddr"),
    ("page_size", "data_page_size"),
    ("cacheline", "dcacheline"),
];

/// One key for each set of fields that the eBPF program reads.
const LIVE_KEYS: &str = "level cgroup pid comm ip symbol stack mapping page page_size mem_node";

const FORMATS: &str = "table json csv prometheus pprof folded html";

/// `@` stands for the input.
const OTHER_WORK: [&str; 6] = [
    "report @",
    "report @ --contention",
    "report @ --filter weight>100&&pid!=1",
    "report @ -I 100ms --format json",
    "diff @ @",
    "diff @ @ --by symbol",
];

pub fn run(tools: &Tools) -> Result<()> {
    let mut inputs = vec![compilers(tools)?];
    for samples in [1_000, 1_000_000, 10_000_000] {
        inputs.push(recordings::generate(tools, Hardware::Pebs, samples)?);
    }
    heading("Milliseconds, peak MB, and times as fast as perf where it has the key");
    let names = ["compilers", "1,000", "1 million", "10 million"];
    line("", names.map(|name| format!("{name:<21}")).concat());
    for key in keys(tools)? {
        let theirs = PERF_KEYS.iter().find(|(ours, _)| *ours == key);
        let arguments = format!("report @ --by {key}");
        row(tools, &inputs, &arguments, theirs.map(|it| it.1))?;
    }
    for keys in ["level,cgroup", "level,cgroup,cacheline"] {
        for format in FORMATS.split(' ') {
            let arguments = format!("report @ --by {keys} --format {format}");
            row(tools, &inputs, &arguments, None)?;
        }
    }
    for arguments in OTHER_WORK {
        row(tools, &inputs, arguments, None)?;
    }
    for arguments in ["doctor", "decode 0x10268100142", "generate man"] {
        line(
            arguments,
            cell(measure(&mut tools.memlens(arguments))?, None),
        );
    }
    live(tools)
}

/// Real page faults, with real binaries and short-lived processes.
fn compilers(tools: &Tools) -> Result<PathBuf> {
    let path = tools.scratch("compilers.data");
    let script = "for _ in $(seq 100); do clang-22 -O2 -c -o /dev/null \"$0\"; done";
    let mut record = tools.perf(
        "record -N --no-bpf-event -e page-faults -c 1 -g -d -W --phys-data --data-page-size \
         --all-cgroups --sample-cpu -m 4096 -o",
    );
    record.arg(&path).args(["--", "sh", "-c", script]);
    measure(record.arg(paths::workspace().join("tests/subject/subject.c")))?;
    Ok(path)
}

/// As memlens lists them, so that a new key is timed too.
fn keys(tools: &Tools) -> Result<Vec<String>> {
    let refusal = String::from_utf8(tools.memlens("report --by ?").output()?.stderr)?;
    let list = refusal
        .lines()
        .find_map(|it| it.split_once("the keys are "));
    let (_, list) = list.context("memlens did not list its keys")?;
    Ok(list.split(", ").map(str::to_owned).collect())
}

fn row(tools: &Tools, inputs: &[PathBuf], arguments: &str, perf_key: Option<&str>) -> Result<()> {
    let mut cells = String::new();
    for (index, input) in inputs.iter().enumerate() {
        let is_largest = index == inputs.len() - 1;
        let rounds = if is_largest { 1 } else { tools.rounds.min(3) };
        let ours = || with_input(tools.memlens(""), arguments, input);
        // Page faults have no level, for one, and some formats then refuse.
        let Ok(ours) = fastest(rounds, ours) else {
            cells += &format!("{:<21}", "refused");
            continue;
        };
        let theirs = perf_key.filter(|_| !is_largest).map(|key| {
            let report = format!("report --mem-mode --stdio --no-children -g none -s {key} -i @");
            fastest(rounds.min(2), || with_input(tools.perf(""), &report, input))
        });
        cells += &cell(ours, theirs.transpose()?);
    }
    line(arguments, cells);
    Ok(())
}

fn with_input(mut command: Command, arguments: &str, input: &Path) -> Command {
    for word in arguments.split(' ') {
        command.arg(if word == "@" { input } else { Path::new(word) });
    }
    command
}

fn fastest(rounds: usize, command: impl Fn() -> Command) -> Result<Usage> {
    let runs = (0..rounds).map(|_| measure(&mut command()));
    let runs = runs.collect::<Result<Vec<_>>>()?.into_iter();
    runs.min_by_key(|it| it.wall).context("no round ran")
}

fn cell(ours: Usage, theirs: Option<Usage>) -> String {
    let ratio = theirs.map(|it| format!("{:.1}x", it.wall.div_duration_f64(ours.wall)));
    let (milliseconds, megabytes) = (ours.wall.as_millis(), ours.peak_bytes / 1_000_000);
    format!(
        "{milliseconds:>5} {megabytes:>4} {:<10}",
        ratio.unwrap_or_default()
    )
}

fn live(tools: &Tools) -> Result<()> {
    heading("CPU nanoseconds that each key adds to a page fault, every one sampled");
    let keys: Vec<_> = [""].into_iter().chain(LIVE_KEYS.split(' ')).collect();
    let costs = interleave(tools.rounds.min(3), &keys, |&key| match key {
        "" => cost(None, tools.workload("")),
        _ => memlens_cost(tools, &["--by", key], "aggregated", tools.workload("")),
    })?;
    for (key, series) in keys.iter().zip(&costs).skip(1) {
        line(key, format_args!("{:9.0}", series.best() - costs[0].best()));
    }
    Ok(())
}
