//! The real readers of memlens's formats that are not simply installed.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::apt::{self, Archive};
use super::cached;
use crate::paths;

/// Debian has no DuckDB, so its shell comes from the DuckDB Foundation's wheel.
const DUCKDB: &str = "duckdb-cli==2.0.1";

/// Prometheus, promtool and flamegraph.pl. Installing Prometheus would start it on every interface.
pub fn ensure_debian(shell: &Shell) -> Result<()> {
    cached(
        &paths::cache().join("readers"),
        "Prometheus and flamegraph.pl",
        |root| {
            let architecture = cmd!(shell, "dpkg --print-architecture").read()?;
            let packages = ["prometheus", "libdevel-nytprof-perl"].map(String::from);
            Archive::open(shell, &architecture)?.unpack(&packages, root)
        },
    )
}

pub fn ensure_duckdb(shell: &Shell) -> Result<()> {
    cached(&paths::cache().join("duckdb"), DUCKDB, |root| {
        apt::install(shell, &["python3-pip"])?;
        let options = ["--quiet", "--no-deps", "--only-binary=:all:"];
        cmd!(
            shell,
            "python3 -m pip install {options...} --target {root} {DUCKDB}"
        )
        .run()?;
        Ok(cmd!(shell, "chmod +x {root}/duckdb_cli/duckdb").run()?)
    })
}
