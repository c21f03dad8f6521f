//! Opening files whose names and contents untrusted users choose.
//!
//! A path is first opened with `O_PATH`, which neither blocks on a FIFO nor wakes a device. Only a
//! regular file is then opened for reading, through that descriptor.

use std::fs::{self, File, Metadata};
use std::iter;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use procfs::process::Process;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::process::{Resource, getrlimit};

const MAX_HELD: u64 = 4096;

static HELD: AtomicUsize = AtomicUsize::new(0);

/// A file or directory that has been found, but not opened for reading.
#[derive(Debug)]
pub struct Handle(File);

impl Handle {
    /// For a path that memlens chose, such as one in /proc.
    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let descriptor = rustix::fs::open(path.as_ref(), flags, Mode::empty()).ok()?;
        Some(Self(descriptor.into()))
    }

    /// The root directory that a process sees.
    pub fn root_of(pid: u32) -> Option<Self> {
        directories_of(pid).find_map(|directory| Self::at(directory.join("root")))
    }

    /// Finds `path` with this directory as the root, which no link leads out of.
    pub fn find(&self, path: impl AsRef<Path>) -> Option<Self> {
        self.resolve(path.as_ref(), ResolveFlags::NO_MAGICLINKS)
    }

    pub fn find_without_links(&self, path: impl AsRef<Path>) -> Option<Self> {
        self.resolve(path.as_ref(), ResolveFlags::NO_SYMLINKS)
    }

    fn resolve(&self, path: &Path, rules: ResolveFlags) -> Option<Self> {
        let (flags, rules) = (
            OFlags::PATH | OFlags::CLOEXEC,
            rules | ResolveFlags::IN_ROOT,
        );
        let descriptor = rustix::fs::openat2(&self.0, path, flags, Mode::empty(), rules).ok()?;
        Some(Self(descriptor.into()))
    }

    /// Gives nothing for anything but a regular file.
    pub fn metadata(&self) -> Option<Metadata> {
        self.0.metadata().ok().filter(Metadata::is_file)
    }

    /// Whether `stat` reports another device here than the kernel's records of mappings do.
    pub fn has_virtual_device(&self) -> bool {
        const BTRFS: u32 = 0x9123_683e;
        const OVERLAY: u32 = 0x794c_7630;
        rustix::fs::fstatfs(&self.0).is_ok_and(|it| [BTRFS, OVERLAY].contains(&(it.f_type as u32)))
    }

    pub fn read(&self) -> Option<File> {
        self.metadata()?;
        // The owner could hold up a blocking open with a lease.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let path = format!("/proc/self/fd/{}", self.0.as_raw_fd());
        let descriptor = rustix::fs::open(path, flags, Mode::empty()).ok()?;
        Some(descriptor.into())
    }
}

/// Where /proc may tell of a process. Once its main thread has ended, only the others do.
pub fn directories_of(pid: u32) -> impl Iterator<Item = PathBuf> {
    static IS_OURS: LazyLock<bool> = LazyLock::new(|| {
        let status = Process::myself().and_then(|it| it.status());
        let is_ours = status.is_ok_and(|it| it.nstgid.is_none_or(|pids| pids.len() == 1));
        if !is_ours {
            crate::notice(
                "/proc is that of another pid namespace, so some code and data have no names; \
                 mount this namespace's own",
            );
        }
        is_ours
    });
    let threads = iter::once_with(move || fs::read_dir(format!("/proc/{pid}/task")));
    let other = threads.flatten().flatten().flatten().skip(1).take(1);
    let main = iter::once(format!("/proc/{pid}").into());
    main.chain(other.map(|it| it.path())).filter(|_| *IS_OURS)
}

/// Changes when a file is written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(u64, i64, i64);

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.len(), metadata.mtime(), metadata.mtime_nsec())
    }
}

/// A handle kept so that it outlasts its process. Their number is limited.
#[derive(Debug)]
pub struct Held(pub Handle);

impl Held {
    pub fn new(handle: Handle) -> Self {
        HELD.fetch_add(1, Ordering::Relaxed);
        Self(handle)
    }

    pub fn count() -> usize {
        HELD.load(Ordering::Relaxed)
    }

    /// Leaves most descriptors to the events.
    pub fn limit() -> usize {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        MAX_HELD.min(descriptors / 4) as usize
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Ordering::Relaxed);
    }
}
