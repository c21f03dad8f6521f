//! The collector: the cost of a sample beside perf and bpftrace, start-up time and memory.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memlens_common::{Field, Sample};
use memlens_tests::cgroup::TempCgroup;
use memlens_tests::recordings;

use super::figures::{Series, at_most, heading, interleave, line};
use super::process::{Running, field};
use super::sampling::{EVERY_FAULT, FAULTS, check_counted, cost, memlens_cost};
use super::{Tools, paired};
use crate::paths;

const BPFTRACE: &str = "software:page-faults:1 { @[cgroup] = hist(pid); }";
const PERF: &str =
    "record -e page-faults -c 1 -a -d -W --all-cgroups -B --no-bpf-event --synth=no -o";

#[derive(Clone, Copy)]
enum Contestant {
    Nothing,
    Memlens(&'static str),
    Perf,
}

pub fn run(tools: &Tools) -> Result<()> {
    beside_perf(tools)?;
    beside_bpftrace(tools)?;
    replayed(tools)?;
    footprint(tools)
}

fn beside_perf(tools: &Tools) -> Result<()> {
    heading("CPU nanoseconds for each page fault, every one sampled");
    let contestants = [
        ("nothing attached", Contestant::Nothing),
        ("memlens, kfunc", Contestant::Memlens("kfunc")),
        ("memlens, probe reads", Contestant::Memlens("probe-reads")),
        ("perf record -d -W --all-cgroups", Contestant::Perf),
    ];
    let results = interleave(tools.rounds, &contestants, |&(_, contestant)| {
        let (workload, output) = (tools.workload(""), tools.scratch("cost.out"));
        match contestant {
            Contestant::Nothing => cost(None, workload),
            Contestant::Memlens(path) => {
                memlens_cost(tools, &["--kernel-path", path], "aggregated", workload)
            }
            Contestant::Perf => {
                fs::remove_file(&output).ok();
                let cost = cost(Some(tools.perf(PERF).arg(&output)), workload)?;
                ensure!(
                    fs::metadata(output)?.len() > FAULTS * 40,
                    "perf recorded too little"
                );
                Ok(cost)
            }
        }
    })?;
    for ((name, _), series) in contestants.iter().zip(&results) {
        line(name, series);
    }
    let [nothing, kfunc, probe, perf] = std::array::from_fn(|it| results[it].best());
    at_most(
        "all that memlens adds, over all that perf adds",
        (kfunc - nothing) / (perf - nothing),
        0.5,
    );
    line(
        "  with probe reads",
        format_args!("{:9.2}", (probe - nothing) / (perf - nothing)),
    );
    Ok(())
}

fn beside_bpftrace(tools: &Tools) -> Result<()> {
    heading("Nanoseconds for each page fault above an empty eBPF program, in paired bursts");
    let names = ["empty", "kfunc", "probe-reads", "bpftrace"];
    let mut results = vec![Series::default(); names.len()];
    for _ in 0..tools.rounds {
        let mut profilers = names.map(|name| {
            let mut command = match name {
                "bpftrace" => Command::new(name),
                path => tools.memlens(&format!("{EVERY_FAULT} --format json --kernel-path {path}")),
            };
            if name == "bpftrace" {
                command.args(["-e", BPFTRACE]).stdout(Stdio::null());
            }
            command.arg("-o").arg(tools.scratch(name));
            command
        });
        let costs = paired::costs_above_first(tools, &mut profilers)?;
        for (series, cost) in results.iter_mut().zip(costs) {
            series.0.push(cost);
        }
        for path in ["kfunc", "probe-reads"] {
            check_counted(&tools.scratch(path), "aggregated", paired::FAULTS)?;
        }
        let printed = fs::read_to_string(tools.scratch("bpftrace"))?;
        ensure!(printed.contains("@["), "bpftrace counted nothing");
    }
    for (name, series) in names.iter().zip(&results).skip(1) {
        line(name, series);
    }
    let [_, kfunc, probe, bpftrace] = std::array::from_fn(|it| results[it].median());
    at_most(
        "memlens over bpftrace, by medians",
        kfunc / bpftrace,
        1.0 / 3.0,
    );
    line(
        "  with probe reads",
        format_args!("{:9.2}", probe / bpftrace),
    );
    Ok(())
}

/// Page faults have one data source and no latency, so this times a real mix.
fn replayed(tools: &Tools) -> Result<()> {
    heading("Nanoseconds for each replayed sample: the Coffee Lake recording over 200 cgroups");
    if !paths::recordings().exists() {
        line("skipped", "the public recordings are not here");
        return Ok(());
    }
    let parent = TempCgroup::create();
    let cgroups: Vec<_> = (0..200)
        .map(|index| parent.child(&index.to_string()))
        .collect();
    let ids = cgroups
        .iter()
        .map(|it| Ok(fs::metadata(it.directory())?.ino()));
    let ids: Vec<u64> = ids.collect::<Result<_>>()?;
    let (recorded, mut random) = (
        recordings::samples(recordings::MEMORY[0]),
        fastrand::Rng::with_seed(1),
    );
    let samples: Vec<Sample> = (recorded.iter().cycle().take(recorded.len() * 4))
        .map(|recorded| {
            let mut sample = Sample::default();
            sample[Field::DataSrc] = recorded.data_src;
            sample[Field::Weight] = recorded.weight;
            sample[Field::Period] = recorded.period.unwrap_or(1);
            sample[Field::Cgroup] = ids[random.usize(..ids.len())];
            sample
        })
        .collect();
    let file = tools.scratch("replay");
    fs::write(&file, bytemuck::cast_slice(&samples))?;
    // Half a second of loads and stores at the default rate goes into each drain.
    for (caches, evict) in [
        ("warm caches", 0),
        ("L1 and L2 overwritten before each", 4096),
    ] {
        let (mut kernel, mut user) = (Series::default(), Series::default());
        for _ in 0..tools.rounds {
            let options =
                format!("replay --time --parts 1 --batch 1000 --format json --evict {evict}");
            let output = tools.memlens(&options).arg(&file).output()?;
            let summary: serde_json::Value = serde_json::from_slice(&output.stdout)?;
            ensure!(
                summary["samples"]["aggregated"] == samples.len(),
                "samples overflowed"
            );
            let text = String::from_utf8(output.stderr)?;
            let mut times = text.split_whitespace().rev();
            for series in [&mut user, &mut kernel] {
                series.0.push(times.next().unwrap_or_default().parse()?);
            }
        }
        line(&format!("{caches}: in the kernel"), kernel);
        line(&format!("{caches}: draining and naming"), user);
    }
    Ok(())
}

fn footprint(tools: &Tools) -> Result<()> {
    heading("Starting, and staying loaded, with the default options");
    let mut start = Series::default();
    for _ in 0..tools.rounds * 2 {
        let began = Instant::now();
        let mut memlens = Running::start(tools.memlens("-- echo").stdout(Stdio::piped()))?;
        memlens
            .0
            .stdout
            .iter_mut()
            .try_for_each(|it| it.read_exact(&mut [0]))?;
        start.0.push(began.elapsed().as_secs_f64() * 1e3);
    }
    line("milliseconds until a sampled command prints", &start);
    at_most("the median", start.median(), 150.0);

    let memlens = Running::start(tools.memlens("").stdout(Stdio::null()))?;
    sleep(Duration::from_secs(3));
    let mut maps = std::collections::BTreeMap::new();
    for descriptor in fs::read_dir(format!("/proc/{}/fdinfo", memlens.0.id()))? {
        let text = fs::read_to_string(descriptor?.path()).unwrap_or_default();
        maps.extend(field(&text, "map_id:").zip(field(&text, "memlock:")));
    }
    let per_cpu = maps.values().sum::<u64>() as f64 / available_parallelism()?.get() as f64;
    at_most("KiB of maps for each CPU", per_cpu / 1024.0, 512.0);
    at_most(
        "MB of anonymous memory",
        memlens.anonymous_bytes()? as f64 / 1e6,
        15.0,
    );
    Ok(())
}
