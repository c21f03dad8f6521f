//! The programs that tests run.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{Run, paths};

/// Cargo builds a package's binaries only for that package's own tests, so they are built here,
/// once. `cargo xtask` builds them first and names the directory, so that root never builds.
static BINARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(directory) = env::var_os("MEMLENS_TEST_BINARIES") {
        return directory.into();
    }
    Command::new(env!("CARGO"))
        .args(["build", "--workspace", "--bin=memlens", "--bin=workload"])
        .current_dir(paths::workspace())
        .run()
        .success();
    paths::target().join("debug")
});

pub fn memlens_path() -> PathBuf {
    BINARIES.join("memlens")
}

pub fn workload_path() -> PathBuf {
    BINARIES.join("workload")
}

pub fn perf_path() -> PathBuf {
    prepared(paths::perf())
}

/// The debug build of memlens. It behaves the same whether or not the tests came through sudo.
pub fn memlens() -> Command {
    let mut command = Command::new(memlens_path());
    for variable in ["SUDO_UID", "SUDO_GID", "RUST_BACKTRACE"] {
        command.env_remove(variable);
    }
    command
}

/// The program whose subcommands have known answers.
pub fn workload() -> Command {
    Command::new(workload_path())
}

/// perf 6.12 with BPF filters and zstd. Not for the `cli` tier.
pub fn perf() -> Command {
    let mut command = Command::new(perf_path());
    command.env("PERF_CONFIG", "/dev/null");
    command
}

/// Checks for something that `cargo xtask test` puts in the cache.
pub(crate) fn prepared<P: AsRef<Path>>(path: P) -> P {
    assert!(
        path.as_ref().exists(),
        "{} is missing; `cargo xtask test` prepares it",
        path.as_ref().display()
    );
    path
}

/// A program of Debian's `prometheus` package: `prometheus` or `promtool`.
pub fn prometheus_path(name: &str) -> PathBuf {
    prepared(paths::cache().join("readers/usr/bin").join(name))
}

pub fn flamegraph() -> Command {
    let mut command = Command::new("perl");
    let script = paths::cache().join("readers/usr/share/perl5/Devel/NYTProf/flamegraph.pl");
    command.arg(prepared(script));
    command
}

pub fn duckdb() -> Command {
    Command::new(prepared(paths::cache().join("duckdb/duckdb_cli/duckdb")))
}
