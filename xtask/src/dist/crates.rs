//! The crates as a registry would hold them, and the proof that they install on their own.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::paths;
use crate::test::install;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn package_and_install(shell: &Shell, output: &Path) -> Result<()> {
    let names = ["memlens-common", "memlens"];
    let packages = names.map(|name| format!("--package={name}"));
    cmd!(
        shell,
        "cargo package --no-verify --allow-dirty {packages...}"
    )
    .run()?;

    let outside = shell.create_temp_dir()?;
    let outside = outside.path();
    for name in names {
        let packed = paths::target().join(format!("package/{name}-{VERSION}.crate"));
        shell.copy_file(&packed, output)?;
        cmd!(shell, "tar -xf {packed} -C {outside}").run()?;
    }
    // The patch stands for the registry, which does not hold this version of the library yet.
    let common = outside.join(format!("memlens-common-{VERSION}"));
    let patch = format!("--config=patch.crates-io.memlens-common.path={common:?}");
    let path = format!("--path={}/memlens-{VERSION}", outside.display());
    install::check(shell, &[&patch, &path])
}
