//! An ELF file's functions and variables by address. Names stay in the file until asked for.

use std::cmp::Reverse;
use std::fmt::{self, Write};
use std::io::{BufReader, Read};

use object::Endianness;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;

use super::binary::Contents;
use super::elf::Elf;
use super::section::Section;

/// Longer names are cut, so that a few of them cannot fill the memory.
pub const MAX_NAME_BYTES: usize = 2048;
const MAX_SYMBOLS: u64 = 4 << 20;
/// How many symbols below an address are looked at. Some are aliases, or lie inside another.
const MAX_CANDIDATES: usize = 16;

struct Entry {
    address: u64,
    size: u32,
    name: u32,
    /// Of several names for one address, the greatest is the one that callers know.
    rank: u8,
}

pub struct Symbols {
    /// In order of address.
    entries: Vec<Entry>,
    names: Section,
}

impl Symbols {
    pub fn read(Contents { file, elf, .. }: &Contents) -> Option<Self> {
        let table = elf.symtab.as_ref().or(elf.dynsym.as_ref())?;
        let section = Section::open(file, &table.entries)?;
        let mut entries = match elf.is_64_bit {
            true => entries::<Sym64<Endianness>>(section, elf),
            false => entries::<Sym32<Endianness>>(section, elf),
        }?;
        entries.sort_unstable_by_key(|it| (it.address, Reverse((it.size, it.rank)), it.name));
        entries.dedup_by(|it, best| {
            it.address == best.address && (it.size, it.rank) < (best.size, best.rank)
        });
        // Assembly code often states no size. Exported symbols are too sparse to guess it from.
        let mut next = u64::MAX;
        for aliases in entries.chunk_by_mut(|a, b| a.address == b.address).rev() {
            let address = aliases[0].address;
            if aliases[0].size == 0
                && elf.symtab.is_some()
                && let Some(section) = elf.code_section(address)
            {
                let size = saturated(section.end.min(next) - address);
                aliases.iter_mut().for_each(|it| it.size = size);
            }
            next = address;
        }
        entries.shrink_to_fit();
        let names = Section::open(file, &table.names)?;
        Some(Self { entries, names })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.entries) + self.names.unpacked_bytes
    }

    /// The demangled name of what covers `address`, and the distance from its start.
    pub fn find(&self, address: u64) -> Option<(String, u64)> {
        let started = self.entries.partition_point(|it| it.address <= address);
        let nearest = self.entries[..started].iter().rev().take(MAX_CANDIDATES);
        let mut covering = nearest
            .filter(|it| address - it.address < it.size.into())
            .peekable();
        let start = covering.peek()?.address;
        let aliases = covering.take_while(|it| it.address == start);
        let names = aliases.filter_map(|it| self.names.string(it.name.into()));
        // As perf chooses, which also makes two builds agree.
        let underscores = |name: &[u8]| name.iter().take_while(|&&it| it == b'_').count();
        let name = names.min_by_key(|it| (underscores(it), Reverse(it.len()), it.clone()))?;
        Some((demangled(&String::from_utf8_lossy(&name)), address - start))
    }
}

fn entries<S: Sym<Endian = Endianness>>(section: Section, elf: &Elf) -> Option<Vec<Entry>> {
    let count = Some(section.size() / size_of::<S>() as u64).filter(|&it| it <= MAX_SYMBOLS)?;
    let mut reader = BufReader::with_capacity(1 << 16, section);
    let (mut entries, mut words) = (Vec::new(), [0_u64; 3]);
    for _ in 0..count {
        let bytes = &mut bytemuck::bytes_of_mut(&mut words)[..size_of::<S>()];
        reader.read_exact(bytes).ok()?;
        let (symbol, _) = object::pod::from_bytes::<S>(bytes).ok()?;
        let kinds = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_OBJECT];
        let nowhere = [elf::SHN_UNDEF, elf::SHN_ABS];
        if kinds.contains(&symbol.st_type()) && !nowhere.contains(&symbol.st_shndx(elf.endian)) {
            entries.push(Entry {
                address: symbol.st_value(elf.endian).into(),
                size: saturated(symbol.st_size(elf.endian).into()),
                name: symbol.st_name(elf.endian),
                rank: u8::from(!symbol.is_local()) + u8::from(symbol.st_bind() == elf::STB_GLOBAL),
            });
        }
    }
    Some(entries)
}

fn saturated(size: u64) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}

/// Refuses more than a name may hold. A short C++ symbol can stand for a text of any length.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(MAX_NAME_BYTES - self.0.len());
        self.0.push_str(&text[..fitting]);
        (fitting == text.len()).then_some(()).ok_or(fmt::Error)
    }
}

pub fn demangled(symbol: &str) -> String {
    let mut name = Bounded::default();
    // A symbol's version follows its name, as in `memcpy@@GLIBC_2.14`.
    let mangled = symbol.split('@').next().unwrap_or(symbol);
    let written = if let Ok(rust) = rustc_demangle::try_demangle(mangled) {
        write!(name, "{rust:#}")
    } else if mangled.starts_with("_Z")
        && let Ok(cpp) = cpp_demangle::Symbol::new(mangled)
    {
        cpp.structured_demangle(&mut name, &cpp_demangle::DemangleOptions::new())
    } else {
        Err(fmt::Error)
    };
    let is_full = name.0.len() + char::MAX.len_utf8() > MAX_NAME_BYTES;
    match written.is_ok() || is_full {
        true => name.0,
        false => shortened(symbol).to_owned(),
    }
}

pub fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
