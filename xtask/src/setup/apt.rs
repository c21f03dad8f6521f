//! Debian packages: installed on the host, or unpacked into the cache without root.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{as_root, check};
use crate::paths;

/// Installs those of `packages` that are missing, and says which.
pub fn install(shell: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${Package} ${db:Status-Status}\n";
    let known = cmd!(shell, "dpkg-query --show --showformat {format}")
        .read()
        .with_context(|| format!("only Debian is set up automatically; needed: {packages:?}"))?;
    let installed = |package: &str| {
        let mut lines = known.lines();
        lines.any(|line| line.strip_suffix(" installed") == Some(package))
    };
    let mut missing = packages.to_vec();
    missing.retain(|package| !installed(package));
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing with apt-get: {}", missing.join(" "));
    let apt_get = || {
        let mut command = as_root("env");
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command.args(["-o", "DPkg::Lock::Timeout=300", "-o", "Dpkg::Use-Pty=0"]);
        command
    };
    check(apt_get().arg("update"))?;
    let install = ["install", "--yes", "--no-install-recommends"];
    check(apt_get().args(install).args(missing))
}

/// The host's package sources, seen for any architecture through lists of our own.
pub struct Archive<'a> {
    shell: &'a Shell,
    options: Vec<String>,
}

impl<'a> Archive<'a> {
    pub fn open(shell: &'a Shell, architecture: &str) -> Result<Self> {
        let state = paths::cache().join("apt").join(architecture);
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::write(state.join("status"), "")?;
        let state = state.display();
        let options = vec![
            format!("-oDir::State::lists={state}/lists"),
            format!("-oDir::State::status={state}/status"),
            format!("-oDir::Cache={state}"),
            format!("-oAPT::Architecture={architecture}"),
            format!("-oAPT::Architectures={architecture}"),
            // apt's own user cannot write under a home directory.
            "-oAPT::Sandbox::User=root".to_owned(),
        ];
        let archive = Self { shell, options };
        let options = &archive.options;
        cmd!(shell, "apt-get {options...} -qq update")
            .quiet()
            .run()?;
        Ok(archive)
    }

    /// The first dependency of `package` whose name starts with `prefix`. Kernel packages change
    /// their names with each update, and are found through those that do not.
    pub fn dependency(&self, package: &str, prefix: &str) -> Result<String> {
        let options = &self.options;
        let listing = cmd!(self.shell, "apt-cache {options...} depends {package}").read()?;
        let found = listing
            .lines()
            .filter_map(|line| Some(line.split_once("Depends: ")?.1))
            .find(|name| name.starts_with(prefix));
        let found = found.with_context(|| format!("{package} depends on no {prefix}*"))?;
        Ok(found.to_owned())
    }

    /// Downloads `packages` and unpacks them under `root`.
    pub fn unpack(&self, packages: &[String], root: &Path) -> Result<()> {
        let (shell, options) = (self.shell, &self.options);
        let downloads: PathBuf = shell.create_dir(root.join("downloads"))?;
        {
            let _inside = shell.push_dir(&downloads);
            let download = cmd!(shell, "apt-get {options...} -qq download {packages...}");
            download.quiet().run()?;
        }
        for package in shell.read_dir(&downloads)? {
            cmd!(shell, "dpkg --extract {package} {root}")
                .quiet()
                .run()?;
        }
        Ok(shell.remove_path(downloads)?)
    }
}
