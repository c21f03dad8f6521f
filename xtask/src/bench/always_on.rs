//! What it costs to leave memlens on, and to read back what it saved.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memlens_tests::cgroup::TempCgroup;
use memlens_tests::service::{Service, metric};
use memlens_tests::{Run, saved};

use super::Tools;
use super::figures::{at_least, at_most, heading, line};
use super::process::{Running, Usage, measure};

/// Ten seconds at the default rate on two busy CPUs.
const INTERVAL_SAMPLES: usize = 20_000;
const HOUR: u64 = 360;

pub fn run(tools: &Tools) -> Result<()> {
    staying_on(tools)?;
    file_sizes(tools)?;
    reading_a_day(tools)
}

fn staying_on(tools: &Tools) -> Result<()> {
    heading("--listen and --output-dir at the default rate and interval, 25 cgroups a busy CPU");
    let parent = TempCgroup::create();
    let (mut workloads, mut shares) = (Vec::new(), Vec::new());
    for cpu in 0..2 {
        for index in 0..25 {
            let cgroup = parent.child(&format!("{cpu}-{index}"));
            let mut trickle = cgroup.command(&tools.workload);
            workloads.push((
                Running::start(trickle.args(["trickle", &cpu.to_string()]))?,
                cgroup,
            ));
        }
        let mut memlens = tools.memlens("-e page-faults --output-dir");
        let service = Service::start(memlens.arg(tools.scratch("on")));
        // The metrics are as of each interval's end, so four scrapes span three intervals.
        sleep(Duration::from_secs(2));
        let pages = [(); 4].map(|()| {
            sleep(Duration::from_secs(10));
            service.get("/metrics").1
        });
        let rate = |name| (metric(&pages[3], name, "") - metric(&pages[0], name, "")) / 30.0;
        let (share, samples) = (
            rate("memlens_process_cpu_seconds_total"),
            rate("memlens_collector_seen_total"),
        );
        let what = format!(
            "% of a core: {} busy, {samples:.0} samples a second",
            cpu + 1
        );
        at_most(&what, share * 100.0, 0.1);
        let anonymous = metric(&pages[3], "memlens_process_anonymous_memory_bytes", "");
        at_most("anonymous MB", anonymous / 1e6, 15.0);
        shares.push(share * 100.0);
    }
    line(
        "% of a core for each further busy CPU",
        format_args!("{:9.3}", shares[1] - shares[0]),
    );
    Ok(())
}

fn bytes_in(directory: &Path) -> Result<f64> {
    let sizes = fs::read_dir(directory)?.map(|entry| Ok(entry?.metadata()?.len() as f64));
    sizes.sum()
}

fn file_sizes(tools: &Tools) -> Result<()> {
    heading("Kilobytes saved for a million samples");
    let (ours, theirs) = (tools.scratch("million"), tools.scratch("million.data"));
    let sample = |profiler: &mut Command| {
        let workload = profiler.arg("--").arg(&tools.workload);
        measure(workload.args(["faults", "250000", "--threads=4"]))
    };
    sample(
        tools
            .perf("record -B -e page-faults -c 1 -d -W --all-cgroups -m 8192 -o")
            .arg(&theirs),
    )?;
    // Intervals so short hold about as many samples as ten seconds do at the default rate.
    sample(
        tools
            .memlens("-e page-faults -c 1 -I 30ms --output-dir")
            .arg(&ours),
    )?;
    let (ours, theirs) = (bytes_in(&ours)?, fs::metadata(theirs)?.len() as f64);
    line(
        "perf record -d -W --all-cgroups",
        format_args!("{:9.0}", theirs / 1e3),
    );
    line(
        "memlens, the same page faults",
        format_args!("{:9.0}", ours / 1e3),
    );
    at_least("times smaller", theirs / ours, 100.0);

    // Page faults have no histograms, so loads take more. They are compressed as --output-dir does.
    let loads = saved::summary("a", 0, &saved::random_loads(1, INTERVAL_SAMPLES, 20));
    let input = loads.to_string();
    let written = (tools.memlens("report - --format json")).run_with_input(input.as_bytes());
    let mut count = Command::new("sh");
    let count = count
        .args(["-c", "zstd -1 --zstd=wlog=17 | wc -c"])
        .run_with_input(written.success().stdout.as_bytes());
    let ours = count.stdout.trim().parse::<f64>()? * 1e6 / INTERVAL_SAMPLES as f64;
    line(
        "memlens, made-up loads: 20 cgroups, 8 data sources",
        format_args!("{:9.0}", ours / 1e3),
    );
    at_least("times smaller", theirs / ours, 100.0);
    Ok(())
}

