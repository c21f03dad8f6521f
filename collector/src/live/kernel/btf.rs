//! Finds members and functions in the kernel's BTF. aya parses it too, but keeps members private.

use anyhow::{Context, Result};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNCTION: u32 = 12;
/// Typedefs, qualifiers and type tags.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];

pub struct Btf<'a> {
    words: &'a [u32],
    strings: &'a [u8],
    /// Where each type starts in `words`. Ids count from 1.
    starts: Vec<u32>,
    structs: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// For an alias, the type that it stands for.
    target: u32,
    /// Member offsets also hold the widths of bit fields.
    has_bit_fields: bool,
    extra: &'a [u32],
}

impl<'a> Btf<'a> {
    /// `bytes` is word-aligned, and comes from the running kernel.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Self::index(bytes).with_context(|| format!("{PATH} has a form that memlens does not know"))
    }

    fn index(bytes: &'a [u8]) -> Option<Self> {
        let header: &[u32] = bytemuck::try_cast_slice(bytes.get(..24)?).ok()?;
        let section = |at: usize| {
            let start = (header[1] + header[at]) as usize;
            bytes.get(start..start + header[at + 1] as usize)
        };
        let mut btf = Self {
            words: bytemuck::try_cast_slice(section(2)?).ok()?,
            strings: section(4)?,
            starts: Vec::new(),
            structs: Vec::new(),
        };
        let mut start = 0;
        while start < btf.words.len() {
            btf.starts.push(start as u32);
            let id = btf.starts.len() as u32;
            let found = btf.get(id)?;
            btf.structs.extend((found.kind == STRUCT).then_some(id));
            start += 3 + found.extra.len();
        }
        Some(btf)
    }

    fn get(&self, id: u32) -> Option<Type<'a>> {
        let start = *self.starts.get(id.checked_sub(1)? as usize)? as usize;
        let (&[name, info, target], rest) = self.words[start..].split_first_chunk()?;
        let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
        let extra_words = match kind {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 1,
            3 => 3,
            6 | 13 => 2 * count,
            STRUCT | UNION | 15 | 19 => 3 * count,
            _ => return None,
        };
        Some(Type {
            name,
            kind,
            target,
            has_bit_fields: info >> 31 != 0,
            extra: rest.get(..extra_words)?,
        })
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.get(name.len()) == Some(&0) && rest.starts_with(name.as_bytes())
    }

    pub fn function(&self, name: &str) -> Option<u32> {
        let is_it = |found: Type<'_>| found.kind == FUNCTION && self.is_named(found.name, name);
        (1..=self.starts.len() as u32).find(|&id| self.get(id).is_some_and(is_it))
    }

    /// The byte offset of `structure.member.member`. Several structures can have one name.
    pub fn offset(&self, path: &str) -> Option<u64> {
        let (name, members) = path.split_once('.')?;
        let named = |id: &&u32| {
            self.get(**id)
                .is_some_and(|it| self.is_named(it.name, name))
        };
        self.structs.iter().filter(named).find_map(|&id| {
            let found = members.split('.').try_fold((id, 0), |(id, offset), name| {
                self.member(id, name)
                    .map(|(id, within)| (id, offset + within))
            });
            Some(found?.1)
        })
    }

    /// A member's type and byte offset, looking inside anonymous structures and unions too.
    fn member(&self, id: u32, name: &str) -> Option<(u32, u64)> {
        let owner = self.get(id)?;
        if ALIASES.contains(&owner.kind) {
            return self.member(owner.target, name);
        }
        let members = matches!(owner.kind, STRUCT | UNION).then_some(owner.extra)?;
        members
            .as_chunks()
            .0
            .iter()
            .find_map(|&[member_name, id, bits]| {
                let offset = u64::from(if owner.has_bit_fields {
                    bits & 0xff_ffff
                } else {
                    bits
                }) / 8;
                match member_name {
                    0 => self
                        .member(id, name)
                        .map(|(id, within)| (id, offset + within)),
                    _ => self.is_named(member_name, name).then_some((id, offset)),
                }
            })
    }
}
