//! Filters and scope: the cost of rejecting a sample beside perf's filter, and of many cgroups.

use std::process::Stdio;

use anyhow::{Result, ensure};
use memlens_tests::cgroup::TempCgroup;

use super::Tools;
use super::figures::{at_most, heading, interleave, line};
use super::sampling::{FAULTS, cost, memlens_cost};

/// Only the last term fails, so both tools evaluate all five.
const FIVE_TERMS: &str = "pid > 1, tid > 1, ip > 4096, addr > 4096, addr < 8192";

pub fn run(tools: &Tools) -> Result<()> {
    rejecting(tools)?;
    many_cgroups(tools)
}

fn rejecting(tools: &Tools) -> Result<()> {
    heading("CPU nanoseconds for each page fault, every one rejected by a five-term filter");
    let names = [
        "an empty eBPF program",
        "memlens --filter",
        "perf record --filter",
    ];
    let results = interleave(tools.rounds, &[0, 1, 2], |contestant| {
        let workload = tools.workload("");
        match contestant {
            0 => memlens_cost(tools, &["--kernel-path", "empty"], "", workload),
            1 => memlens_cost(tools, &["--filter", FIVE_TERMS], "filtered", workload),
            _ => {
                let output = tools.scratch("rejected.data");
                let mut perf =
                    tools.perf("record -e page-faults -c 1 -a -d -B --no-bpf-event --synth=no");
                perf.args(["--filter", FIVE_TERMS, "-o"]).arg(&output);
                let cost = cost(Some(perf.stdout(Stdio::null())), workload)?;
                let kept = tools.perf("script -F ip -i").arg(output).output()?.stdout;
                let kept = kept.iter().filter(|&&byte| byte == b'\n').count() as u64;
                ensure!(kept < FAULTS / 100, "perf kept {kept} samples");
                Ok(cost)
            }
        }
    })?;
    names
        .iter()
        .zip(&results)
        .for_each(|(name, it)| line(name, it));
    let above_floor = |index: usize| results[index].best() - results[0].best();
    at_most(
        "above the floor, memlens over perf",
        above_floor(1) / above_floor(2),
        0.2,
    );
    Ok(())
}

fn many_cgroups(tools: &Tools) -> Result<()> {
    heading("CPU nanoseconds for each page fault in a selected cgroup");
    let top = TempCgroup::create();
    let busy = top.child("busy");
    let workload = || busy.command(tools.workload("").get_program());
    let contestants = [
        ("nothing attached", 0, 0),
        ("1 cgroup, selected", 1, 1),
        ("2,000 cgroups, 200 selected", 2000, 200),
    ];
    let results = interleave(tools.rounds, &contestants, |&(_, present, selected)| {
        if present == 0 {
            return cost(None, workload());
        }
        let others: Vec<_> = (1..present).map(|it| top.child(&it.to_string())).collect();
        let selected = [&busy].into_iter().chain(&others).take(selected);
        let options: Vec<_> = selected.flat_map(|it| ["--cgroup", it.name()]).collect();
        memlens_cost(tools, &options, "aggregated", workload())
    })?;
    contestants
        .iter()
        .zip(&results)
        .for_each(|((name, ..), it)| line(name, it));
    let per_sample = |index: usize| results[index].best() - results[0].best();
    at_most(
        "cost of a sample, many over one",
        per_sample(2) / per_sample(1),
        1.2,
    );
    Ok(())
}
