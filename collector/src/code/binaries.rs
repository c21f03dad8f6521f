//! The binaries that are open for names: finding the right file, and closing idle ones.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use procfs::process::{MMapPath, Process};

use super::binary::{Binary, Contents};
use super::elf::{build_id_path, is_recorded_id};
use super::event::VDSO;
use super::file::{MappedFile, changed_after};
use super::machine::Machine;
use super::open::{Handle, Held};
use super::section::in_memory;
use crate::recording::sideband::FileId;
use crate::sys::bpf::release_free_memory;

/// What the tables may take, not counting those in use, and in all. Closing one that is in use
/// means reading it again at once.
const RESTING_BYTES: usize = 48 << 20;
const MAX_BYTES: usize = 192 << 20;
const IN_USE: Duration = Duration::from_secs(2);

/// An open file keeps its file system from being unmounted.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// How long files may hold up a live collection between two drains. Any user can run any number of
/// large programs.
pub const PATIENCE: Duration = Duration::from_secs(5);

struct Entry {
    /// Nothing if the file could not be found, or is not the one that was mapped.
    binary: Option<Binary>,
    used: Instant,
    /// Keeps its serial number for the next process that maps it.
    _file: Arc<MappedFile>,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.binary.as_ref().map_or(0, Binary::bytes)
    }
}

#[derive(Default)]
pub struct Binaries {
    by_serial: HashMap<u64, Entry>,
    /// The time spent reading since [`Self::close_idle`], and the files that it left no time for.
    pub(super) spent: Duration,
    put_off: HashSet<u64>,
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
        if !file.has_code() {
            return None;
        }
        if machine.live && self.spent > PATIENCE {
            self.put_off.insert(file.serial);
            return None;
        }
        let began = Instant::now();
        let before = self.by_serial.get(&file.serial).map(Entry::bytes);
        let entry = self.by_serial.entry(file.serial).or_insert_with(|| Entry {
            binary: open(file, pid, machine),
            used: began,
            _file: file.clone(),
        });
        let found = entry.binary.as_mut().and_then(read);
        // Checked afterwards, since a write may come in mid-read.
        let spoiled = entry
            .binary
            .take_if(|it| found.is_some() && !it.is_intact());
        entry.used = Instant::now();
        self.spent += entry.used - began;
        if Some(entry.bytes()) > before {
            self.shrink();
        }
        found.filter(|_| spoiled.is_none())
    }

    /// Closes the least recently used, but never the last one.
    fn shrink(&mut self) {
        let limit = (Held::limit() / 4).clamp(1, 512);
        while self.by_serial.len() > 1 {
            let bytes: usize = self.by_serial.values().map(Entry::bytes).sum();
            if bytes <= RESTING_BYTES && self.by_serial.len() <= limit {
                break;
            }
            let oldest = self.by_serial.iter().min_by_key(|(_, entry)| entry.used);
            let (&serial, oldest) = oldest.expect("there are several");
            if oldest.used.elapsed() < IN_USE && bytes <= MAX_BYTES && self.by_serial.len() <= limit
            {
                break;
            }
            self.by_serial.remove(&serial);
        }
    }

    /// Returns the files that gave no names, which get another chance, perhaps through another
    /// process.
    pub fn close_idle(&mut self) -> HashSet<u64> {
        static EXPLAINED: Once = Once::new();
        if !self.put_off.is_empty() {
            EXPLAINED.call_once(|| {
                crate::notice("reading symbols took too long, so some code shows as file+offset");
            });
        }
        self.spent = Duration::ZERO;
        let missing = self.by_serial.extract_if(|_, it| it.binary.is_none());
        let missing = missing.map(|(serial, _)| serial);
        let unnamed = missing.chain(self.put_off.drain()).collect();
        let open = self.by_serial.len();
        self.by_serial.retain(|_, it| it.used.elapsed() < MAX_IDLE);
        self.shrink();
        if self.by_serial.len() < open {
            release_free_memory();
        }
        unnamed
    }
}

fn open(file: &MappedFile, pid: u32, machine: &Machine) -> Option<Binary> {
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
    in_memory(&*image)
}
