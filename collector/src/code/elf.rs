//! What an ELF file's headers say: its identity, its layout, and where its tables lie.

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{
    CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader,
};
use object::{Endianness, ReadRef, SectionIndex};

/// Linked programs have a few dozen.
const MAX_HEADERS: usize = 4096;
/// Of notes and links, which are read whole.
const MAX_SMALL_BYTES: u64 = 4096;
const MAX_NOTES: usize = 64;
const MAX_BUILD_ID_BYTES: usize = 64;

#[derive(Clone, Debug)]
struct Segment {
    offset: u64,
    address: u64,
    file_size: u64,
    memory_size: u64,
}

impl Segment {
    fn address_of(&self, offset: u64, size: u64) -> Option<u64> {
        let distance = offset.checked_sub(self.offset).filter(|&it| it < size)?;
        self.address.checked_add(distance)
    }
}

/// Where a section lies in the file.
#[derive(Clone, Debug)]
pub struct Extent {
    pub range: Range<u64>,
    /// The method by which it is compressed, and the size that it claims to unpack to.
    pub packing: Option<(u32, u64)>,
}

#[derive(Clone, Debug)]
pub struct SymbolTable {
    pub entries: Extent,
    pub names: Extent,
}

#[derive(Clone, Debug, Default)]
pub struct Elf {
    pub is_64_bit: bool,
    pub endian: Endianness,
    pub build_id: Option<Vec<u8>>,
    segments: Vec<Segment>,
    /// In order of address.
    code_sections: Vec<Range<u64>>,
    pub symtab: Option<SymbolTable>,
    pub dynsym: Option<SymbolTable>,
    pub debug_line: Option<Extent>,
    pub debug_line_str: Option<Extent>,
    /// The name of its separate debug file.
    pub debug_link: Option<PathBuf>,
}

