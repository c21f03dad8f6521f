//! The kernel's symbol table, kept compactly.

use std::io::BufRead;

/// Several times the largest distribution kernel's.
const MAX_TEXT_BYTES: u64 = 64 << 20;

/// The table states no sizes. Outside the kernel's image, a gap this wide is not part of a symbol.
const MAX_MODULE_SYMBOL_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    name_start: u32,
    name_length: u16,
    /// Counts from 1. The image has 0.
    module: u16,
}

#[derive(Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    pub name: &'a str,
    pub offset: u64,
    pub module: Option<&'a str>,
}

#[derive(Default)]
pub struct Kallsyms {
    entries: Vec<Entry>,
    names: String,
    modules: Vec<String>,
    /// The addresses of `_text` and `_stext`, by which a recording says where the kernel lay.
    anchors: Vec<(&'static str, u64)>,
    image_end: u64,
    /// Without CONFIG_KALLSYMS_ALL only a few markers lie among the variables.
    pub has_variables: bool,
}

impl Kallsyms {
    /// Variables are up to half of the table, so they are kept only `with_data`.
    pub fn parse(text: impl BufRead, with_data: bool) -> Self {
        let (mut table, mut line) = (Self::default(), String::new());
        let mut text = text.take(MAX_TEXT_BYTES);
        while text.read_line(&mut line).is_ok_and(|length| length > 0) {
            table.add(&line, with_data);
            line.clear();
        }
        // Of several names for one address the last is the function's, after any section markers.
        if !table.entries.is_sorted_by_key(|entry| entry.address) {
            (table.entries).sort_unstable_by_key(|entry| (entry.address, entry.name_start));
        }
        table.entries.shrink_to_fit();
        table.names.shrink_to_fit();
        table
    }

    fn add(&mut self, line: &str, with_data: bool) -> Option<()> {
        let (address, rest) = line.split_once(' ')?;
        // Without the privilege to see addresses they are all 0.
        let address = u64::from_str_radix(address, 16)
            .ok()
            .filter(|&it| it != 0)?;
        let mut words = rest.split_ascii_whitespace();
        let (kind, name, module) = (words.next()?, words.next()?, words.next());
        if let Some(anchor) = ["_text", "_stext"].into_iter().find(|&it| it == name) {
            self.anchors.push((anchor, address));
        }
        self.has_variables |= name == "init_task";
        // Padding before each function, and values that are not addresses.
        if name.starts_with("__pfx_") || name.starts_with('$') || kind.eq_ignore_ascii_case("a") {
            return None;
        }
        if !with_data && !matches!(kind, "t" | "T" | "w" | "W") {
            return None;
        }
        match module {
            Some(module) if self.modules.last().is_none_or(|last| last != module) => {
                self.modules.push(module.to_owned());
            }
            Some(_) => {}
            None => self.image_end = self.image_end.max(address),
        }
        self.entries.push(Entry {
            address,
            name_start: self.names.len().try_into().ok()?,
            name_length: name.len().try_into().ok()?,
            module: module.map_or(0, |_| self.modules.len()).try_into().ok()?,
        });
        self.names.push_str(name);
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn anchor(&self, name: &str) -> Option<u64> {
        let (_, address) = self.anchors.iter().find(|(anchor, _)| *anchor == name)?;
        Some(*address)
    }

    /// Whether the address lies in the kernel's image, whose symbols never change.
    pub fn in_image(&self, address: u64) -> bool {
        let start = self.anchors.first().map_or(0, |(_, address)| *address);
        (start..self.image_end).contains(&address)
    }

    pub fn find(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let below = self.entries.partition_point(|it| it.address <= address);
        let entry = self.entries[below.checked_sub(1)?];
        let offset = address - entry.address;
        let module = entry
            .module
            .checked_sub(1)
            .map(|at| &*self.modules[usize::from(at)]);
        let covers = match module {
            Some(_) => offset < MAX_MODULE_SYMBOL_BYTES,
            None => self.in_image(address),
        };
        let name = &self.names[entry.name_start as usize..][..entry.name_length.into()];
        covers.then_some(KernelSymbol {
            name,
            offset,
            module,
        })
    }
}
