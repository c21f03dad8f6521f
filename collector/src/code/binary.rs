//! Names and source lines from one executable or library, and its separate debug file.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{Input, Sym, Symbolizer};

use super::elf::{Elf, build_id_path};
use super::open::{Handle, Stamp, path_of};
use crate::sys::truncation;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// Longer names are cut, so that a few of them cannot fill the memory.
pub const MAX_NAME_BYTES: usize = 2048;

/// An open ELF file.
pub struct Contents {
    file: File,
    stamp: Stamp,
    pub elf: Elf,
    /// Installed on this host by its administrator, so that the files it names are safe to open.
    trusted: bool,
}

impl Contents {
    pub fn read(file: File) -> Option<Self> {
        let stamp = Stamp::of(&file.metadata().ok()?);
        let elf = truncation::with_contents(&file, Elf::parse)??;
        let trusted = false;
        Some(Self {
            file,
            stamp,
            elf,
            trusted,
        })
    }

    fn is_intact(&self) -> bool {
        (self.file.metadata()).is_ok_and(|it| Stamp::of(&it) == self.stamp)
    }

    fn source(&self, debug_syms: bool) -> Source<'static> {
        let path = path_of(&self.file);
        Source::Elf(source::Elf {
            debug_syms,
            ..source::Elf::new(path)
        })
    }

    fn has_usable_dwarf(&self) -> bool {
        let honest = |data: &[u8]| self.elf.unpacks_as_claimed(data);
        let harmless =
            || !self.elf.has_links && truncation::with_contents(&self.file, honest) == Some(true);
        self.elf.dwarf_bytes.is_some() && (self.trusted || harmless())
    }

    /// Looks where debuggers do, on this host and under `root`, for a file with the same build id.
    fn debug_file(&self, path: &Path, root: Option<&Handle>) -> Option<Self> {
        let build_id = self.elf.build_id.as_ref()?;
        let matching = |handle: Option<Handle>| {
            Self::read(handle?.read()?).filter(|it| it.elf.build_id.as_ref() == Some(build_id))
        };
        let indexed = format!("{DEBUG_DIRECTORY}/{}.debug", build_id_path(build_id));
        if let Some(installed) = matching(Handle::at(&indexed)) {
            let trusted = installed.file.metadata().is_ok_and(|it| it.uid() == 0);
            return Some(Self {
                trusted,
                ..installed
            });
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

pub struct Symbol {
    pub name: String,
    pub offset: u64,
}

pub struct Binary {
    main: Contents,
    debug: Option<Contents>,
    /// Where line numbers come from, once someone has asked for one.
    lines: Option<Option<Source<'static>>>,
    symbols: Source<'static>,
    symbolizer: Symbolizer,
}

impl Binary {
    /// `path` is the file's name under `root`.
    pub fn new(main: Contents, path: &Path, root: Option<&Handle>) -> Self {
        let complete = main.elf.has_symtab && main.elf.dwarf_bytes.is_some();
        let debug = (!complete).then(|| main.debug_file(path, root)).flatten();
        let with_symbols = debug
            .as_ref()
            .filter(|it| it.elf.has_symtab && !main.elf.has_symtab);
        let builder = Symbolizer::builder().enable_auto_reload(false);
        Self {
            symbols: with_symbols.unwrap_or(&main).source(false),
            symbolizer: builder.enable_inlined_fns(false).build(),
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

    /// An estimate of the memory that its indexes may come to take.
    pub fn bytes(&self) -> u64 {
        let has_lines = matches!(self.lines, Some(Some(_)));
        let bytes = |it: &Contents| {
            let dwarf = it.elf.dwarf_bytes.filter(|_| has_lines);
            8 * it.elf.symbols + dwarf.map_or(0, |bytes| bytes / 4 + it.elf.unpacked_bytes())
        };
        self.contents().map(bytes).sum()
    }

    fn look_up<T>(
        &self,
        source: &Source,
        offset: u64,
        read: impl FnOnce(&Sym) -> Option<T>,
    ) -> Option<T> {
        let address = Input::VirtOffset(self.main.elf.address_of(offset)?);
        truncation::guarded(|| {
            read(
                self.symbolizer
                    .symbolize_single(source, address)
                    .ok()?
                    .as_sym()?,
            )
        })?
    }

    /// The function or variable at an offset in the file.
    pub fn symbol(&self, offset: u64) -> Option<Symbol> {
        self.look_up(&self.symbols, offset, |symbol| {
            let offset = symbol.offset as u64;
            // Assembly code often states no size, but neither do markers such as `_init`.
            let elf = &self.main.elf;
            let covers =
                symbol.size.is_some() || elf.in_one_code_section(symbol.addr, symbol.addr + offset);
            let name = shortened(&symbol.name).to_owned();
            (covers && !name.is_empty()).then_some(Symbol { name, offset })
        })
    }

    /// As `file.c:12`.
    pub fn source_line(&mut self, offset: u64) -> Option<String> {
        if self.lines.is_none() {
            let usable = self.contents().find(|it| it.has_usable_dwarf());
            self.lines = Some(usable.map(|it| it.source(true)));
        }
        self.look_up(self.lines.as_ref()?.as_ref()?, offset, |symbol| {
            let place = symbol.code_info.as_ref()?;
            let file = Path::new(&place.file).file_name()?.to_string_lossy();
            Some(format!("{}:{}", shortened(&file), place.line?))
        })
    }
}

pub fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
