//! The views: what `top` costs while it runs, and `diff` and the HTML report on 100,000 rows.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Tools;
use super::figures::{at_most, heading, interleave, line};
use super::process::{Running, cpu_time_of, measure};
use crate::paths;

const ROWS: usize = 100_000;
const WATCH: Duration = Duration::from_secs(20);

pub fn run(tools: &Tools) -> Result<()> {
    heading("diff and the HTML report, on summaries of 100,000 rows with histograms (s)");
    let [before, after] = [0, 7].map(|interval| wide_summary(tools, interval));
    let (before, after) = (before?.display().to_string(), after?.display().to_string());
    let contestants = [
        ("diff", format!("diff {before} {after}")),
        (
            "diff, every row judged",
            format!("diff {before} {after} --by cgroup,symbol"),
        ),
        ("HTML", format!("report {before} --format html")),
        (
            "HTML, every row shown",
            format!("report {before} --format html --by cgroup,symbol --top {ROWS}"),
        ),
    ];
    let all = interleave(tools.rounds, &contestants, |(_, arguments)| {
        Ok(measure(&mut tools.memlens(arguments))?.wall.as_secs_f64())
    })?;
    for ((name, _), seconds) in contestants.iter().zip(&all) {
        line(name, format_args!("{seconds:.2}"));
    }
    at_most(
        "the slowest",
        all.iter().map(|it| it.best()).fold(0.0, f64::max),
        1.0,
    );

    heading("top, live on page faults at the default rate, with one CPU busy (% of a core)");
    let mut busy = Running::start(tools.workload("bursts 1000000000000").stdin(Stdio::piped()))?;
    writeln!(busy.0.stdin.as_ref().context("it is piped")?)?;
    let terminal = Terminal(tools.scratch("tmux"));
    let program = tools.memlens.display().to_string();
    terminal.tmux(&[
        "new-session",
        "-d",
        "-x120",
        "-y40",
        &program,
        "top",
        "-e",
        "page-faults",
    ])?;
    let pid = terminal
        .tmux(&["display-message", "-p", "#{pane_pid}"])?
        .trim()
        .parse()?;
    let to_functions = ["Enter", "/", "workload", "Enter", "Enter"];
    for (name, keys, shows) in [
        ("by cgroup", &[][..], "faults/s"),
        ("by function", &to_functions, "touch_pages"),
    ] {
        for key in keys {
            terminal.tmux(&["send-keys", key])?;
        }
        sleep(Duration::from_secs(4));
        let screen = terminal.tmux(&["capture-pane", "-p"])?;
        ensure!(
            screen.contains(shows),
            "top does not show {shows}:\n{screen}"
        );
        let (began, used) = (Instant::now(), cpu_time_of(pid)?);
        sleep(WATCH);
        at_most(
            name,
            100.0 * (cpu_time_of(pid)? - used).div_duration_f64(began.elapsed()),
            1.0,
        );
    }
    Ok(busy.0.kill()?)
}

/// One interval of the simulated host, with its rows repeated under 200 cgroups and many functions.
fn wide_summary(tools: &Tools, interval: usize) -> Result<PathBuf> {
    let simulated = fs::read_to_string(paths::simulated())?;
    let mut summary: Value = serde_json::from_str(
        simulated
            .lines()
            .nth(interval)
            .context("too few intervals")?,
    )?;
    let models = summary["rows"]
        .as_array()
        .context("a summary has rows")?
        .clone();
    let rows = models.into_iter().cycle().take(ROWS).enumerate();
    let rows = rows.map(|(index, mut row)| {
        row["key"]["cgroup"] = format!("/system.slice/unit-{}.service", index % 200).into();
        row["key"]["symbol"] = format!("module::function_{index}").into();
        row
    });
    summary["rows"] = rows.collect();
    summary["contention"] = Value::Null;
    let path = tools.scratch(&format!("wide-{interval}.jsonl"));
    fs::write(&path, format!("{summary}\n"))?;
    Ok(path)
}

/// A tmux server of our own, at this socket.
struct Terminal(PathBuf);

impl Terminal {
    fn tmux(&self, arguments: &[&str]) -> Result<String> {
        let mut tmux = Command::new("tmux");
        let output = tmux
            .args(["-u", "-f/dev/null", "-S"])
            .arg(&self.0)
            .args(arguments)
            .output()?;
        ensure!(output.status.success(), "{tmux:?} failed");
        Ok(String::from_utf8(output.stdout)?)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]).ok();
    }
}
