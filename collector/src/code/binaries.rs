//! The binaries that are open for names: finding the right file, and closing idle ones.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use procfs::process::{MMapPath, Process};
use rustix::fs::{MemfdFlags, memfd_create};

use super::binary::{Binary, Contents};
use super::elf::{build_id_path, is_recorded_id};
use super::event::VDSO;
use super::file::{MappedFile, changed_after};
use super::machine::Machine;
use super::open::{Handle, Held};
use crate::recording::sideband::FileId;
use crate::sys::bpf::release_free_memory;

const MAX_BYTES: u64 = 48 << 20;

/// An open file keeps its file system from being unmounted.
const MAX_IDLE: Duration = Duration::from_secs(60);

struct Entry {
    /// Nothing if the file could not be found, or is not the one that was mapped.
    binary: Option<Binary>,
    used: Instant,
    /// Keeps its serial number for the next process that maps it.
    _file: Arc<MappedFile>,
}

#[derive(Default)]
pub struct Binaries {
    by_serial: HashMap<u64, Entry>,
}

impl Binaries {
    /// Calls `read` with the binary, which `pid` has mapped.
    pub fn with<T>(
        &mut self,
        file: &Arc<MappedFile>,
        pid: u32,
        machine: &Machine,
        read: impl FnOnce(&mut Binary) -> Option<T>,
    ) -> Option<T> {
        let used = Instant::now();
        let mut grew = false;
        let entry = self.by_serial.entry(file.serial).or_insert_with(|| {
            grew = true;
            let binary = open(file, pid, machine);
            Entry {
                binary,
                used,
                _file: file.clone(),
            }
        });
        entry.used = used;
        entry.binary.take_if(|binary| !binary.is_intact());
        let found = entry.binary.as_mut().and_then(|binary| {
            let before = binary.bytes();
            let found = read(binary);
            grew |= binary.bytes() > before;
            found
        });
        if grew {
            self.shrink();
        }
        found
    }

    /// Closes the least recently used, but never the last one.
    fn shrink(&mut self) {
        let limit = (Held::limit() / 4).clamp(1, 512);
        let bytes = |entry: &Entry| entry.binary.as_ref().map_or(0, Binary::bytes);
        while self.by_serial.len() > limit
            || self.by_serial.len() > 1
                && self.by_serial.values().map(bytes).sum::<u64>() > MAX_BYTES
        {
            let oldest = self.by_serial.iter().min_by_key(|(_, entry)| entry.used);
            let serial = *oldest.expect("there are several").0;
            self.by_serial.remove(&serial);
        }
    }

    /// Returns the files that were not found, which get another chance through another process.
    pub fn close_idle(&mut self) -> HashSet<u64> {
        let missing = self.by_serial.extract_if(|_, it| it.binary.is_none());
        let missing = missing.map(|(serial, _)| serial).collect();
        if self
            .by_serial
            .extract_if(|_, it| it.used.elapsed() > MAX_IDLE)
            .count()
            > 0
        {
            release_free_memory();
        }
        missing
    }
}

fn open(file: &MappedFile, pid: u32, machine: &Machine) -> Option<Binary> {
    if !file.has_code() {
        return None;
    }
    let is_vdso = file.path == Path::new(VDSO);
    let (contents, root) = if machine.live {
        let opened = if is_vdso { own_vdso() } else { file.open(pid) };
        (Contents::read(opened?)?, Handle::root_of(pid))
    } else {
        (open_recorded(file, is_vdso, machine)?, None)
    };
    let root = root.or_else(|| Handle::at("/"));
    Some(Binary::new(contents, &file.path, root.as_ref()))
}

fn open_recorded(file: &MappedFile, is_vdso: bool, machine: &Machine) -> Option<Contents> {
    let at_path = || Handle::at("/")?.find(&file.path);
    let Some(build_id) = recorded_build_id(file, machine) else {
        let handle = at_path().filter(|_| machine.local)?;
        let metadata = handle.metadata()?;
        let changed = machine
            .written
            .is_some_and(|time| changed_after(&metadata, time));
        return Contents::read(
            handle
                .read()
                .filter(|_| file.is_inode(&handle, &metadata) && !changed)?,
        );
    };
    let matching = |file: Option<File>| {
        let contents = Contents::read(file?)?;
        is_recorded_id(build_id, contents.elf.build_id.as_ref()?).then_some(contents)
    };
    let (here, cached) = match is_vdso {
        true => (own_vdso(), "vdso"),
        false => (at_path().and_then(|handle| handle.read()), "elf"),
    };
    matching(here).or_else(|| matching(in_perf_cache(build_id, cached)))
}

pub fn recorded_build_id<'a>(file: &'a MappedFile, machine: &'a Machine) -> Option<&'a [u8]> {
    match &file.id {
        FileId::BuildId(id) if !id.is_empty() => Some(id),
        _ => machine.build_ids.get(&file.path).map(Vec::as_slice),
    }
}

/// `perf record` and `perf archive` keep copies of what a recording needs under `~/.debug`.
pub fn in_perf_cache(build_id: &[u8], name: &str) -> Option<File> {
    let cache = PathBuf::from(std::env::var_os("HOME")?).join(".debug");
    Handle::at(cache.join(build_id_path(build_id)).join(name))?.read()
}

/// The kernel gives every 64-bit process the same one.
fn own_vdso() -> Option<File> {
    let process = Process::myself().ok()?;
    let mut maps = process.maps().ok()?.into_iter();
    let (start, end) = maps.find(|map| map.pathname == MMapPath::Vdso)?.address;
    let mut image = vec![0; (end - start) as usize];
    process.mem().ok()?.read_exact_at(&mut image, start).ok()?;
    let mut copy = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    copy.write_all(&image).ok()?;
    Some(copy)
}
