//! Gives places their names, and remembers the recent ones.

use std::sync::Arc;

use hashbrown::HashMap;

use super::binaries::{Binaries, recorded_build_id};
use super::elf::hex;
use super::event::VDSO;
use super::file::MappedFile;
use super::jit::{Home, PerfMaps};
use super::kernel::{KERNEL, Kernel, KernelChanges};
use super::machine::Machine;
use super::space::Backing;

/// The remembered names are dropped when they take this much.
const MAX_CACHED_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 160;

/// An address, with all that it takes to name it.
#[derive(Clone, Debug)]
pub enum Place {
    /// Nothing was mapped there, or more than one thing was.
    Unknown,
    Kernel(u64),
    User {
        pid: u32,
        address: u64,
        backing: Backing,
    },
    /// A function in a perf map.
    Generated(Arc<str>),
}

impl Place {
    /// Whether no other process can reach this memory.
    pub fn is_private(&self) -> bool {
        matches!(self, Self::User { backing, .. } if backing.is_private())
    }

    /// A nearby address in the same mapping. `distance` wraps.
    pub fn moved_by(&self, distance: u64) -> Self {
        let mut moved = self.clone();
        if let Self::Kernel(address) | Self::User { address, .. } = &mut moved {
            *address = address.wrapping_add(distance);
        }
        moved
    }

