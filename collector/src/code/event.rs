//! Changes to address spaces, made from the kernel's records.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::file::Files;
use super::jit::Home;
use super::space::Backing;
use crate::recording::sideband::{Change, Mmap, Sideband};

#[derive(Debug)]
pub struct Event {
    pub time: u64,
    pub pid: u32,
    pub what: What,
}

#[derive(Debug)]
pub enum What {
    Map {
        range: Range<u64>,
        backing: Backing,
    },
    Unmap(Range<u64>),
    Remapping(Remap),
    /// The end of that thread's `mremap`, with the new address unless it failed.
    Remapped {
        tid: u32,
        to: Option<u64>,
    },
    /// What /proc listed, in a read from `began` until the event's time.
    Found {
        began: u64,
        mappings: Vec<(Range<u64>, Backing)>,
    },
    /// The process generates code.
    Jit(Arc<Home>),
    Exec,
    Fork {
        parent: u32,
    },
    Exit,
    /// The start or the end of a time from which records are missing.
    Lost {
        is_start: bool,
    },
}

/// The arguments of an `mremap`.
#[derive(Clone, Debug)]
pub struct Remap {
    pub tid: u32,
    pub from: Range<u64>,
    pub length: u64,
    pub keeps_source: bool,
}

impl Event {
    /// `backing` is called for a new mapping. Threads share their process's address space, so their
    /// coming and going is no event.
    pub fn of(record: &Sideband, backing: impl FnOnce(&Mmap) -> Backing) -> Option<Self> {
        let (task, what) = match &record.change {
            Change::Mmap(mmap) if !mmap.kernel => {
                let (range, backing) = (range_of(mmap), backing(mmap));
                (&mmap.task, What::Map { range, backing })
            }
            Change::Comm {
                task, exec: true, ..
            } => (task, What::Exec),
            Change::Fork {
                task,
                parent,
                synthesized: false,
            } if task.pid != parent.pid => (task, What::Fork { parent: parent.pid }),
            Change::Exit(task) if task.pid == task.tid => (task, What::Exit),
            _ => return None,
        };
        let (time, pid) = (record.time, task.pid);
        Some(Self { time, pid, what })
    }
}

pub fn range_of(mmap: &Mmap) -> Range<u64> {
    mmap.start..mmap.start.saturating_add(mmap.length)
}

pub const VDSO: &str = "[vdso]";

/// Reads the name that the kernel gives a mapping, in a record or in /proc.
pub fn backing_of(mmap: &Mmap, files: &mut Files) -> Backing {
    let name = mmap.path.as_os_str().as_bytes();
    match name.strip_suffix(b" (deleted)").unwrap_or(name) {
        b"[heap]" => Backing::Heap,
        b"/dev/zero" | b"/anon_hugepage" if mmap.shared => Backing::SharedAnonymous,
        b"" | b"//anon" | b"/dev/zero" | b"/anon_hugepage" => Backing::Anonymous,
        name if name.starts_with(b"[stack") => Backing::Stack,
        // Only /proc knows the names that programs give to their memory.
        name if name.starts_with(b"[anon:") => Backing::Anonymous,
        name if name.starts_with(b"[anon_shmem:") => Backing::SharedAnonymous,
        name if name == VDSO.as_bytes() => Backing::File {
            file: files.intern(name, mmap),
            bias: mmap.start.wrapping_neg(),
        },
        name if name.starts_with(b"/") && !name.starts_with(b"//") => Backing::File {
            file: files.intern(name, mmap),
            bias: mmap.file_offset.wrapping_sub(mmap.start),
        },
        name => Backing::Special(String::from_utf8_lossy(name).into()),
    }
}
