//! Names and source lines from one executable or library, and its separate debug file.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use object::ReadCache;

use super::elf::{Elf, build_id_path};
use super::lines::Lines;
use super::open::{Handle, Stamp};
use super::symbols::Symbols;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// An open ELF file.
pub struct Contents {
    pub file: Arc<File>,
    stamp: Stamp,
    pub elf: Elf,
}

impl Contents {
    pub fn read(file: File) -> Option<Self> {
        let stamp = Stamp::of(&file.metadata().ok()?);
        let elf = Elf::parse(&ReadCache::new(&file))?;
        let file = Arc::new(file);
        Some(Self { file, stamp, elf })
    }

    fn is_intact(&self) -> bool {
        (self.file.metadata()).is_ok_and(|it| Stamp::of(&it) == self.stamp)
    }

    /// Looks where debuggers do, on this host and under `root`, for a file with the same build id.
    fn debug_file(&self, path: &Path, root: Option<&Handle>) -> Option<Self> {
        let build_id = self.elf.build_id.as_ref()?;
        let matching = |handle: Option<Handle>| {
            Self::read(handle?.read()?).filter(|it| it.elf.build_id.as_ref() == Some(build_id))
        };
        let indexed = format!("{DEBUG_DIRECTORY}/{}.debug", build_id_path(build_id));
        if let Some(installed) = matching(Handle::at(&indexed)) {
            return Some(installed);
        }
        let mut places = vec![indexed.into()];
        if let (Some(directory), Some(name)) = (path.parent(), &self.elf.debug_link) {
            let mirror = Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").ok()?);
            places.extend([directory, &directory.join(".debug"), &mirror].map(|it| it.join(name)));
        }
        places.retain(|place| place != path);
        places.iter().find_map(|place| matching(root?.find(place)))
    }
}

pub struct Binary {
    main: Contents,
    debug: Option<Contents>,
    symbols: Option<Symbols>,
    /// Read once someone has asked for one.
    lines: Option<Option<Lines>>,
}

impl Binary {
    /// `path` is the file's name under `root`.
    pub fn new(main: Contents, path: &Path, root: Option<&Handle>) -> Self {
        let complete = main.elf.symtab.is_some() && main.elf.debug_line.is_some();
        let debug = (!complete).then(|| main.debug_file(path, root)).flatten();
        let has_symtab = |it: &&Contents| it.elf.symtab.is_some();
        let with_symbols = [&main].into_iter().chain(&debug).find(has_symtab);
        Self {
            symbols: Symbols::read(with_symbols.unwrap_or(&main)),
            lines: None,
            main,
            debug,
        }
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.main.elf.build_id.as_deref()
    }

    fn contents(&self) -> impl Iterator<Item = &Contents> {
        [&self.main].into_iter().chain(&self.debug)
    }

    pub fn is_intact(&self) -> bool {
        self.contents().all(Contents::is_intact)
    }

    /// The memory that its tables take.
    pub fn bytes(&self) -> usize {
        let lines = self.lines.iter().flatten().map(Lines::bytes);
        lines.chain(self.symbols.iter().map(Symbols::bytes)).sum()
    }

    /// The function at an offset in the file.
    pub fn function(&self, offset: u64) -> Option<String> {
        let address = self.main.elf.code_address(offset)?;
        Some(self.symbols.as_ref()?.find(address)?.0)
    }

    /// The global at an offset in the file or past a segment's end, and the distance from its start.
    pub fn variable(&self, offset: u64) -> Option<(String, u64)> {
        let symbols = self.symbols.as_ref()?;
        let elf = &self.main.elf;
        let addresses = elf
            .data_addresses(offset)
            .filter(|&it| elf.code_section(it).is_none());
        let mut found = addresses.filter_map(|address| symbols.find(address));
        found.next().filter(|_| found.next().is_none())
    }

    /// As `file.c:12`.
    pub fn source_line(&mut self, offset: u64) -> Option<String> {
        if self.lines.is_none() {
            let lines = self.contents().find_map(Lines::read);
            self.lines = Some(lines);
        }
        let address = self.main.elf.code_address(offset)?;
        self.lines.as_mut()?.as_mut()?.find(address, &self.main.elf)
    }
}
