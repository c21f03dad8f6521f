//! Names for addresses in the kernel and its modules, running or recorded.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::thread::{self, JoinHandle};

use super::binaries::in_perf_cache;
use super::elf::{build_id_in_notes, is_recorded_id};
use super::kallsyms::{Kallsyms, KernelSymbol};
use super::machine::Machine;
use crate::recording::sideband::{Change, FileId, Mmap};
use crate::sys::bpf::release_free_memory;

pub const KERNEL: &str = "[kernel]";
const RECORDED_IMAGE: &str = "[kernel.kallsyms]";
const MAX_REGIONS: usize = 1 << 16;
/// The kernel's `KSYM_NAME_LEN`.
const MAX_NAME_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct KernelName {
    /// With the distance from its start.
    pub symbol: Option<(String, u64)>,
    /// `[kernel]`, or a module's name in brackets.
    pub object: String,
    pub object_offset: u64,
    pub build_id: Option<Vec<u8>>,
}

/// What the running kernel has done to code of its own making, such as BPF programs.
#[derive(Default)]
pub struct KernelChanges {
    any: bool,
    removed: Vec<Range<u64>>,
}

impl KernelChanges {
    pub fn note(&mut self, code: Range<u64>, removed: bool) {
        self.any = true;
        if removed && self.removed.len() < MAX_REGIONS {
            self.removed.push(code);
        }
    }
}

/// Part of a recorded kernel.
struct Region {
    end: u64,
    kind: Kind,
}

enum Kind {
    /// The symbol `anchor` lay at `address`.
    Image {
        anchor: String,
        address: u64,
    },
    Module(PathBuf),
    /// Without a name if different code has lain there.
    Generated(Option<String>),
}

#[derive(Default)]
pub struct Kernel {
    regions: BTreeMap<u64, (Region, Option<Vec<u8>>)>,
    /// Read when first needed, which takes some 40 ms.
    table: Option<Table>,
    /// The table of a recorded kernel with this build id, while it is read beside the samples.
    coming: Option<(Vec<u8>, JoinHandle<Table>)>,
    with_data: bool,
    /// Code that has gone since the last samples were named, and before that. Samples from there
    /// cannot be told from those of what took its place.
    removed: [Vec<Range<u64>>; 2],
}

struct Table {
    symbols: Kallsyms,
    /// Whether these are the running kernel's.
    running: bool,
    build_id: Option<Vec<u8>>,
    modules: Vec<(String, Range<u64>)>,
    /// Whether modules or BPF programs have come or gone since it was read.
    stale: bool,
}

impl Table {
    fn new(file: Option<File>, running: bool, with_data: bool) -> Self {
        let parse = |file| Kallsyms::parse(BufReader::with_capacity(1 << 16, file), with_data);
        let (modules, symbols) = (loaded_modules(), file.map(parse).unwrap_or_default());
        release_free_memory();
        Self {
            modules,
            symbols,
            running,
            build_id: build_id_at("/sys/kernel/notes"),
            stale: false,
        }
    }

    fn running(with_data: bool) -> Self {
        Self::new(File::open("/proc/kallsyms").ok(), true, with_data)
    }

    fn explained(self) -> Self {
        static EXPLAINED: Once = Once::new();
        if self.running && self.symbols.is_empty() {
            EXPLAINED.call_once(|| {
                crate::notice(
                    "/proc/kallsyms shows no addresses, so kernel code has no names. That takes \
                     CAP_SYSLOG, and kernel.kptr_restrict below 2",
                );
            });
        }
        self
    }

    fn recorded(build_id: Option<&[u8]>, with_data: bool) -> Self {
        match build_id {
            Some(id) if is_id_at(id, "/sys/kernel/notes") => Self::running(with_data),
            id => Self::new(
                id.and_then(|id| in_perf_cache(id, "kallsyms")),
                false,
                with_data,
            ),
        }
    }
}

