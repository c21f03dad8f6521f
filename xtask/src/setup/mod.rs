//! Getting the tools that chores need. Each step says what it does, and does nothing twice.

pub mod apt;
pub mod guests;
pub mod packages;
pub mod perf;
pub mod readers;
pub mod rust_src;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

/// A command that runs `program` as root. sudo resets PATH, so the user's is passed on.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut path = OsString::from("PATH=");
    path.push(env::var_os("PATH").unwrap_or_default());
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new("sudo");
    command.arg("env").arg(path).arg(program);
    command
}

pub fn check(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}

/// Unless `directory` exists, has `fill` make it under another name and then moves it into place,
/// so that an interrupted or concurrent run never leaves half a tool.
pub fn cached(directory: &Path, what: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    fs::create_dir_all(directory.parent().context("the cache is not the root")?)?;
    let lock = File::create(directory.with_added_extension("lock"))?;
    lock.lock()?;
    if directory.exists() {
        return Ok(());
    }
    eprintln!("Preparing {what} in {}", directory.display());
    let partial = directory.with_added_extension("partial");
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    fs::create_dir(&partial)?;
    fill(&partial).with_context(|| format!("cannot prepare {what}"))?;
    Ok(fs::rename(partial, directory)?)
}
