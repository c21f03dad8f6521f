//! Source lines, from DWARF's line tables alone.
//!
//! A file's name needs none of the other debug information, which is many times larger and may lie
//! in further files. One pass finds which table covers which code, so the cost follows the size of
//! the section whatever it holds.

use std::io::Read;
use std::ops::Range;

use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, EndianSlice, IncompleteLineProgram,
    LineInstruction, Reader, RunTimeEndian,
};
use hashbrown::HashMap;
use object::Endian;

use super::binary::Contents;
use super::elf::Elf;
use super::section::Section;
use super::symbols::shortened;

const MAX_SECTION_BYTES: u64 = 256 << 20;
const MAX_TABLE_BYTES: u64 = 32 << 20;
/// The header lists the files, each of which takes some hundred bytes once parsed.
const MAX_HEADER_BYTES: u64 = 512 << 10;
/// Of stretches of code in a file, and of rows that are kept decoded.
const MAX_ITEMS: usize = 2 << 20;

type Bytes<'a> = EndianSlice<'a, RunTimeEndian>;

/// Holds from its address until the next row's.
#[derive(Clone, Copy)]
struct Row {
    address: u64,
    /// 0 where there is none.
    line: u32,
    file: u32,
}

/// Where a file's path is.
#[derive(Clone, Copy)]
enum Path {
    InTables(u64),
    InStrings(u64),
}

#[derive(Default)]
struct Table {
    rows: Vec<Row>,
    files: Vec<Option<Path>>,
}

pub struct Lines {
    tables: Section,
    strings: Option<Section>,
    /// Stretches of code in order, each with the offset of its table.
    index: Vec<(Range<u64>, u64)>,
    decoded: HashMap<u64, Table>,
    decoded_items: usize,
}

impl Lines {
    pub fn read(Contents { file, elf, .. }: &Contents) -> Option<Self> {
        let tables = Section::open(file, elf.debug_line.as_ref()?)?;
        let (mut index, mut offset) = (Vec::new(), 0);
        while offset < MAX_SECTION_BYTES
            && let Some(bytes) = table_bytes(&tables, offset, elf)
        {
            if let Some(program) = program(&bytes, elf) {
                for_each_sequence(program, elf, |rows| {
                    if let ([first, .., last], true) = (rows, index.len() < MAX_ITEMS) {
                        index.push((first.address..last.address, offset));
                    }
                });
            }
            offset += bytes.len() as u64;
        }
        index.sort_unstable_by_key(|(code, table)| (code.start, *table));
        index.dedup_by(|(code, table), (earlier, its_table)| {
            if table == its_table {
                earlier.end = earlier.end.max(code.end);
            }
            table == its_table
        });
        index.shrink_to_fit();
        Some(Self {
            strings: (elf.debug_line_str.as_ref()).and_then(|it| Section::open(file, it)),
            tables,
            index,
            decoded: HashMap::new(),
            decoded_items: 0,
        })
    }

    pub fn bytes(&self) -> usize {
        let sections = self.strings.iter().chain([&self.tables]);
        let unpacked: usize = sections.map(|it| it.unpacked_bytes).sum();
        unpacked + size_of_val(&*self.index) + self.decoded_items * size_of::<Row>()
    }

