//! `cargo install` from a git URL works with stable Rust alone.

use std::env;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::paths;

/// Installs the last commit.
pub fn run(shell: &Shell) -> Result<()> {
    let url = format!("file://{}", paths::workspace().display());
    check(shell, &["--git", &url, "memlens"])
}

/// Installs from `source`. The debug profile and the usual target directory keep it cheap.
pub fn check(shell: &Shell, source: &[&str]) -> Result<()> {
    let root = shell.create_temp_dir()?;
    let root = root.path();
    let target = paths::target();
    let built = target.join("debug/memlens");
    let _outside = shell.push_dir(env::temp_dir());
    cmd!(
        shell,
        "cargo install --quiet --locked --debug --root {root} --target-dir {target} {source...}"
    )
    .env_remove("RUSTC_BOOTSTRAP")
    .run()?;
    // That binary must not pass for the working tree's.
    shell.remove_path(built)?;
    let decoded = cmd!(shell, "{root}/bin/memlens decode 0x10268100142").read()?;
    ensure!(decoded.contains("L1 hit"), "it printed {decoded:?}");
    Ok(())
}
