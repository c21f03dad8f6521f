//! The source of Rust's standard library, for targets that have no prebuilt one at hand.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::cached;
use crate::paths;

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// Returns the `library` directory: rustup's, or conda-forge's where rustup cannot download.
pub fn ensure(shell: &Shell) -> Result<PathBuf> {
    let installed = Path::new(&cmd!(shell, "rustc --print sysroot").read()?).join(LIBRARY);
    let version = cmd!(shell, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc has a version")?;
    let prefix = paths::cache().join(format!("rust-src-{version}"));
    if !installed.exists() && !prefix.exists() {
        eprintln!("Installing with rustup: rust-src");
        let add = cmd!(shell, "rustup component add rust-src");
        add.quiet().ignore_stderr().run().ok();
    }
    if installed.exists() {
        return Ok(installed);
    }
    cached(&prefix, "conda-forge's rust-src", |prefix| {
        // micromamba refuses a directory that it did not make.
        shell.remove_path(prefix)?;
        cmd!(
            shell,
            "micromamba create -qy -p {prefix} -c conda-forge --no-deps rust-src={version}"
        )
        .quiet()
        .run()
        .context("neither rustup nor micromamba could fetch it")
    })?;
    Ok(prefix.join(LIBRARY))
}

/// `cargo build` that compiles the given crates of the standard library too, on stable Rust.
pub fn cargo_build_std<'a>(shell: &'a Shell, crates: &str) -> Result<Cmd<'a>> {
    Ok(cmd!(shell, "cargo build -Zbuild-std={crates}")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", ensure(shell)?))
}