    /// As `file.c:12`.
    pub fn find(&mut self, address: u64, elf: &Elf) -> Option<String> {
        let started = self
            .index
            .partition_point(|(code, _)| code.start <= address);
        let (code, offset) = &self.index[started.checked_sub(1)?];
        let offset = Some(*offset).filter(|_| code.contains(&address))?;
        if !self.decoded.contains_key(&offset) {
            let table = self.decode(offset, elf).unwrap_or_default();
            if self.decoded_items > MAX_ITEMS {
                (self.decoded, self.decoded_items) = Default::default();
            }
            self.decoded_items += table.rows.len() + table.files.len();
            self.decoded.insert(offset, table);
        }
        let Table { rows, files } = &self.decoded[&offset];
        let started = rows.partition_point(|row| row.address <= address);
        let row = Some(&rows[started.checked_sub(1)?]).filter(|row| row.line != 0)?;
        let path = match (*files.get(row.file as usize)?)? {
            Path::InTables(at) => self.tables.string(at),
            Path::InStrings(at) => self.strings.as_ref()?.string(at),
        }?;
        let name = String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next()?);
        Some(format!("{}:{}", shortened(&name), row.line))
    }

    fn decode(&self, offset: u64, elf: &Elf) -> Option<Table> {
        let bytes = table_bytes(&self.tables, offset, elf)?;
        let program = program(&bytes, elf)?;
        let header = program.header();
        let path = |number: usize| match header.file(number as u64)?.path_name() {
            AttributeValue::String(text) => {
                let within = text.offset_from(reader(&bytes, elf));
                Some(Path::InTables(offset + within as u64))
            }
            AttributeValue::DebugLineStrRef(at) => Some(Path::InStrings(at.0 as u64)),
            _ => None,
        };
        // Before version 5, files count from 1.
        let files = (0..=header.file_names().len()).map(path).collect();
        let mut rows = Vec::new();
        for_each_sequence(program, elf, |sequence| {
            if rows.len() + sequence.len() <= 2 * MAX_ITEMS {
                rows.extend_from_slice(sequence);
            }
        });
        // One sequence may end where the next starts.
        rows.sort_by_key(|row| (row.address, row.line != 0));
        rows.shrink_to_fit();
        Some(Table { rows, files })
    }
}

fn reader<'a>(bytes: &'a [u8], elf: &Elf) -> Bytes<'a> {
    match elf.endian.is_little_endian() {
        true => EndianSlice::new(bytes, RunTimeEndian::Little),
        false => EndianSlice::new(bytes, RunTimeEndian::Big),
    }
}

/// The table at `offset`, with its length field.
fn table_bytes(tables: &Section, offset: u64, elf: &Elf) -> Option<Vec<u8>> {
    let mut start = [0; 12];
    tables.after(offset).read_exact(&mut start).ok()?;
    let (length, format) = reader(&start, elf).read_initial_length().ok()?;
    let size = (length as u64).checked_add(format.initial_length_size().into())?;
    if !(start.len() as u64..=MAX_TABLE_BYTES).contains(&size) {
        return None;
    }
    let mut bytes = vec![0; size as usize];
    tables.after(offset).read_exact(&mut bytes).ok()?;
    Some(bytes)
}

/// Refuses a table whose list of files could fill the memory.
fn program<'a>(bytes: &'a [u8], elf: &Elf) -> Option<IncompleteLineProgram<Bytes<'a>>> {
    let mut fields = reader(bytes, elf);
    let (_, format) = fields.read_initial_length().ok()?;
    let version = fields.read_u16().ok()?;
    fields.skip(if version >= 5 { 2 } else { 0 }).ok()?;
    if fields.read_length(format).ok()? as u64 > MAX_HEADER_BYTES {
        return None;
    }
    let address_size = if elf.is_64_bit { 8 } else { 4 };
    let section = DebugLine::from(reader(bytes, elf));
    let program = (section.program(DebugLineOffset(0), address_size, None, None)).ok()?;
    if version < 5 && bytes.len() as u64 > MAX_HEADER_BYTES {
        let mut instructions = program.header().instructions();
        while let Ok(Some(instruction)) = instructions.next_instruction(program.header()) {
            if matches!(instruction, LineInstruction::DefineFile(_)) {
                return None;
            }
        }
    }
    Some(program)
}

/// Gives the rows of each stretch of code. The last one marks its end.
fn for_each_sequence(
    program: IncompleteLineProgram<Bytes<'_>>,
    elf: &Elf,
    mut visit: impl FnMut(&[Row]),
) {
    let (mut rows, mut sequence) = (program.rows(), Vec::<Row>::new());
    while let Ok(Some((_, row))) = rows.next_row()
        && sequence.len() < 2 * MAX_ITEMS
    {
        let line = row.line().filter(|_| !row.end_sequence());
        let line = line.and_then(|it| it.get().try_into().ok()).unwrap_or(0);
        let (address, file) = (
            row.address(),
            row.file_index().try_into().unwrap_or(u32::MAX),
        );
        sequence.pop_if(|last| last.address == address);
        if sequence
            .last()
            .is_none_or(|last| (last.line, last.file) != (line, file))
        {
            sequence.push(Row {
                address,
                line,
                file,
            });
        }
        if row.end_sequence() {
            // The linker leaves the rows of code that it dropped at address 0.
            if elf.code_section(sequence[0].address).is_some() {
                visit(&sequence);
            }
            sequence.clear();
        }
    }
}
