//! Twenty minutes at a hundred times the default rate, with processes and cgroups coming and going.

use std::fs::{self, File};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memlens_tests::Run;
use memlens_tests::service::{Service, metric};
use memlens_tests::summary::{assert_accounted, counter};

use super::Tools;
use super::figures::{Series, at_least, at_most, heading, line};

const MINUTES: u64 = 20;
const JOB_FAULTS: f64 = 10_000.0;

pub fn run(tools: &Tools) -> Result<()> {
    heading("Soak: 100,000 samples a second from 10 new processes and cgroups a second");
    let saved = tools.scratch("soak");
    // Symbols bring in the tracking of address spaces, which has the most to leak.
    let mut memlens = tools.memlens("-e page-faults -c 1 --by cgroup,pid,symbol --rotate-every 1m");
    memlens
        .arg("--output-dir")
        .arg(&saved)
        .env_remove("SUDO_UID");
    let workload = tools.workload.to_str().context("the path is not UTF-8")?;
    let jobs = tools.scratch("jobs");
    memlens.stdout(File::create(&jobs)?);
    let began = Instant::now();
    let mut service = Service::start_around(
        &mut memlens,
        &[workload, "churn", &(MINUTES * 60).to_string()],
    );

    let (mut megabytes, mut descriptors, mut series) = (Vec::new(), Vec::new(), 0);
    for scrape in 1..MINUTES as u32 * 6 {
        sleep((Duration::from_secs(10) * scrape).saturating_sub(began.elapsed()));
        ensure!(service.child.try_wait()?.is_none(), "{}", service.notices());
        let (_, page) = service.get("/metrics");
        let bytes = metric(&page, "memlens_process_anonymous_memory_bytes", "");
        let open = metric(&page, "memlens_process_open_fds", "");
        series = series.max(page.lines().filter(|it| !it.starts_with('#')).count());
        if scrape % 12 == 0 {
            let figures = format!("{:9.2} MB, {open} descriptors", bytes / 1e6);
            line(&format!("minute {}", scrape / 6), figures);
        }
        megabytes.push(bytes / 1e6);
        descriptors.push(open);
    }
    ensure!(service.child.wait()?.success(), "{}", service.notices());
    let seconds = began.elapsed().as_secs_f64();

    // The first quarter is for caches to fill.
    let growth = |values: &[f64]| {
        let quarter = values.len() / 4;
        let median = |from: usize| Series(values[from..][..quarter].to_vec()).median();
        (median(values.len() - quarter) - median(quarter)).max(0.0)
    };
    at_most("growth of anonymous memory, MB", growth(&megabytes), 1.0);
    at_most("growth of descriptors", growth(&descriptors), 0.0);
    at_most("series", series as f64, 1000.0);

    let mut report = tools.memlens("report --by event --interval 1ms --format json");
    let intervals = report.arg(&saved).run().json_lines();
    assert_accounted(&intervals);
    let jobs: f64 = fs::read_to_string(jobs)?.trim().parse()?;
    let seen = counter(&intervals, "seen");
    line(
        "intervals, each with every sample accounted for",
        format_args!("{:9}", intervals.len()),
    );
    line(
        "samples a second",
        format_args!("{:9.0}", seen as f64 / seconds),
    );
    line(
        "overflowed samples",
        format_args!("{:9}", counter(&intervals, "overflowed")),
    );
    at_least(
        "samples seen, in millions",
        seen as f64 / 1e6,
        jobs * JOB_FAULTS / 1e6,
    );
    Ok(())
}
