//! An ELF file's functions and variables by address. Sizes and names stay in the file until asked for.

use std::cmp::Reverse;
use std::fmt::{self, Write};
use std::io::{self, BufReader, Read};

use object::Endianness;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;

use super::binary::Contents;
use super::elf::Elf;
use super::section::Section;

/// Longer names are cut, so that a few of them cannot fill the memory.
pub const MAX_NAME_BYTES: usize = 2048;
/// An entry is a symbol's distance from the file's lowest address, above its index in the table.
const INDEX_BITS: u32 = 22;
const MAX_SYMBOLS: u64 = 1 << INDEX_BITS;
const MAX_DISTANCE: u64 = u64::MAX >> INDEX_BITS;
/// How many symbols below an address are looked at, and at how many addresses. Some are aliases,
/// or lie inside another.
const MAX_CANDIDATES: usize = 64;
const MAX_CANDIDATE_ADDRESSES: usize = 16;

struct Symbol {
    address: u64,
    size: u64,
    name: u32,
    /// Of several names for one address, the greatest is the one that callers know.
    rank: u8,
}

pub struct Symbols {
    elf: Elf,
    base: u64,
    /// In order. A compiler's libraries have half a million, so the rest stays in the file.
    entries: Vec<u64>,
    table: Section,
    names: Section,
}

impl Symbols {
    pub fn read(Contents { file, elf, .. }: &Contents) -> Option<Self> {
        let extents = elf.symtab.as_ref().or(elf.dynsym.as_ref())?;
        let (table, base) = (Section::open(file, &extents.entries)?, elf.lowest_address());
        let count = Some(table.size() / symbol_bytes(elf)).filter(|&it| it <= MAX_SYMBOLS)?;
        let mut reader = BufReader::with_capacity(1 << 16, table.clone());
        let mut entries = Vec::with_capacity(count as usize);
        for index in 0..count {
            let symbol = read_symbol(&mut reader, elf).ok()?;
            let distance = symbol.and_then(|it| it.address.checked_sub(base));
            let distance = distance.filter(|&it| it <= MAX_DISTANCE);
            entries.extend(distance.map(|it| it << INDEX_BITS | index));
        }
        entries.sort_unstable();
        entries.shrink_to_fit();
        Some(Self {
            elf: elf.clone(),
            base,
            entries,
            table,
            names: Section::open(file, &extents.names)?,
        })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.entries) + self.table.unpacked_bytes + self.names.unpacked_bytes
    }

    /// The demangled name of what covers `address`, and the distance from its start.
    pub fn find(&self, address: u64) -> Option<(String, u64)> {
        let distance = address.checked_sub(self.base)?;
        let started = (self.entries).partition_point(|it| it >> INDEX_BITS <= distance);
        let nearest = &self.entries[started.saturating_sub(MAX_CANDIDATES)..started];
        let places = nearest.chunk_by(|a, b| a >> INDEX_BITS == b >> INDEX_BITS);
        let mut places = places.rev().take(MAX_CANDIDATE_ADDRESSES).enumerate();
        places.find_map(|(below, aliases)| {
            let mut aliases: Vec<_> = aliases.iter().filter_map(|&it| self.symbol(it)).collect();
            let best = aliases.iter().map(|it| (it.size, it.rank)).max()?;
            aliases.retain(|it| (it.size, it.rank) == best);
            let (start, size) = (aliases[0].address, best.0);
            let offset = address.checked_sub(start)?;
            // Assembly code often states no size. Exported symbols are too sparse to guess it from.
            let runs_on = size == 0 && below == 0 && self.elf.symtab.is_some();
            let section = self.elf.code_section(start).filter(|_| runs_on);
            if offset >= size && section.is_none_or(|it| !it.contains(&address)) {
                return None;
            }
            let names = (aliases.iter()).filter_map(|it| self.names.string(it.name.into()));
            // As perf chooses, which also makes two builds agree.
            let underscores = |name: &[u8]| name.iter().take_while(|&&it| it == b'_').count();
            let name = names.min_by_key(|it| (underscores(it), Reverse(it.len()), it.clone()))?;
            Some((demangled(&String::from_utf8_lossy(&name)), offset))
        })
    }

    fn symbol(&self, entry: u64) -> Option<Symbol> {
        let offset = entry % MAX_SYMBOLS * symbol_bytes(&self.elf);
        read_symbol(&mut self.table.after(offset), &self.elf).ok()?
    }
}

fn symbol_bytes(elf: &Elf) -> u64 {
    match elf.is_64_bit {
        true => size_of::<Sym64<Endianness>>() as u64,
        false => size_of::<Sym32<Endianness>>() as u64,
    }
}

/// The next symbol, if it is a function or a variable of this file.
fn read_symbol(table: &mut impl Read, elf: &Elf) -> io::Result<Option<Symbol>> {
    let mut words = [0_u64; 3];
    let bytes = &mut bytemuck::bytes_of_mut(&mut words)[..symbol_bytes(elf) as usize];
    table.read_exact(bytes)?;
    Ok(match elf.is_64_bit {
        true => parse::<Sym64<Endianness>>(bytes, elf.endian),
        false => parse::<Sym32<Endianness>>(bytes, elf.endian),
    })
}

fn parse<S: Sym<Endian = Endianness>>(bytes: &[u8], endian: Endianness) -> Option<Symbol> {
    let (symbol, _) = object::pod::from_bytes::<S>(bytes).ok()?;
    let kinds = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_OBJECT];
    let nowhere = [elf::SHN_UNDEF, elf::SHN_ABS];
    let wanted = kinds.contains(&symbol.st_type()) && !nowhere.contains(&symbol.st_shndx(endian));
    wanted.then(|| Symbol {
        address: symbol.st_value(endian).into(),
        size: symbol.st_size(endian).into(),
        name: symbol.st_name(endian),
        rank: u8::from(!symbol.is_local()) + u8::from(symbol.st_bind() == elf::STB_GLOBAL),
    })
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
