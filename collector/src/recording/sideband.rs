//! The kernel's records other than samples: what happened to tasks, mappings and buffers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::record::{Bytes, Record, kind, sampled};

// The upper bits of `misc` mean something else in each type of record.
const MMAP_DATA: u16 = 1 << 13;
const MMAP_BUILD_ID: u16 = 1 << 14;
const COMM_EXEC: u16 = 1 << 13;
const FORK_EXEC: u16 = 1 << 13;
const SWITCH_OUT: u16 = 1 << 13;
const LOST_SAMPLES_BPF: u16 = 1 << 15;

const PROT_EXEC: u32 = 4;
const MAP_SHARED: u32 = 1;
const KSYMBOL_UNREGISTER: u16 = 1;
/// No path or symbol that the kernel or perf writes is longer.
const LONGEST_NAME: usize = libc::PATH_MAX as usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    fn read(bytes: &mut Bytes) -> Option<Self> {
        let (pid, tid) = (bytes.u32()?, bytes.u32()?);
        Some(Self { pid, tid })
    }
}

/// What a mapping's record says about the identity of its file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileId {
    #[default]
    Unknown,
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
    BuildId(Vec<u8>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mmap {
    pub task: Task,
    /// The kernel's image or a module, which perf reports with a pid of -1.
    pub kernel: bool,
    pub start: u64,
    pub length: u64,
    pub file_offset: u64,
    pub file: FileId,
    pub executable: bool,
    pub shared: bool,
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Mmap(Box<Mmap>),
    Comm {
        task: Task,
        name: Vec<u8>,
        exec: bool,
    },
    Fork {
        task: Task,
        parent: Task,
        /// perf made the record up for a task that already ran, which inherits no mappings.
        synthesized: bool,
    },
    Exit(Task),
    Cgroup {
        id: u64,
        path: String,
    },
    /// Kernel code outside the image, such as a BPF program.
    KernelSymbol {
        start: u64,
        length: u32,
        name: String,
        removed: bool,
    },
    /// From now on this task runs on the record's CPU.
    Running(Task),
    /// A stretch of the AUX buffer is complete.
    Aux {
        offset: u64,
        size: u64,
        flags: u64,
    },
    /// This many records met a full ring buffer.
    Lost(u64),
    LostSamples {
        count: u64,
        /// Dropped on purpose, by `perf record --filter`.
        filtered: bool,
    },
    Throttle,
}

/// A change, with when and where it happened.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sideband {
    /// Zero for what perf found in place at the start, and where the event does not sample time.
    pub time: u64,
    pub cpu: Option<u32>,
    /// The task that was running.
    pub current: Option<Task>,
    pub change: Change,
}

impl Sideband {
    /// `sample_type` is that of the event that wrote the record, or 0 without `sample_id_all`.
    /// Gives `None` for other types of record, and for one that is too short for its type.
    pub fn parse(record: Record, sample_type: u64) -> Option<Self> {
        use sampled::{CPU, ID, IDENTIFIER, STREAM_ID, TID, TIME};
        let has = |bit: u64| sample_type & bit != 0;
        let words = (sample_type & (TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER)).count_ones();
        let length = record.body.len().checked_sub(8 * words as usize)?;
        let (body, trailer) = record.body.split_at(length);

        let mut trailer = Bytes(trailer);
        let current = has(TID).then(|| Task::read(&mut trailer)).flatten();
        let time = if has(TIME) { trailer.u64()? } else { 0 };
        trailer.take_items((sample_type & (ID | STREAM_ID)).count_ones().into(), 8)?;
        let cpu = has(CPU).then(|| trailer.u32()).flatten();
        let change = change(Record { body, ..record }, current)?;
        Some(Self {
            time,
            cpu,
            current,
            change,
        })
    }
}

fn change(record: Record, current: Option<Task>) -> Option<Change> {
    let flag = |bit: u16| record.misc & bit != 0;
    let mut bytes = Bytes(record.body);
    Some(match record.kind {
        kind::MMAP | kind::MMAP2 => Change::Mmap(Box::new(mmap(record)?)),
        kind::COMM => Change::Comm {
            task: Task::read(&mut bytes)?,
            name: bytes.until_nul().to_vec(),
            exec: flag(COMM_EXEC),
        },
        kind::FORK | kind::EXIT => {
            let (pids, tids) = (Task::read(&mut bytes)?, Task::read(&mut bytes)?);
            let pair = |pid, tid| Task { pid, tid };
            let (task, parent) = (pair(pids.pid, tids.pid), pair(pids.tid, tids.tid));
            match record.kind {
                kind::EXIT => Change::Exit(task),
                _ => Change::Fork {
                    task,
                    parent,
                    synthesized: flag(FORK_EXEC),
                },
            }
        }
        kind::CGROUP => Change::Cgroup {
            id: bytes.u64()?,
            path: name(bytes).text(),
        },
        kind::KSYMBOL => {
            let (start, length) = (bytes.u64()?, bytes.u32()?);
            let (_kind, flags) = (bytes.u16()?, bytes.u16()?);
            Change::KernelSymbol {
                start,
                length,
                name: name(bytes).text(),
                removed: flags & KSYMBOL_UNREGISTER != 0,
            }
        }
        kind::ITRACE_START => Change::Running(Task::read(&mut bytes)?),
        kind::SWITCH_CPU_WIDE if flag(SWITCH_OUT) => Change::Running(Task::read(&mut bytes)?),
        kind::SWITCH | kind::SWITCH_CPU_WIDE if !flag(SWITCH_OUT) => Change::Running(current?),
        kind::AUX => Change::Aux {
            offset: bytes.u64()?,
            size: bytes.u64()?,
            flags: bytes.u64()?,
        },
        kind::LOST => Change::Lost(bytes.words().nth(1)?),
        kind::LOST_SAMPLES => Change::LostSamples {
            count: bytes.u64()?,
            filtered: flag(LOST_SAMPLES_BPF),
        },
        kind::THROTTLE => Change::Throttle,
        _ => return None,
    })
}

fn name(bytes: Bytes) -> Bytes {
    Bytes(&bytes.0[..bytes.0.len().min(LONGEST_NAME)])
}

fn mmap(record: Record) -> Option<Mmap> {
    let mut bytes = Bytes(record.body);
    let mut mmap = Mmap {
        task: Task::read(&mut bytes)?,
        kernel: record.in_kernel(),
        start: bytes.u64()?,
        length: bytes.u64()?,
        file_offset: bytes.u64()?,
        executable: record.misc & MMAP_DATA == 0,
        ..Mmap::default()
    };
    if record.kind == kind::MMAP2 {
        let mut id = Bytes(bytes.take(24)?);
        mmap.file = if record.misc & MMAP_BUILD_ID != 0 {
            let length = id.take(4)?[0];
            FileId::BuildId(id.take(length.into())?.to_vec())
        } else {
            FileId::Inode {
                major: id.u32()?,
                minor: id.u32()?,
                inode: id.u64()?,
                generation: id.u64()?,
            }
        };
        let (protection, flags) = (bytes.u32()?, bytes.u32()?);
        mmap.executable |= protection & PROT_EXEC != 0;
        mmap.shared = flags & MAP_SHARED != 0;
    }
    mmap.path = OsStr::from_bytes(name(bytes).until_nul()).into();
    Some(mmap)
}
