//! The guest's root file system: a directory of links, packed as an initramfs.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::{Kernel, link_once};
use crate::{Run, paths, programs};

static PMU_6_1: LazyLock<PathBuf> = LazyLock::new(|| build_pmu(Kernel::Linux6_1));
static PMU_6_12: LazyLock<PathBuf> = LazyLock::new(|| build_pmu(Kernel::Linux6_12));

pub struct Image {
    root: TempDir,
}

impl Image {
    pub fn new(kernel: Kernel) -> Self {
        let image = Self {
            root: TempDir::new().unwrap(),
        };
        let public = fs::Permissions::from_mode(0o755);
        fs::set_permissions(&image.root, public.clone()).unwrap();
        for directory in ["dev", "etc", "out", "proc", "run", "sys", "tmp", "work"] {
            fs::create_dir(image.root.path().join(directory)).unwrap();
        }
        let init = image.place("/init".as_ref());
        fs::write(&init, include_str!("init.sh")).unwrap();
        fs::set_permissions(init, public).unwrap();
        let functions = image.place("/functions.sh".as_ref());
        fs::write(functions, include_str!("functions.sh")).unwrap();
        image.link(&kernel.file("bin/busybox"), "/bin/busybox");

        let module = match kernel {
            Kernel::Linux6_1 => &PMU_6_1,
            Kernel::Linux6_12 => &PMU_6_12,
            Kernel::Arm64 => {
                for name in ["memlens", "workload"] {
                    let program = programs::prepared(paths::arm64_binaries().join(name));
                    image.link(&program, format!("/usr/bin/{name}"));
                }
                return image;
            }
        };
        image.link(module, "/testpmu.ko");
        image.add_program(&programs::memlens_path());
        image.add_program(&programs::workload_path());
        image
    }

    /// Where the guest's absolute `path` is on the host. Its directory is created.
    pub fn place(&self, path: &Path) -> PathBuf {
        let place = self.root.path().join(path.strip_prefix("/").unwrap());
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    fn link(&self, source: &Path, path: impl AsRef<Path>) {
        link_once(source, &self.place(path.as_ref()));
    }

    pub fn add_program(&self, program: &Path) {
        let name = program.file_name().unwrap();
        self.link(program, Path::new("/usr/bin").join(name));
        let libraries = Command::new("ldd").arg(program).run().stdout;
        for word in libraries.split_whitespace() {
            if word.starts_with('/') {
                self.link(word.as_ref(), word);
            }
        }
    }

    pub fn pack(&self, archive: &Path) {
        Command::new("sh")
            .args(["-c", "find . | cpio -o -L -H newc -R 0:0 --quiet"])
            .current_dir(&self.root)
            .stdout(File::create(archive).unwrap())
            .run()
            .success();
    }
}

/// Kbuild writes beside its sources, so it gets a directory of links to them.
fn build_pmu(kernel: Kernel) -> PathBuf {
    let directory = paths::target().join("testpmu").join(kernel.name());
    fs::create_dir_all(&directory).unwrap();
    let lock = File::create(directory.join("lock")).unwrap();
    lock.lock().unwrap();
    for source in fs::read_dir(paths::workspace().join("tests/pmu")).unwrap() {
        let source = source.unwrap();
        let link = directory.join(source.file_name());
        // A copied target directory would still point at the other checkout.
        fs::remove_file(&link).ok();
        link_once(&source.path(), &link);
    }
    Command::new("make")
        .args([
            "-s",
            "-j2",
            "CONFIG_DEBUG_INFO_BTF_MODULES=",
            "modules",
            "-C",
        ])
        .arg(kernel.file("headers"))
        .arg(format!("M={}", directory.display()))
        .run()
        .success();
    directory.join("testpmu.ko")
}