    /// The process, the file and the offset in it.
    fn in_file(&self) -> Option<(u32, &Arc<MappedFile>, u64)> {
        match self {
            Self::User {
                pid,
                address,
                backing: Backing::File { file, bias },
            } => {
                // A 32-bit process has a vDSO that is not ours.
                let foreign = address >> 32 == 0 && *file.label == *VDSO;
                (!foreign).then_some((*pid, file, address.wrapping_add(*bias)))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CodeName {
    /// The function, or else the file and the offset in it.
    pub symbol: Option<Arc<str>>,
    pub dso: Option<Arc<str>>,
    /// Only of code without a name, which can then be named elsewhere. On named code it would keep
    /// two builds of a function from being compared.
    pub build_id: Option<Arc<str>>,
}

impl CodeName {
    fn new(symbol: Option<String>, dso: Arc<str>, offset: u64, build_id: Option<&[u8]>) -> Self {
        Self {
            build_id: build_id
                .filter(|_| symbol.is_none())
                .map(|id| hex(id).into()),
            symbol: Some(
                symbol
                    .unwrap_or_else(|| format!("{dso}+{offset:#x}"))
                    .into(),
            ),
            dso: Some(dso),
        }
    }
}

/// A file's serial number, or none for the kernel, and an offset.
type Spot = (Option<u64>, u64);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Text {
    SourceLine,
    Global,
}

#[derive(Default)]
struct Cache {
    code: HashMap<Spot, CodeName>,
    /// Source lines and globals.
    texts: HashMap<(Spot, Text), Option<Arc<str>>>,
    bytes: usize,
}

impl Cache {
    fn make_room(&mut self, text: &Option<Arc<str>>) {
        if self.bytes > MAX_CACHED_BYTES {
            *self = Self::default();
        }
        self.bytes += ENTRY_BYTES + text.as_ref().map_or(0, |text| text.len());
    }
}

struct Labels {
    anonymous: Arc<str>,
    shared: Arc<str>,
    heap: Arc<str>,
    stack: Arc<str>,
    kernel: Arc<str>,
    generated: Arc<str>,
}

impl Default for Labels {
    fn default() -> Self {
        Self {
            anonymous: "[anon]".into(),
            shared: "[anon shared]".into(),
            heap: "[heap]".into(),
            stack: "[stack]".into(),
            kernel: KERNEL.into(),
            generated: "[jit]".into(),
        }
    }
}

#[derive(Default)]
pub struct Naming {
    pub kernel: Kernel,
    pub(super) binaries: Binaries,
    perf_maps: PerfMaps,
    cache: Cache,
    labels: Labels,
}

impl Naming {
    /// Lets go of what is idle or may be out of date.
    pub fn refresh(&mut self) {
        self.perf_maps.refresh();
        if self.kernel.forget_removed() {
            self.forget_kernel_names();
        }
        let missing = self.binaries.close_idle();
        if !missing.is_empty() {
            let found = |(file, _): &Spot| file.is_none_or(|serial| !missing.contains(&serial));
            self.cache.code.retain(|spot, _| found(spot));
            self.cache.texts.retain(|(spot, _), _| found(spot));
        }
    }

    pub fn refresh_kernel(&mut self, changes: KernelChanges) {
        if self.kernel.refresh(changes) {
            self.forget_kernel_names();
        }
    }

    fn forget_kernel_names(&mut self) {
        self.cache.code.retain(|(file, _), _| file.is_some());
    }

    pub fn generated(&mut self, home: &Arc<Home>, address: u64) -> Option<Arc<str>> {
        self.perf_maps.name(home, address).map(Arc::from)
    }

    pub fn code(&mut self, place: &Place, machine: &Machine) -> CodeName {
        let spot = match (place, place.in_file()) {
            (_, Some((_, file, offset))) => (Some(file.serial), offset),
            (Place::Kernel(address), _) => (None, *address),
            _ => {
                let symbol = match place {
                    Place::Generated(name) => Some(name.clone()),
                    _ => None,
                };
                let (dso, build_id) = (self.mapping(place), None);
                return CodeName {
                    symbol,
                    dso,
                    build_id,
                };
            }
        };
        if let Some(name) = self.cache.code.get(&spot) {
            return name.clone();
        }
        let name = match place.in_file() {
            Some((pid, file, offset)) => {
                let (symbol, found_id) = (self.binaries)
                    .with(file, pid, machine, |binary| {
                        Some((
                            binary.function(offset),
                            binary.build_id().map(<[u8]>::to_vec),
                        ))
                    })
                    .unwrap_or_default();
                let build_id = found_id.as_deref().or(recorded_build_id(file, machine));
                CodeName::new(symbol, file.name.clone(), offset, build_id)
            }
            None => {
                let name = self.kernel.name(spot.1, machine);
                let symbol = name.symbol.map(|(symbol, _)| symbol);
                CodeName::new(
                    symbol,
                    name.object.into(),
                    name.object_offset,
                    name.build_id.as_deref(),
                )
            }
        };
        self.cache.make_room(&name.symbol);
        self.cache.code.insert(spot, name.clone());
        name
    }

    /// Opens no file.
    pub fn dso(&mut self, place: &Place, machine: &Machine) -> Option<Arc<str>> {
        match (place, place.in_file()) {
            (_, Some((_, file, _))) => Some(file.name.clone()),
            (Place::Kernel(address), _) if !machine.live => {
                Some(self.kernel.recorded_object(*address).into())
            }
            _ => self.code(place, machine).dso,
        }
    }

    pub fn source_line(&mut self, place: &Place, machine: &Machine) -> Option<Arc<str>> {
        self.text(place, Text::SourceLine, machine)
    }

    pub fn data_symbol(&mut self, place: &Place, machine: &Machine) -> Option<Arc<str>> {
        match place {
            Place::Kernel(address) => {
                Some(with_offset(self.kernel.variable(*address, machine)?).into())
            }
            _ => self.text(place, Text::Global, machine),
        }
    }

    fn text(&mut self, place: &Place, kind: Text, machine: &Machine) -> Option<Arc<str>> {
        let (pid, file, offset) = place.in_file().filter(|(_, file, _)| file.has_code())?;
        let key = ((Some(file.serial), offset), kind);
        if let Some(text) = self.cache.texts.get(&key) {
            return text.clone();
        }
        let text = self.binaries.with(file, pid, machine, |binary| match kind {
            Text::SourceLine => binary.source_line(offset),
            Text::Global => binary.variable(offset).map(with_offset),
        });
        let text = text.map(Arc::from);
        self.cache.make_room(&text);
        self.cache.texts.insert(key, text.clone());
        text
    }

    pub fn mapping(&self, place: &Place) -> Option<Arc<str>> {
        let label = match place {
            Place::Unknown => return None,
            Place::Kernel(_) => &self.labels.kernel,
            Place::Generated(_) => &self.labels.generated,
            Place::User { backing, .. } => match backing {
                Backing::Unknown => return None,
                Backing::Anonymous => &self.labels.anonymous,
                Backing::SharedAnonymous => &self.labels.shared,
                Backing::Heap => &self.labels.heap,
                Backing::Stack => &self.labels.stack,
                Backing::Special(name) => name,
                Backing::File { file, .. } => &file.label,
            },
        };
        Some(label.clone())
    }
}

fn with_offset((name, offset): (String, u64)) -> String {
    format!("{name}+{offset:#x}")
}