/// Sixty different intervals in turn, as memlens writes them, with the times of `intervals`.
fn write_intervals(
    bodies: &[String],
    intervals: std::ops::Range<u64>,
    out: impl Write,
) -> Result<()> {
    let mut out = BufWriter::new(out);
    for (interval, body) in intervals.zip(bodies.iter().cycle()) {
        let (start, end) = (saved::time(interval), saved::time(interval + 1));
        writeln!(
            out,
            r#"{{"format":1,"host":"a","start":"{start}","end":"{end}",{body}"#
        )?;
    }
    Ok(out.flush()?)
}

fn bodies(tools: &Tools, cgroups: usize) -> Result<Vec<String>> {
    let summary = |seed| {
        saved::summary(
            "a",
            seed,
            &saved::random_loads(seed, INTERVAL_SAMPLES, cgroups),
        )
    };
    let input = saved::lines(&Vec::from_iter((0..60).map(summary)));
    let output = (tools.memlens("report - -I 10s --format json")).run_with_input(input.as_bytes());
    let body = |line: &str| Some(line[line.find("\"duration_ns\"")?..].to_owned());
    (output
        .success()
        .stdout
        .lines()
        .map(body)
        .collect::<Option<_>>())
    .context("no duration_ns")
}

fn reading_a_day(tools: &Tools) -> Result<()> {
    heading("Seconds to report a day of 10 s intervals of made-up loads, by level and cgroup");
    let plain = tools.scratch("day.jsonl");
    write_intervals(&bodies(tools, 3)?, 0..24 * HOUR, File::create(&plain)?)?;

    let (directory, bodies) = (tools.scratch("day"), bodies(tools, 20)?);
    fs::create_dir(&directory)?;
    let host = fs::read_to_string("/proc/sys/kernel/hostname")?;
    for hour in 0..24 {
        let name = format!(
            "memlens-{}-20260301T{hour:02}0000.000000Z.jsonl.zst",
            host.trim()
        );
        let file = File::create(directory.join(name))?;
        let mut zstd = Command::new("zstd")
            .stdin(Stdio::piped())
            .stdout(file)
            .spawn()?;
        let input = zstd.stdin.take().context("zstd has no input")?;
        write_intervals(&bodies, hour * HOUR..(hour + 1) * HOUR, input)?;
        ensure!(zstd.wait()?.success(), "zstd failed");
    }
    let report = |path: &Path, options: &str| {
        measure(
            tools
                .memlens(&format!("report --by level,cgroup {options}"))
                .arg(path),
        )
    };
    let unsealed = report(&directory, "")?;
    // A collector that starts here adds the digests, as it would have each hour.
    let mut collector = tools.memlens("-e page-faults --output-dir");
    collector
        .arg(&directory)
        .args(["--interval=1s", "--runtime-dir"]);
    let collector = Running::start(collector.arg(tools.scratch("run")))?;
    while fs::read_dir(&directory)?.count() == 24 {
        sleep(Duration::from_millis(200));
    }
    drop(collector);

    let range = format!("--since {} --until {}", saved::time(180), saved::time(8460));
    let contestants = [
        ("--output-dir, 160 rows each", &directory, ""),
        (
            "the same, less the first and last half hour",
            &directory,
            &range,
        ),
        ("one plain file, 24 rows each", &plain, ""),
    ];
    let show = |name: &str, usage: Usage| {
        at_most(name, usage.wall.as_secs_f64(), 2.0);
        let cpu = usage.cpu.as_secs_f64();
        line("  of CPU time", format_args!("{cpu:9.2}"));
    };
    for (name, path, options) in contestants {
        let runs = (0..tools.rounds).map(|_| report(path, options));
        let best = runs
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .min_by_key(|it| it.wall);
        show(name, best.context("no rounds")?);
    }
    show(
        "160 rows each, in files without digests (one run)",
        unsealed,
    );
    Ok(())
}
