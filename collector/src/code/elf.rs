//! What an ELF file's headers say: its identity, its layout, and what reading it would cost.

use std::ffi::{CStr, OsStr};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use flate2::bufread::ZlibDecoder;
use object::Endianness;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{
    CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader,
};

const MAX_HEADERS: usize = 1 << 16;
const MAX_NOTES: usize = 64;
const MAX_BUILD_ID_BYTES: usize = 64;
const MAX_SYMBOLS: u64 = 4 << 20;
/// Compressed debug information is unpacked into memory, all at once.
const MAX_UNPACKED_BYTES: u64 = 48 << 20;

#[derive(Debug)]
struct Segment {
    offset: u64,
    address: u64,
    file_size: u64,
    memory_size: u64,
}

#[derive(Debug, Default)]
pub struct Elf {
    pub build_id: Option<Vec<u8>>,
    segments: Vec<Segment>,
    code_sections: Vec<Range<u64>>,
    pub symbols: u64,
    pub has_symtab: bool,
    /// The size of its debug information, if it has line numbers.
    pub dwarf_bytes: Option<u64>,
    /// Compressed sections: where each lies in the file, and the size that it claims to unpack to.
    packed: Vec<(Range<usize>, u64)>,
    /// The name of its separate debug file.
    pub debug_link: Option<PathBuf>,
    /// Whether it names other files, which blazesym would open wherever and whatever they are.
    pub has_links: bool,
}

impl Elf {
    pub fn parse(data: &[u8]) -> Option<Self> {
        Self::parse_as::<FileHeader64<Endianness>>(data)
            .or_else(|| Self::parse_as::<FileHeader32<Endianness>>(data))
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(data: &[u8]) -> Option<Self> {
        let header = H::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        if segments.len().max(header.shnum(endian, data).ok()?) > MAX_HEADERS {
            return None;
        }
        let mut parsed = Self::default();
        for segment in segments {
            if segment.p_type(endian) == elf::PT_LOAD {
                parsed.segments.push(Segment {
                    offset: segment.p_offset(endian).into(),
                    address: segment.p_vaddr(endian).into(),
                    file_size: segment.p_filesz(endian).into(),
                    memory_size: segment.p_memsz(endian).into(),
                });
            }
        }
        let sections = header.sections(endian, data).ok()?;
        let (mut dwarf_bytes, mut has_lines) = (0u64, false);
        for section in sections.iter() {
            let (address, size): (u64, u64) = (
                section.sh_addr(endian).into(),
                section.sh_size(endian).into(),
            );
            if section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0 {
                parsed
                    .code_sections
                    .push(address..address.saturating_add(size));
            }
            if section.sh_type(endian) == elf::SHT_NOBITS {
                continue;
            }
            if let (None, Ok(Some(notes))) = (&parsed.build_id, section.notes(endian, data)) {
                parsed.build_id = build_id(notes, endian);
            }
            if let Some((packing, offset, length)) = section.compression(endian, data).ok()? {
                let range = offset as usize..offset.checked_add(length)? as usize;
                parsed.packed.push((range, packing.ch_size(endian).into()));
            }
            match sections.section_name(endian, section).ok()? {
                name @ (b".symtab" | b".dynsym") => {
                    parsed.has_symtab |= name == b".symtab";
                    parsed.symbols = parsed
                        .symbols
                        .saturating_add(size / size_of::<H::Sym>() as u64);
                }
                b".gnu_debuglink" => {
                    parsed.has_links = true;
                    parsed.debug_link = section.data(endian, data).ok().and_then(file_name);
                }
                b".gnu_debugaltlink" | b".debug_sup" => parsed.has_links = true,
                name if name.starts_with(b".debug_") => {
                    has_lines |= name == b".debug_line";
                    dwarf_bytes = dwarf_bytes.saturating_add(size);
                }
                _ => {}
            }
        }
        let affordable = parsed.unpacked_bytes() <= MAX_UNPACKED_BYTES;
        parsed.dwarf_bytes = (has_lines && affordable).then_some(dwarf_bytes);
        (parsed.symbols <= MAX_SYMBOLS).then_some(parsed)
    }

    pub fn unpacked_bytes(&self) -> u64 {
        (self.packed.iter()).fold(0, |sum, (_, size)| sum.saturating_add(*size))
    }

    /// Whether each compressed section unpacks to the size that it claims.
    pub fn unpacks_as_claimed(&self, data: &[u8]) -> bool {
        self.packed.iter().all(|(range, size)| {
            let packed = data.get(range.clone()).unwrap_or_default();
            let mut unpacked = ZlibDecoder::new(packed).take(size + 1);
            io::copy(&mut unpacked, &mut io::sink()).is_ok_and(|found| found == *size)
        })
    }

    /// The address that symbols use for a file offset. Zero-filled data counts as following its
    /// segment in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let within = |segment: &Segment, size: u64| {
            let distance = offset.checked_sub(segment.offset).filter(|&it| it < size)?;
            segment.address.checked_add(distance)
        };
        let mut segments = self.segments.iter();
        (segments.clone().find_map(|it| within(it, it.file_size))).or_else(|| {
            segments
                .next_back()
                .and_then(|it| within(it, it.memory_size))
        })
    }

    pub fn in_one_code_section(&self, first: u64, second: u64) -> bool {
        let holds_both = |it: &Range<u64>| it.contains(&first) && it.contains(&second);
        self.code_sections.iter().any(holds_both)
    }
}

fn file_name(section: &[u8]) -> Option<PathBuf> {
    let name = CStr::from_bytes_until_nul(&section[..section.len().min(256)]).ok()?;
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
