//! Every term of the language: its names, what it reads, and what a source needs to report it.

use anyhow::Result;
use memlens_common::{Field, Part};

use super::data_source::{self, Names};
use crate::cgroup::{Hierarchy, Pattern};
use crate::summary::{Facet, Key};

pub struct Term {
    /// Ours first, then perf's.
    pub names: &'static [&'static str],
    pub kind: Kind,
    /// The key with which a saved summary can answer it.
    pub key: Option<Key>,
    pub facet: Option<Facet>,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Number(Field),
    /// The aligned block of this many bytes that holds the data address.
    Block(u64),
    Latency(Part),
    Named(&'static Names),
    Level,
    Locality,
    Remote,
    /// The number that stands for `hops0`: 0 for our key, 1 in perf's raw field.
    Hops(u64),
    TaskName([Field; 2]),
    Cgroup(fn(&str, Option<&Hierarchy>) -> Result<Pattern>),
    Event,
    Host,
}

impl Kind {
    /// The field that a recording must have for the term to mean anything.
    pub fn field(self) -> Option<Field> {
        Some(match self {
            Self::Number(field) | Self::TaskName([field, _]) => field,
            Self::Block(_) => Field::Addr,
            Self::Latency(part) => part.field(),
            Self::Named(_) | Self::Level | Self::Locality | Self::Remote | Self::Hops(_) => {
                Field::DataSrc
            }
            Self::Cgroup(_) => Field::Cgroup,
            Self::Event | Self::Host => return None,
        })
    }
}

const fn term(names: &'static [&'static str], kind: Kind) -> Term {
    Term {
        names,
        kind,
        key: None,
        facet: None,
    }
}

const fn number(names: &'static [&'static str], field: Field) -> Term {
    term(names, Kind::Number(field))
}

const fn latency(names: &'static [&'static str], part: Part) -> Term {
    term(names, Kind::Latency(part))
}

impl Term {
    const fn key(mut self, key: Key) -> Self {
        self.key = Some(key);
        self
    }

    const fn needs(mut self, facet: Facet) -> Self {
        self.facet = Some(facet);
        self
    }

    /// `name` is already folded.
    pub fn find(name: &str) -> Option<&'static Self> {
        TERMS.iter().find(|term| term.names.contains(&name))
    }
}

#[rustfmt::skip]
pub static TERMS: &[Term] = &[
    latency(&["weight", "weight1"], Part::Weight),
    latency(&["ins_lat", "weight2"], Part::Instruction),
    latency(&["retire_lat", "weight3", "p_stage_cyc"], Part::Retire),
    latency(&["issue_lat"], Part::Issue),
    latency(&["translation_lat"], Part::Translation),

    number(&["data_src"], Field::DataSrc).key(Key::DataSrc),
    term(&["op", "mem_op"], Kind::Named(&data_source::OP)).key(Key::Op).needs(Facet::Level),
    term(&["level", "mem_lvl", "mem_lvlnum", "mem"], Kind::Level).key(Key::Level).needs(Facet::Level),
    term(&["locality"], Kind::Locality).key(Key::Locality).needs(Facet::Level),
    term(&["remote"], Kind::Remote).key(Key::Remote).needs(Facet::Remote),
    term(&["mem_remote"], Kind::Named(&data_source::REMOTE_FLAG)).key(Key::DataSrc).needs(Facet::Remote),
    term(&["hops"], Kind::Hops(0)).key(Key::Hops).needs(Facet::Hops),
    term(&["mem_hops"], Kind::Hops(1)).key(Key::Hops).needs(Facet::Hops),
    term(&["snoop", "mem_snoop"], Kind::Named(&data_source::SNOOP)).key(Key::Snoop).needs(Facet::Snoop),
    term(&["tlb", "mem_dtlb", "dtlb"], Kind::Named(&data_source::TLB)).key(Key::Tlb).needs(Facet::Tlb),
    term(&["lock", "mem_lock", "locked"], Kind::Named(&data_source::LOCK)).key(Key::Lock).needs(Facet::Lock),
    term(&["blocked", "mem_blk"], Kind::Named(&data_source::BLOCKED)).key(Key::Blocked).needs(Facet::Blocked),
    term(&["region", "mem_region"], Kind::Named(&data_source::REGION)).key(Key::Region).needs(Facet::Region),

    term(&["event"], Kind::Event).key(Key::Event),
    term(&["host"], Kind::Host).key(Key::Host),
    term(&["cgroup"], Kind::Cgroup(Pattern::exact)).key(Key::Cgroup),
    term(&["unit"], Kind::Cgroup(|text, _| Pattern::unit(text))).key(Key::Unit),
    term(&["namespace"], Kind::Cgroup(|text, _| Pattern::namespace(text))).key(Key::Namespace),
    term(&["pod"], Kind::Cgroup(|text, _| Pattern::pod(text))).key(Key::Pod),
    term(&["container"], Kind::Cgroup(|text, _| Pattern::container(text))).key(Key::Container),
    number(&["pid", "tgid"], Field::Pid).key(Key::Pid),
    number(&["tid"], Field::Tid).key(Key::Tid),
    term(&["comm"], Kind::TaskName([Field::Comm, Field::CommTail])).key(Key::Comm),
    term(&["process"], Kind::TaskName([Field::Process, Field::ProcessTail])).key(Key::Process),
    number(&["uid"], Field::Uid),
    number(&["gid"], Field::Gid),
    number(&["cpu"], Field::Cpu).key(Key::Cpu),
    number(&["node"], Field::Node).key(Key::Node),

    number(&["ip"], Field::Ip).key(Key::Ip),
    number(&["code_pgsz", "code_page_size"], Field::CodePageSize),
    number(&["addr"], Field::Addr).needs(Facet::Address),
    term(&["cacheline", "dcacheline"], Kind::Block(64)).key(Key::Cacheline).needs(Facet::Address),
    term(&["page"], Kind::Block(4096)).key(Key::Page).needs(Facet::Address),
    number(&["page_size", "data_pgsz", "data_page_size"], Field::PageSize).key(Key::PageSize).needs(Facet::Address),
    number(&["phys_addr"], Field::PhysAddr).needs(Facet::Address),

    number(&["period"], Field::Period),
    number(&["time"], Field::Time),
    number(&["txn"], Field::Transaction),
    number(&["id"], Field::Id),
];
