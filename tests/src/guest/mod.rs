//! Debian's kernels under QEMU, with the test PMU and no network.
//!
//! A boot takes seconds, so give one guest many steps, keep its [`Outputs`] in a `LazyLock` or in
//! [`BothKernels`], and check each step in a test of its own.
//! A step is a shell script that stops at its first error.
//! It runs as root in /work with busybox, `memlens`, `workload` and what functions.sh defines.

mod access;
mod both;
mod clock;
mod image;
mod outputs;
mod qemu;
pub mod source;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub use self::access::{Access, lines};
pub use self::both::BothKernels;
use self::image::Image;
pub use self::outputs::Outputs;
use crate::{paths, programs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Linux6_1,
    Linux6_12,
    /// Linux 6.12 with cross-built programs and no test PMU.
    Arm64,
}

impl Kernel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Linux6_1 => "6.1-amd64",
            Self::Linux6_12 => "6.12-amd64",
            Self::Arm64 => "6.12-arm64",
        }
    }

    fn file(self, name: &str) -> PathBuf {
        programs::prepared(paths::guest(self.name()).join(name))
    }
}

pub struct Guest {
    kernel: Kernel,
    image: Image,
    steps: usize,
    smp: String,
    cpu_model: String,
    kernel_arguments: Vec<String>,
    qemu_arguments: Vec<String>,
}

impl Guest {
    /// Two CPUs and 1 GiB of memory.
    pub fn new(kernel: Kernel) -> Self {
        let cpu_model = match kernel {
            Kernel::Arm64 => "neoverse-n1",
            // perf chooses its memory events by the CPU's vendor and model.
            _ => "Skylake-Server,check=off",
        };
        Self {
            kernel,
            image: Image::new(kernel),
            steps: 0,
            smp: "2".to_owned(),
            cpu_model: cpu_model.to_owned(),
            kernel_arguments: Vec::new(),
            qemu_arguments: Vec::new(),
        }
    }

    /// QEMU's `-smp`: a number, or for example `"2,maxcpus=8"`.
    pub fn cpus(mut self, smp: impl ToString) -> Self {
        self.smp = smp.to_string();
        self
    }

    /// QEMU's `-cpu`, for example `"EPYC"`.
    pub fn cpu_model(mut self, model: &str) -> Self {
        self.cpu_model = format!("{model},check=off");
        self
    }

    /// Splits the memory evenly between nodes with the given CPUs. `""` is a node without any.
    pub fn numa_nodes(mut self, nodes: &[&str]) -> Self {
        let size = qemu::MEMORY_MIB / nodes.len() / 16 * 16;
        for (node, cpus) in nodes.iter().enumerate() {
            let rest = qemu::MEMORY_MIB - size * nodes.len();
            let size = if node == 0 { size + rest } else { size };
            let cpus = match *cpus {
                "" => String::new(),
                cpus => format!(",cpus={cpus}"),
            };
            self.qemu_arguments.extend([
                "-object".to_owned(),
                format!("memory-backend-ram,id=node{node},size={size}M"),
                "-numa".to_owned(),
                format!("node,memdev=node{node}{cpus}"),
            ]);
        }
        self
    }

    pub fn kernel_argument(mut self, argument: &str) -> Self {
        self.kernel_arguments.push(argument.to_owned());
        self
    }

    /// A file under /work, or at an absolute path.
    pub fn file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.image.place(&Path::new("/work").join(path));
        fs::write(path, contents).unwrap();
        self
    }

    /// One of the host's programs, with its libraries, in /usr/bin. Call it by its full path if
    /// busybox has one of that name.
    pub fn program(self, path: impl AsRef<Path>) -> Self {
        self.image.add_program(path.as_ref());
        self
    }

    /// perf 6.12.
    pub fn perf(self) -> Self {
        self.program(programs::perf_path())
    }

    /// Steps run in order. Whatever one leaves running is killed, but its other changes stay.
    pub fn step(mut self, name: &str, script: &str) -> Self {
        self.steps += 1;
        let path = format!("/steps/{:03}-{name}", self.steps);
        self.file(&path, format!(". /functions.sh\n{script}\n"))
    }

    /// Runs the steps. A kernel warning or crash fails the caller.
    pub fn boot(self) -> Outputs {
        qemu::run_unattended(&self)
    }

    /// Runs `script` on this process's terminal. Its status is in the output file `.vm.status`.
    pub fn attend(self, script: &str) -> Outputs {
        let guest = self.file("/interactive", format!(". /functions.sh\n{script}\n"));
        qemu::run_attended(&guest)
    }
}

/// Points `link` at `target` unless it exists.
fn link_once(target: &Path, link: &Path) {
    if !link.is_symlink() {
        symlink(target, link).unwrap();
    }
}