impl Kernel {
    pub fn apply(&mut self, change: &Change) {
        let (start, length, kind, id) = match change {
            Change::Mmap(mmap) if mmap.kernel => {
                (mmap.start, mmap.length, kind_of(mmap), &mmap.file)
            }
            Change::KernelSymbol {
                start,
                length,
                name,
                removed: false,
            } => {
                let name = Some(name.clone()).filter(|name| match self.regions.get(start) {
                    Some((
                        Region {
                            kind: Kind::Generated(earlier),
                            ..
                        },
                        _,
                    )) => earlier.as_ref() == Some(name),
                    _ => name.len() < MAX_NAME_BYTES,
                });
                (
                    *start,
                    u64::from(*length),
                    Kind::Generated(name),
                    &FileId::Unknown,
                )
            }
            _ => return,
        };
        let build_id = match id {
            FileId::BuildId(id) => Some(id.clone()),
            _ => None,
        };
        if self.regions.len() < MAX_REGIONS {
            let end = start.saturating_add(length);
            self.regions.insert(start, (Region { end, kind }, build_id));
        }
    }

    /// On every 64-bit architecture the kernel has the upper half. A recording tells of others.
    pub fn holds(&self, address: u64) -> bool {
        let recorded = || self.region(address).is_some_and(|(start, ..)| start != 0);
        address >> 63 == 1 || (address >> 32 == 0 && recorded())
    }

    fn region(&self, address: u64) -> Option<(u64, &Region, Option<&[u8]>)> {
        let (&start, (region, id)) = self.regions.range(..=address).next_back()?;
        (address < region.end).then_some((start, region, id.as_deref()))
    }

    /// Returns whether names from outside the running kernel's image have just gone out of date.
    pub fn refresh(&mut self, mut changes: KernelChanges) -> bool {
        if let Some(table) = &mut self.table {
            let modules = loaded_modules();
            changes.any |= modules != table.modules;
            let earlier = std::mem::replace(&mut table.modules, modules).into_iter();
            let unloaded = earlier.filter(|it| !table.modules.contains(it));
            changes.removed.extend(unloaded.map(|(_, code)| code));
            table.stale |= changes.any;
        }
        self.removed[0].extend(changes.removed);
        changes.any
    }

    /// The samples so far have their names. Returns whether some addresses may have names again.
    pub fn forget_removed(&mut self) -> bool {
        self.removed.swap(0, 1);
        !std::mem::take(&mut self.removed[0]).is_empty()
    }

    /// A variable, and the distance from its start.
    pub fn variable(&mut self, address: u64, machine: &Machine) -> Option<(String, u64)> {
        if !self.with_data {
            (self.with_data, self.table, self.coming) = (true, None, None);
        }
        let symbol = self.name(address, machine).symbol;
        symbol.filter(|_| (self.table.as_ref()).is_some_and(|it| it.symbols.has_variables))
    }

    pub fn name(&mut self, address: u64, machine: &Machine) -> KernelName {
        if !machine.live {
            return self.recorded_name(address, machine);
        }
        self.table
            .take_if(|it| it.stale && !it.symbols.in_image(address));
        let table = self
            .table
            .get_or_insert_with(|| Table::running(self.with_data).explained());
        let is_removed = self
            .removed
            .iter()
            .flatten()
            .any(|it| it.contains(&address));
        // Code that the kernel does not list may follow a module's last function.
        let is_past_its_module = |symbol: &KernelSymbol| {
            let module = symbol.module.map(|it| it.trim_matches(['[', ']']));
            let loaded = table
                .modules
                .iter()
                .find(|(name, _)| Some(&**name) == module);
            let start = address - symbol.offset;
            loaded.is_some_and(|(_, it)| it.contains(&start) && !it.contains(&address))
        };
        let symbol = table.symbols.find(address);
        let symbol = symbol.filter(|it| !is_removed && !is_past_its_module(it));
        KernelName {
            object: symbol
                .as_ref()
                .and_then(|it| it.module)
                .unwrap_or(KERNEL)
                .to_owned(),
            symbol: symbol.map(|it| (it.name.to_owned(), it.offset)),
            object_offset: address,
            build_id: table.build_id.clone(),
        }
    }

    /// Starts on a recorded kernel's symbols, which would otherwise hold up a short report.
    pub fn read_ahead(&mut self, machine: &Machine) {
        if let Some(id) = machine.build_ids.get(Path::new(RECORDED_IMAGE)).cloned() {
            let wanted = id.clone();
            let reader =
                thread::Builder::new().spawn(move || Table::recorded(Some(&wanted), false));
            self.coming = reader.ok().map(|reader| (id, reader));
        }
    }

