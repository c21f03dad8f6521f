//! Mapped files, and finding the very file that a process mapped.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::hash::BuildHasher;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hashbrown::{DefaultHashBuilder, HashMap};

use super::open::{Handle, Held, Stamp};
use crate::recording::sideband::{FileId, Mmap};

/// A process that has mapped a file's code.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub pid: u32,
    /// Likely to see the same files, and to live longer.
    pub parent: Option<u32>,
    pub range: Range<u64>,
    pub time: SystemTime,
}

#[derive(Debug, Default)]
struct Trail {
    /// The latest process to map it, with the time at which the first did.
    sighting: Option<Sighting>,
    held: Option<(Held, Stamp)>,
}

#[derive(Debug)]
pub struct MappedFile {
    /// Never reused, so that caches need not keep the file alive.
    pub serial: u64,
    pub path: PathBuf,
    /// The path as text, and its last part.
    pub label: Arc<str>,
    pub name: Arc<str>,
    pub id: FileId,
    has_code: AtomicBool,
    trail: Mutex<Trail>,
}

impl PartialEq for MappedFile {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl MappedFile {
    /// Files that hold only data are never opened.
    pub fn has_code(&self) -> bool {
        self.has_code.load(Ordering::Relaxed)
    }

    pub fn inode(&self) -> Option<u64> {
        match self.id {
            FileId::Inode { inode, .. } => Some(inode),
            _ => None,
        }
    }

    fn trail(&self) -> MutexGuard<'_, Trail> {
        self.trail.lock().expect("no holder panics")
    }

    /// Notes a live process that maps the file and, with `hold`, keeps hold of it. Returns false if
    /// the file has been written to since earlier processes mapped it.
    pub fn sight(&self, mut sighting: Sighting, hold: bool) -> bool {
        let mut trail = self.trail();
        let earlier = trail.sighting.as_ref().map(|earlier| earlier.time);
        let unchanged = match &trail.held {
            Some((held, stamp)) => held.0.metadata().is_some_and(|it| Stamp::of(&it) == *stamp),
            None if hold || earlier.is_some() => {
                let found = self.find(&sighting);
                let changed =
                    |(_, it): &(_, Metadata)| earlier.is_some_and(|at| changed_after(it, at));
                let unchanged = !found.as_ref().is_some_and(changed);
                let keep = found.filter(|_| hold && unchanged);
                trail.held = keep.map(|(handle, it)| (Held::new(handle), Stamp::of(&it)));
                unchanged
            }
            None => true,
        };
        if unchanged {
            sighting.time = earlier.unwrap_or(sighting.time);
            trail.sighting = Some(sighting);
        }
        unchanged
    }

    /// Opens the file that a live process mapped, if it is still as it was then.
    pub fn open(&self, pid: u32) -> Option<File> {
        let trail = self.trail();
        if let Some((held, stamp)) = &trail.held {
            held.0.metadata().filter(|it| Stamp::of(it) == *stamp)?;
            return held.0.read();
        }
        let mut sighting = trail.sighting.clone()?;
        sighting.parent = Some(pid);
        self.find(&sighting)?.0.read()
    }

    fn find(&self, sighting: &Sighting) -> Option<(Handle, Metadata)> {
        let Sighting {
            pid, range, time, ..
        } = sighting;
        let checked = |handle: Handle| {
            let metadata = handle.metadata().filter(|it| self.is_inode(&handle, it))?;
            Some((handle, metadata))
        };
        // This leads to the inode itself, even a deleted one, so only a write can have changed it.
        let mapping = format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end);
        if let Some((handle, metadata)) = Handle::at(mapping).and_then(checked) {
            let written = metadata.modified().ok()? > *time && changed_after(&metadata, *time);
            return (!written).then_some((handle, metadata));
        }
        let views = [Some(*pid), sighting.parent, Some(std::process::id())];
        (views.into_iter().flatten())
            .filter_map(|pid| checked(Handle::root_of(pid)?.find(&self.path)?))
            .find(|(_, metadata)| !changed_after(metadata, *time))
    }

    /// File systems reuse inode numbers at once, so this is no proof without [`changed_after`].
    pub fn is_inode(&self, handle: &Handle, metadata: &Metadata) -> bool {
        let FileId::Inode {
            major,
            minor,
            inode,
            ..
        } = self.id
        else {
            return false;
        };
        let device = rustix::fs::makedev(major, minor);
        if (metadata.ino(), metadata.dev()) == (inode, device) {
            return true;
        }
        // An overlay with `xino` puts the layer in the high bits, which older kernels' records lack.
        metadata.ino() as u32 == inode as u32 && handle.has_virtual_device()
    }
}

/// Goes by the time of the inode's last change, which no user can set. One in the future comes from
/// another clock, and says nothing.
pub fn changed_after(metadata: &Metadata, time: SystemTime) -> bool {
    let seconds = u64::try_from(metadata.ctime()).unwrap_or(0);
    let changed = UNIX_EPOCH.checked_add(Duration::new(seconds, metadata.ctime_nsec() as u32));
    changed.is_some_and(|changed| changed > time && changed <= SystemTime::now())
}

/// Gives all mappings of a file the same [`MappedFile`], for as long as any is remembered.
#[derive(Default)]
pub struct Files {
    by_hash: HashMap<u64, Weak<MappedFile>>,
    hasher: DefaultHashBuilder,
    sweep_at: usize,
}

impl Files {
    pub fn intern(&mut self, name: &[u8], mmap: &Mmap) -> Arc<MappedFile> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        if self.by_hash.len() >= self.sweep_at {
            self.by_hash.retain(|_, file| file.strong_count() > 0);
            self.sweep_at = 2 * self.by_hash.len() + 256;
        }
        let path = Path::new(OsStr::from_bytes(name));
        let mut id = mmap.file.clone();
        // /proc does not show it, and both sources must agree on what is the same file.
        if let FileId::Inode { generation, .. } = &mut id {
            *generation = 0;
        }
        let slot = self
            .by_hash
            .entry(self.hasher.hash_one((name, &id)))
            .or_default();
        let known = slot
            .upgrade()
            .filter(|it| it.path.as_os_str() == path && it.id == id);
        let file = known.unwrap_or_else(|| {
            let file = Arc::new(MappedFile {
                serial: SERIALS.fetch_add(1, Ordering::Relaxed),
                path: path.to_owned(),
                label: path.to_string_lossy().into(),
                name: path
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                id,
                has_code: AtomicBool::new(false),
                trail: Mutex::default(),
            });
            *slot = Arc::downgrade(&file);
            file
        });
        file.has_code.fetch_or(mmap.executable, Ordering::Relaxed);
        file
    }

    /// Makes later mappings of this inode count as another file.
    pub fn retire(&mut self, file: &MappedFile) {
        let key = (file.path.as_os_str().as_bytes(), &file.id);
        self.by_hash.remove(&self.hasher.hash_one(key));
    }
}
