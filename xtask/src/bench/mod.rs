//! `cargo xtask bench`: memlens beside the tools that it replaces, in one run.

mod always_on;
mod attribution;
mod collector;
mod figures;
mod filter;
mod paired;
mod process;
mod recordings;
mod sampling;
mod soak;
mod survey;
mod views;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, TempDir, cmd};

use crate::setup::{self, apt, perf};
use crate::{paths, run};

/// Measure memlens beside perf and bpftrace, and compare with the targets.
#[derive(clap::Args)]
pub struct Bench {
    /// What to measure [default: all but the soak].
    topics: Vec<Topic>,
    /// How many times each contestant runs.
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// Measure this binary, and do not build one.
    #[arg(long, value_name = "PATH")]
    memlens: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Topic {
    /// The cost of a sample, of starting, and of staying loaded.
    Collector,
    /// top, diff and the HTML report.
    Views,
    /// `memlens report` on perf.data, with and without Arm SPE.
    Recordings,
    /// A service's own cost, the size of its files, and reading a day of them.
    AlwaysOn,
    /// Twenty minutes of churn. It runs only when named.
    Soak,
    /// Symbols and contention, from sampling to the finished answer.
    Attribution,
    /// The cost of rejecting a sample, and of selecting among many cgroups.
    Filter,
    /// Every key, format and verb, on small and large inputs.
    Survey,
}

/// What every benchmark has at hand.
pub struct Tools {
    memlens: PathBuf,
    perf: PathBuf,
    workload: PathBuf,
    scratch: TempDir,
    pub rounds: usize,
}

impl Tools {
    /// `arguments` is split at white space.
    pub fn memlens(&self, arguments: &str) -> Command {
        command(&self.memlens, arguments)
    }

    pub fn perf(&self, arguments: &str) -> Command {
        command(&self.perf, arguments)
    }

    pub fn workload(&self, arguments: &str) -> Command {
        command(&self.workload, arguments)
    }

    /// A path that is removed after the run.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }
}

fn command(program: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    command
}

impl Bench {
    pub fn run(self, shell: &Shell) -> Result<()> {
        // Everything is built as the user, and then measured as root.
        let is_inner = env::var_os("MEMLENS_BENCH_PREPARED").is_some();
        let memlens = self.memlens.map_or_else(|| run::build_release(shell), Ok)?;
        if !is_inner {
            apt::install(shell, &["tmux", "bpftrace", "clang-22", "zstd"])?;
            perf::ensure(shell)?;
            cmd!(shell, "cargo build --quiet --workspace --bin workload")
                .quiet()
                .run()?;
            let is_chosen = |topic: &&Topic| match self.topics.as_slice() {
                [] => **topic != Topic::Soak,
                chosen => chosen.contains(topic),
            };
            // A process for each, since a child's peak memory starts from its parent's.
            let topics = Topic::value_variants().iter().filter(is_chosen);
            for topic in topics.filter_map(Topic::to_possible_value) {
                let mut inner = setup::as_root("env");
                let cache_home = paths::cache().with_file_name("");
                inner.arg("MEMLENS_BENCH_PREPARED=1");
                inner.arg(format!("XDG_CACHE_HOME={}", cache_home.display()));
                inner
                    .arg(env::current_exe()?)
                    .args(["bench", topic.get_name()]);
                inner.arg(format!("--rounds={}", self.rounds));
                setup::check(inner.arg("--memlens").arg(&memlens))?;
            }
            return Ok(());
        }
        let tools = Tools {
            memlens,
            perf: paths::perf(),
            workload: env::current_exe()?.with_file_name("workload"),
            scratch: shell.create_temp_dir()?,
            rounds: self.rounds,
        };
        for topic in self.topics {
            match topic {
                Topic::AlwaysOn => always_on::run(&tools)?,
                Topic::Soak => soak::run(&tools)?,
                Topic::Attribution => attribution::run(&tools)?,
                Topic::Views => views::run(&tools)?,
                Topic::Collector => collector::run(&tools)?,
                Topic::Recordings => recordings::run(&tools)?,
                Topic::Survey => survey::run(&tools)?,
                Topic::Filter => filter::run(&tools)?,
            }
        }
        Ok(())
    }
}