impl Elf {
    pub fn parse<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        Self::parse_as::<FileHeader64<Endianness>>(data)
            .or_else(|| Self::parse_as::<FileHeader32<Endianness>>(data))
    }

    fn parse_as<'a, H: FileHeader<Endian = Endianness>>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = H::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let counts = [header.phnum(endian, data), header.shnum(endian, data)];
        if counts.iter().flatten().any(|&count| count > MAX_HEADERS) {
            return None;
        }
        let mut parsed = Self {
            is_64_bit: header.is_type_64(),
            endian,
            ..Self::default()
        };
        for segment in header.program_headers(endian, data).ok()? {
            let file_size = segment.p_filesz(endian).into();
            if segment.p_type(endian) == elf::PT_LOAD {
                parsed.segments.push(Segment {
                    offset: segment.p_offset(endian).into(),
                    address: segment.p_vaddr(endian).into(),
                    file_size,
                    memory_size: segment.p_memsz(endian).into(),
                });
            } else if parsed.build_id.is_none() && file_size <= MAX_SMALL_BYTES {
                // The kernel looks here, and a program may have no section headers.
                let notes = segment.notes(endian, data).ok().flatten();
                parsed.build_id = notes.and_then(|notes| build_id(notes, endian));
            }
        }
        parsed.read_sections(header, data);
        parsed.code_sections.sort_by_key(|it| it.start);
        Some(parsed)
    }

    fn read_sections<'a, H: FileHeader<Endian = Endianness>>(
        &mut self,
        header: &H,
        data: impl ReadRef<'a>,
    ) -> Option<()> {
        let endian = self.endian;
        let sections = header.sections(endian, data).ok()?;
        let extent = |section: &H::SectionHeader| {
            let (start, length, packing) = match section.compression(endian, data).ok()? {
                Some((it, start, length)) => (
                    start,
                    length,
                    Some((it.ch_type(endian), it.ch_size(endian).into())),
                ),
                None => section.file_range(endian).map(|it| (it.0, it.1, None))?,
            };
            let range = start..start.checked_add(length)?;
            Some(Extent { range, packing })
        };
        let table = |section: &H::SectionHeader| {
            let names = sections.section(SectionIndex(section.sh_link(endian) as usize));
            let (entries, names) = (extent(section)?, extent(names.ok()?)?);
            Some(SymbolTable { entries, names })
        };
        for section in sections.iter() {
            let size: u64 = section.sh_size(endian).into();
            if section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0 {
                let start: u64 = section.sh_addr(endian).into();
                self.code_sections.push(start..start.saturating_add(size));
            }
            match sections.section_name(endian, section).unwrap_or_default() {
                b".symtab" => self.symtab = table(section),
                b".dynsym" => self.dynsym = table(section),
                b".debug_line" => self.debug_line = extent(section),
                b".debug_line_str" => self.debug_line_str = extent(section),
                _ if size > MAX_SMALL_BYTES => {}
                b".gnu_debuglink" => {
                    self.debug_link = section.data(endian, data).ok().and_then(file_name);
                }
                // Some tools leave a debug file's segments pointing at nothing.
                _ if self.build_id.is_none() => {
                    let notes = section.notes(endian, data).ok().flatten();
                    self.build_id = notes.and_then(|notes| build_id(notes, endian));
                }
                _ => {}
            }
        }
        Some(())
    }

    /// The address that symbols use for the instruction at a file offset.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        (self.segments.iter()).find_map(|it| it.address_of(offset, it.file_size))
    }

    /// Zero-filled data counts as following its segment in the file, where another may lie too.
    pub fn data_addresses(&self, offset: u64) -> impl Iterator<Item = u64> {
        (self.segments.iter()).filter_map(move |it| it.address_of(offset, it.memory_size))
    }

    pub fn lowest_address(&self) -> u64 {
        let addresses = self.segments.iter().map(|it| it.address);
        addresses.min().unwrap_or(0)
    }

    pub fn code_section(&self, address: u64) -> Option<&Range<u64>> {
        let started = self.code_sections.partition_point(|it| it.start <= address);
        Some(&self.code_sections[started.checked_sub(1)?]).filter(|it| it.contains(&address))
    }
}

fn file_name(section: &[u8]) -> Option<PathBuf> {
    let name = CStr::from_bytes_until_nul(section).ok()?;
    let name = name.to_bytes();
    (!name.contains(&b'/')).then(|| OsStr::from_bytes(name).into())
}

fn build_id<H: FileHeader>(notes: NoteIterator<H>, endian: H::Endian) -> Option<Vec<u8>> {
    let mut notes = notes.take(MAX_NOTES).map_while(Result::ok);
    let note = notes
        .find(|it| it.name() == elf::ELF_NOTE_GNU && it.n_type(endian) == elf::NT_GNU_BUILD_ID)?;
    let id = note.desc();
    (1..=MAX_BUILD_ID_BYTES)
        .contains(&id.len())
        .then(|| id.to_vec())
}

/// The build id among bare notes, as sysfs shows those of the kernel and its modules.
pub fn build_id_in_notes(notes: &[u8]) -> Option<Vec<u8>> {
    let endian = Endianness::default();
    build_id(
        NoteIterator::<FileHeader64<Endianness>>::new(endian, 4, notes).ok()?,
        endian,
    )
}

/// Recordings hold at most 20 bytes of a build id, and old ones pad a shorter id with zeros.
pub fn is_recorded_id(recorded: &[u8], actual: &[u8]) -> bool {
    let padded =
        |id: &[u8]| std::array::from_fn::<u8, 20, _>(|at| id.get(at).copied().unwrap_or(0));
    padded(recorded) == padded(actual)
}

pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where a directory that is indexed by build id keeps this one.
pub fn build_id_path(build_id: &[u8]) -> String {
    let (first, rest) = build_id.split_at(build_id.len().min(1));
    format!(".build-id/{}/{}", hex(first), hex(rest))
}