    /// `[kernel]`, or a module's name in brackets. A recording tells that without any symbols.
    pub fn recorded_object(&self, address: u64) -> Cow<'static, str> {
        match self.region(address).map(|(_, region, _)| &region.kind) {
            Some(Kind::Module(path)) => format!("[{}]", module_name(path)).into(),
            _ => KERNEL.into(),
        }
    }

    fn recorded_name(&mut self, address: u64, machine: &Machine) -> KernelName {
        let listed = |path: &Path| machine.build_ids.get(path).cloned();
        let image_id = || {
            let mut regions = self.regions.values();
            let image = regions.find(|(region, _)| matches!(region.kind, Kind::Image { .. }));
            image
                .and_then(|(_, id)| id.clone())
                .or_else(|| listed(RECORDED_IMAGE.as_ref()))
        };
        if self.table.is_none() {
            let id = image_id();
            let coming = self.coming.take().filter(|it| Some(&it.0) == id.as_ref());
            let table = coming.and_then(|(_, reader)| reader.join().ok());
            let table = table.unwrap_or_else(|| Table::recorded(id.as_deref(), self.with_data));
            self.table = Some(table.explained());
        }
        let table = self.table.as_ref().expect("it was just read");
        let mut name = KernelName {
            object: self.recorded_object(address).into_owned(),
            object_offset: address,
            ..KernelName::default()
        };
        let find = |address: Option<u64>, module: Option<&str>| {
            let symbol = table
                .symbols
                .find(address?)
                .filter(|it| it.module == module)?;
            Some((symbol.name.to_owned(), symbol.offset))
        };
        let Some((start, region, build_id)) = self.region(address) else {
            return name;
        };
        match &region.kind {
            Kind::Image {
                anchor,
                address: then,
            } => {
                // Each boot puts the image somewhere else.
                name.object_offset = address.wrapping_sub(*then);
                name.build_id = image_id();
                let now = table.symbols.anchor(anchor);
                name.symbol = find(now.map(|now| now.wrapping_add(name.object_offset)), None);
            }
            Kind::Module(path) => {
                let module = module_name(path);
                name.object_offset = address - start;
                name.build_id = build_id.map(<[u8]>::to_vec).or_else(|| listed(path));
                let notes = format!("/sys/module/{module}/notes/.note.gnu.build-id");
                let same = |id: &Vec<u8>| table.running && is_id_at(id, &notes);
                let loaded = table.modules.iter().find(|(loaded, _)| *loaded == module);
                let now = loaded.filter(|_| name.build_id.as_ref().is_some_and(same));
                let moved = now.map(|(_, now)| now.start.wrapping_add(name.object_offset));
                name.symbol = find(moved, Some(&name.object));
            }
            Kind::Generated(symbol) => name.symbol = symbol.clone().map(|it| (it, address - start)),
        }
        name
    }
}

fn kind_of(mmap: &Mmap) -> Kind {
    match mmap.path.to_string_lossy().strip_prefix(RECORDED_IMAGE) {
        Some(anchor) => Kind::Image {
            anchor: anchor.to_owned(),
            address: mmap.file_offset,
        },
        None => Kind::Module(mmap.path.clone()),
    }
}

/// From `/lib/modules/.../snd-timer.ko.xz` or `[snd_timer]`.
fn module_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split(".ko").next().unwrap_or_default();
    stem.trim_matches(['[', ']']).replace('-', "_")
}

/// Each module's name, and its size from the start of its code. Since Linux 6.4 that counts data
/// which lies elsewhere.
fn loaded_modules() -> Vec<(String, Range<u64>)> {
    let module = |line: &str| {
        let mut words = line.split(' ');
        let (name, size) = (words.next()?.to_owned(), words.next()?.parse().ok()?);
        let start = u64::from_str_radix(words.nth(3)?.strip_prefix("0x")?, 16).ok()?;
        Some((name, start..start.saturating_add(size)))
    };
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().filter_map(module).collect()
}

fn build_id_at(notes: &str) -> Option<Vec<u8>> {
    build_id_in_notes(&fs::read(notes).ok()?)
}

fn is_id_at(recorded: &[u8], notes: &str) -> bool {
    build_id_at(notes).is_some_and(|actual| is_recorded_id(recorded, &actual))
}
