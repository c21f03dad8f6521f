//! `cargo xtask test`: every tier, each after installing what it needs.

pub mod install;
mod lint;
mod tally;

use std::env;
use std::process::{self, Command};
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use self::tally::Tally;
use crate::cross::{self, Architecture};
use crate::paths;
use crate::setup::{self, apt, guests, packages, perf};

/// Run the tests, installing what they need.
#[derive(clap::Args)]
pub struct Test {
    /// The tiers to run [default: all].
    tiers: Vec<Tier>,
    /// Passed to the test binaries, for example part of a test's name.
    #[arg(last = true)]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Tier {
    /// Formatters and linters.
    Lint,
    /// The committed eBPF object is what its sources build to, and clippy accepts them.
    Ebpf,
    /// What plain `cargo test` runs.
    Unit,
    /// Output read by outside tools.
    Tools,
    /// This machine's kernel, as root.
    Host,
    /// Debian's kernels and the test PMU, under QEMU.
    Guest,
    /// `cargo install` from a git URL.
    Install,
}

impl Test {
    pub fn run(self, shell: &Shell) -> Result<()> {
        let tiers = match self.tiers.as_slice() {
            [] => Tier::value_variants(),
            chosen => chosen,
        };
        let mut tally = Tally::default();
        for &tier in tiers {
            println!("\n== {tier:?}");
            let start = Instant::now();
            if let Err(error) = self.run_tier(shell, tier, &mut tally) {
                tally.fail(&format!("the {tier:?} tier"), &error);
            }
            println!("== {tier:?} took {} s", start.elapsed().as_secs());
        }
        println!("\n{tally}");
        process::exit(if tally.is_success() { 0 } else { 1 })
    }

    fn run_tier(&self, shell: &Shell, tier: Tier, tally: &mut Tally) -> Result<()> {
        match tier {
            Tier::Lint => lint::run(shell, tally),
            Tier::Ebpf => {
                tally.check("the eBPF object", crate::ebpf::check(shell));
                tally.check("clippy on eBPF", crate::ebpf::clippy(shell));
                Ok(())
            }
            Tier::Unit => {
                let command = self.cargo_test(shell, &[])?;
                tally.cargo_test(command, &["tools", "host", "guest"])
            }
            Tier::Tools => {
                apt::install(shell, packages::TOOLS)?;
                setup::readers::ensure_debian(shell)?;
                setup::readers::ensure_duckdb(shell)?;
                perf::ensure(shell)?;
                tally.cargo_test(self.ignored_tests(shell, &["--test=tools"])?, &[])
            }
            Tier::Host => {
                apt::install(shell, packages::HOST)?;
                perf::ensure(shell)?;
                let mut command = self.ignored_tests(shell, &["--test=host", &root_runner()])?;
                command.arg("--test-threads=1");
                tally.cargo_test(command, &[])
            }
            Tier::Guest if env::consts::ARCH != "x86_64" => {
                tally.skip("the Guest tier", "it needs an x86-64 host");
                Ok(())
            }
            Tier::Guest => {
                setup::readers::ensure_debian(shell)?;
                perf::ensure(shell)?;
                guests::ensure(
                    shell,
                    &[guests::LINUX_6_1, guests::LINUX_6_12, guests::ARM64],
                )?;
                if self.selects("arm64") {
                    let programs = ["--workspace", "--bin=memlens", "--bin=workload"];
                    cross::build(shell, Architecture::Arm64, "dev", &programs)?;
                }
                tally.cargo_test(self.ignored_tests(shell, &["--test=guest"])?, &[])
            }
            Tier::Install => {
                tally.check("cargo install", install::run(shell));
                Ok(())
            }
        }
    }

    /// Whether the test filters leave in any of `module`, which is costly to prepare.
    fn selects(&self, module: &str) -> bool {
        let is_filter = |word: &String| !word.starts_with('-');
        !self.arguments.first().is_some_and(is_filter)
            || self.arguments.iter().any(|word| word.starts_with(module))
    }

    fn cargo_test(&self, shell: &Shell, options: &[&str]) -> Result<Command> {
        cmd!(shell, "cargo build --workspace --bins")
            .quiet()
            .run()?;
        let arguments = &self.arguments;
        let command = cmd!(
            shell,
            "cargo test --workspace --no-fail-fast --color=never {options...} -- {arguments...}"
        );
        let binaries = paths::target().join("debug");
        Ok(command.env("MEMLENS_TEST_BINARIES", binaries).into())
    }

    fn ignored_tests(&self, shell: &Shell, options: &[&str]) -> Result<Command> {
        let mut command = self.cargo_test(shell, options)?;
        command.arg("--include-ignored");
        if !paths::recordings_expected() {
            println!("Skipping tests of {}", paths::recordings().display());
            command.arg("--skip=recordings::");
        }
        Ok(command)
    }
}

/// A cargo option under which tests are built as the user and run as root.
fn root_runner() -> String {
    let mut runner = setup::as_root("env");
    let cache_home = paths::cache().with_file_name("");
    runner.arg(format!("XDG_CACHE_HOME={}", cache_home.display()));
    let binaries = paths::target().join("debug");
    runner.arg(format!("MEMLENS_TEST_BINARIES={}", binaries.display()));
    let mut words = vec![runner.get_program()];
    words.extend(runner.get_args());
    format!("--config=target.'cfg(unix)'.runner={words:?}")
}
