//! Debian's cloud kernels and busybox, unpacked for the guests and never installed.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use xshell::Shell;

use super::apt::{self, Archive};
use super::{cached, packages};
use crate::paths;

pub struct Guest {
    version: &'static str,
    architecture: &'static str,
    /// The package that always depends on the current build of this kernel.
    tracker: &'static str,
}

pub const LINUX_6_1: Guest = Guest {
    version: "6.1",
    architecture: "amd64",
    tracker: "linux-image-cloud-amd64",
};

pub const LINUX_6_12: Guest = Guest {
    version: "6.12",
    architecture: "amd64",
    tracker: "linux-image-6.12-cloud-amd64",
};

pub const ARM64: Guest = Guest {
    version: "6.12",
    architecture: "arm64",
    tracker: "linux-image-6.12-cloud-arm64",
};

/// Leaves `vmlinuz`, `bin/busybox` and, for x86-64, `headers` in each guest's directory.
pub fn ensure(shell: &Shell, guests: &[Guest]) -> Result<()> {
    apt::install(shell, packages::GUEST)?;
    for guest in guests {
        let name = format!("{}-{}", guest.version, guest.architecture);
        let what = format!("Debian's {name} kernel");
        cached(&paths::guest(&name), &what, |root| guest.fetch(shell, root))?;
    }
    Ok(())
}

impl Guest {
    fn fetch(&self, shell: &Shell, root: &Path) -> Result<()> {
        let archive = Archive::open(shell, self.architecture)?;
        let image = archive.dependency(self.tracker, "linux-image-")?;
        let release = image.trim_start_matches("linux-image-");
        archive.unpack(&[image.clone(), "busybox-static".to_owned()], root)?;
        symlink(format!("boot/vmlinuz-{release}"), root.join("vmlinuz"))?;
        if self.architecture != "amd64" {
            return Ok(());
        }

        let headers = format!("linux-headers-{release}");
        let common = archive.dependency(&headers, "linux-headers-")?;
        let kbuild = archive.dependency(&headers, "linux-kbuild-")?;
        archive.unpack(&[headers.clone(), common.clone(), kbuild], root)?;
        symlink(format!("usr/src/{headers}"), root.join("headers"))?;
        // The packaged Makefile names the common one by its installed path.
        let include = format!("include $(dir $(realpath $(lastword $(MAKEFILE_LIST))))../{common}");
        Ok(shell.write_file(root.join("headers/Makefile"), include + "/Makefile\n")?)
    }
}
