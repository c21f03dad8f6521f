//! `cargo xtask vm`: the hardware view without the hardware.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::paths;
use crate::setup::guests;

/// Run memlens in a QEMU guest, on a simulated PMU and workload.
#[derive(clap::Args)]
pub struct Vm {
    /// Passed to memlens.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Vm {
    pub fn run(self, shell: &Shell) -> Result<()> {
        ensure!(
            env::consts::ARCH == "x86_64",
            "the guest needs an x86-64 host"
        );
        guests::ensure(shell, &[guests::LINUX_6_12])?;
        cmd!(shell, "cargo build --workspace --bins")
            .quiet()
            .run()?;
        let binaries = paths::target().join("debug");
        let mut command = Command::new(binaries.join("vm"));
        command.env("MEMLENS_TEST_BINARIES", binaries);
        Err(command.args(self.arguments).exec().into())
    }
}
