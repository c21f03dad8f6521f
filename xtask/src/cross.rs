//! Static builds for each architecture that memlens supports.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use crate::paths;
use crate::setup::{apt, rust_src};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
    Ppc64le,
}

impl Architecture {
    /// Its name in Rust's and GCC's target triples.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
            Self::Ppc64le => "powerpc64le",
        }
    }

    pub fn debian(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
            Self::Ppc64le => "ppc64el",
        }
    }
}

/// Builds with cargo's `profile`, and returns the directory that holds the binaries.
pub fn build(
    shell: &Shell,
    architecture: Architecture,
    profile: &str,
    cargo_arguments: &[&str],
) -> Result<PathBuf> {
    let machine = architecture.machine();
    if machine != env::consts::ARCH {
        let compiler = format!("gcc-{}-linux-gnu", machine.replace('_', "-"));
        let library = format!("libc6-dev-{}-cross", architecture.debian());
        apt::install(shell, &[&compiler, &library])?;
    }
    let target = format!("{machine}-unknown-linux-gnu");
    let flags = format!("-Ctarget-feature=+crt-static -Clinker={machine}-linux-gnu-gcc");
    rust_src::cargo_build_std(shell, "std")?
        .args(["--target", &target, "--profile", profile])
        .arg("--target-dir")
        .arg(paths::cross_target())
        .args(cargo_arguments)
        .env("RUSTFLAGS", flags)
        .run()?;
    let directory = if profile == "dev" { "debug" } else { profile };
    Ok(paths::cross_target().join(target).join(directory))
}
