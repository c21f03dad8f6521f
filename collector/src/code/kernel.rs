//! Names for addresses in the kernel and its modules, running or recorded.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::binaries::in_perf_cache;
use super::elf::{build_id_in_notes, is_recorded_id};
use super::kallsyms::Kallsyms;
use super::machine::Machine;
use crate::recording::sideband::{Change, FileId, Mmap};
use crate::sys::bpf::release_free_memory;

pub const KERNEL: &str = "[kernel]";
const RECORDED_IMAGE: &str = "[kernel.kallsyms]";
const MAX_REGIONS: usize = 1 << 16;

#[derive(Debug, Default)]
pub struct KernelName {
    /// With the distance from its start.
    pub symbol: Option<(String, u64)>,
    /// `[kernel]`, or a module's name in brackets.
    pub object: String,
    pub object_offset: u64,
    pub build_id: Option<Vec<u8>>,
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
    Generated(String),
}

#[derive(Default)]
pub struct Kernel {
    regions: BTreeMap<u64, (Region, Option<Vec<u8>>)>,
    /// Read when first needed, which takes some 40 ms.
    table: Option<Table>,
    with_data: bool,
}

struct Table {
    symbols: Kallsyms,
    /// Whether these are the running kernel's.
    running: bool,
    build_id: Option<Vec<u8>>,
    modules: Vec<(String, u64)>,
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
        static EXPLAINED: Once = Once::new();
        let table = Self::new(File::open("/proc/kallsyms").ok(), true, with_data);
        if table.symbols.is_empty() {
            EXPLAINED.call_once(|| {
                crate::notice(
                    "/proc/kallsyms shows no addresses, so kernel code has no names. That takes \
                     CAP_SYSLOG, and kernel.kptr_restrict below 2",
                );
            });
        }
        table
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
            } => (
                *start,
                u64::from(*length),
                Kind::Generated(name.clone()),
                &FileId::Unknown,
            ),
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
    pub fn refresh(&mut self, generated_code: bool) -> bool {
        let Some(table) = self.table.as_mut().filter(|table| !table.stale) else {
            return false;
        };
        table.stale = generated_code || table.modules != loaded_modules();
        table.stale
    }

    /// A variable, and the distance from its start.
    pub fn variable(&mut self, address: u64, machine: &Machine) -> Option<(String, u64)> {
        if !self.with_data {
            (self.with_data, self.table) = (true, None);
        }
        self.name(address, machine).symbol
    }

    pub fn name(&mut self, address: u64, machine: &Machine) -> KernelName {
        if !machine.live {
            return self.recorded_name(address, machine);
        }
        self.table
            .take_if(|it| it.stale && !it.symbols.in_image(address));
        let table = self
            .table
            .get_or_insert_with(|| Table::running(self.with_data));
        let symbol = table.symbols.find(address);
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
            self.table = Some(Table::recorded(image_id().as_deref(), self.with_data));
        }
        let table = self.table.as_ref().expect("it was just read");
        let mut name = KernelName {
            object: KERNEL.to_owned(),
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
                name.object = format!("[{module}]");
                name.object_offset = address - start;
                name.build_id = build_id.map(<[u8]>::to_vec).or_else(|| listed(path));
                let notes = format!("/sys/module/{module}/notes/.note.gnu.build-id");
                let same = |id: &Vec<u8>| table.running && is_id_at(id, &notes);
                let loaded = table.modules.iter().find(|(loaded, _)| *loaded == module);
                let now = loaded.filter(|_| name.build_id.as_ref().is_some_and(same));
                let moved = now.map(|(_, now)| now.wrapping_add(name.object_offset));
                name.symbol = find(moved, Some(&name.object));
            }
            Kind::Generated(symbol) => name.symbol = Some((symbol.clone(), address - start)),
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

/// Each module's name and address.
fn loaded_modules() -> Vec<(String, u64)> {
    let module = |line: &str| {
        let mut words = line.split(' ');
        let name = words.next()?.to_owned();
        let address = words.nth(4)?.strip_prefix("0x")?;
        Some((name, u64::from_str_radix(address, 16).ok()?))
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
