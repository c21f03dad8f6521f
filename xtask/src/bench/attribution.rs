//! Attribution: CPU time to a finished answer beside perf, and memory with symbols loaded.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use memlens_tests::perfdata::varied::{self, Hardware};

use super::Tools;
use super::figures::{at_least, at_most, heading, interleave, line};
use super::process::{Running, measure};

const BURSTS: usize = 32;
const BURST_FAULTS: usize = 1 << 15;
const SAMPLES: u64 = (BURSTS * BURST_FAULTS) as u64;

const FAULTS: &str = "-e page-faults -c 1";

pub fn run(tools: &Tools) -> Result<()> {
    to_the_answer(tools)?;
    system_calls(tools)?;
    footprint(tools)
}

/// Page faults have no snoops, so for contention both tools pay for collecting page faults, and
/// then for analysing as many recorded loads and stores. memlens thus pays twice for grouping.
fn to_the_answer(tools: &Tools) -> Result<()> {
    heading(&format!(
        "CPU milliseconds to the finished answer, for {SAMPLES} samples"
    ));
    let [go, faults, memory, answer] =
        ["go", "faults.data", "memory.data", "answer.json"].map(|it| tools.scratch(it));
    fs::write(&go, "\n".repeat(BURSTS))?;
    varied::write(Hardware::Pebs, SAMPLES, &mut File::create(&memory)?)?;
    let workload = tools.workload(&format!("bursts {BURST_FAULTS}"));
    let around = |mut profiler: Command, output| {
        profiler
            .arg("-o")
            .arg(output)
            .arg("--")
            .arg(workload.get_program())
            .args(workload.get_args());
        profiler
    };
    let reading = |mut reader: Command, input| {
        reader.arg(input);
        reader
    };
    let collect = |options| around(tools.memlens(&format!("{FAULTS} {options}")), &answer);
    // Without perf's cache of binaries, and its thread for BPF programs.
    let record = |options| {
        around(
            tools.perf(&format!("record -N --no-bpf-event {FAULTS} {options}")),
            &faults,
        )
    };
    let contestants: [(&str, &dyn Fn() -> Command); 10] = [
        ("the workload alone", &|| {
            tools.workload(&format!("bursts {BURST_FAULTS}"))
        }),
        ("under memlens --by symbol", &|| collect("--by symbol")),
        ("under perf record -d -W, as perf mem record", &|| {
            record("-d -W")
        }),
        ("  then perf report --mem-mode --sort symbol", &|| {
            reading(
                tools.perf("report --stdio --mem-mode --sort symbol -i"),
                &faults,
            )
        }),
        ("under perf record, without weights", &|| record("")),
        ("  then perf report --sort symbol", &|| {
            reading(tools.perf("report --stdio --sort symbol -i"), &faults)
        }),
        ("under memlens --contention", &|| collect("--contention")),
        ("under perf record, with perf c2c's fields", &|| {
            record("-d -W --phys-data --sample-cpu")
        }),
        ("memlens report --contention", &|| {
            reading(tools.memlens("report --contention"), &memory)
        }),
        ("perf c2c report", &|| {
            reading(tools.perf("c2c report --stdio --no-source -i"), &memory)
        }),
    ];
    let results = interleave(tools.rounds, &contestants, |(name, command)| {
        let usage = measure(command().stdin(File::open(&go)?))?;
        if name.starts_with("under memlens") {
            let summary: serde_json::Value = serde_json::from_slice(&fs::read(&answer)?)?;
            let samples = &summary["samples"];
            ensure!(
                samples["aggregated"].as_u64() >= Some(SAMPLES),
                "{name}, samples went uncounted: {samples}"
            );
        }
        Ok(usage.cpu.as_secs_f64() * 1e3)
    })?;
    for ((name, _), series) in contestants.iter().zip(&results) {
        line(name, format_args!("{series:.0}"));
    }
    let [
        alone,
        by_symbol,
        record,
        report,
        bare_record,
        bare_report,
        contention,
        record_c2c,
        analyse,
        c2c,
    ] = std::array::from_fn(|it| results[it].best());
    at_most(
        "--by symbol, over perf record and report",
        (by_symbol - alone) / (record - alone + report),
        1.0 / 3.0,
    );
    line(
        "  over those without weights",
        format_args!(
            "{:9.2}",
            (by_symbol - alone) / (bare_record - alone + bare_report)
        ),
    );
    let ours = contention - alone + analyse;
    at_most(
        "--contention, over perf record and c2c report",
        ours / (record_c2c - alone + c2c),
        1.0 / 3.0,
    );
    at_least(
        "report --contention, times as fast as perf c2c report",
        c2c / analyse,
        5.0,
    );
    Ok(())
}

/// Following `mremap` and `munmap` puts every system call on the kernel's traced path.
fn system_calls(tools: &Tools) -> Result<()> {
    const CALLS: u32 = 3_000_000;
    heading("Nanoseconds for a system call while memlens runs");
    let contestants = ["level", "symbol", "mapping"];
    let results = interleave(tools.rounds, &contestants, |key| {
        let mut memlens = tools.memlens(&format!("-e page-faults -d 1h --by {key}"));
        let _memlens = Running::start(memlens.stdout(Stdio::null()))?;
        sleep(Duration::from_secs(1));
        let usage = measure(&mut tools.perf(&format!("bench syscall basic -l {CALLS}")))?;
        Ok(usage.cpu.as_nanos() as f64 / f64::from(CALLS))
    })?;
    for (key, series) in contestants.iter().zip(&results) {
        line(&format!("--by {key}"), series);
    }
    Ok(())
}

fn footprint(tools: &Tools) -> Result<()> {
    heading("Peak MB of anonymous memory, while rustc, cargo, clang and perf start over and over");
    let script =
        "rustc --print cfg; cargo --list; clang-22 -fsyntax-only -xc /dev/null; \"$0\" list sw";
    for (options, limit) in [
        ("", 15.0),
        ("-c 1 --by symbol,srcline,data_symbol", 100.0),
        ("-c 1 --by stack,page", 100.0),
    ] {
        let mut memlens = tools.memlens(&format!("-e page-faults -d 1h {options}"));
        let memlens = Running::start(memlens.stdout(Stdio::null()))?;
        // Loading the program parses the kernel's types, and then frees them.
        sleep(Duration::from_secs(1));
        let mut programs = Command::new("sh");
        programs.args(["-c", &format!("for _ in $(seq 40); do {script}; done")]);
        let mut programs = Running::start(
            programs
                .arg(tools.perf("").get_program())
                .stdout(Stdio::null()),
        )?;
        let mut peak = 0;
        while programs.0.try_wait()?.is_none() {
            sleep(Duration::from_millis(20));
            peak = memlens.anonymous_bytes()?.max(peak);
        }
        let name = if options.is_empty() {
            "the default view"
        } else {
            options
        };
        at_most(name, peak as f64 / 1e6, limit);
    }
    Ok(())
}
