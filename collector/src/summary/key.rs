//! Every key: its names, the sample fields that it needs, and what it follows from.

use std::fmt;
use std::str::FromStr;

use memlens_common::{DataSrc, Field, FieldSet};

use super::{Value, data_src_text};
use crate::cgroup::Cgroups;

macro_rules! keys {
    ($($key:ident $name:literal $(| $alias:literal)* => [$($field:ident),*];)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Key {
            $($key,)*
        }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$key,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$key => $name,)*
                }
            }

            /// perf's spellings.
            pub fn aliases(self) -> &'static [&'static str] {
                match self {
                    $(Self::$key => &[$($alias),*],)*
                }
            }

            /// The fields of a sample that decide its value.
            pub fn fields(self) -> FieldSet {
                match self {
                    $(Self::$key => FieldSet::of(&[$(Field::$field),*]),)*
                }
            }
        }
    };
}

keys! {
    Event "event" => [];
    DataSrc "data_src" => [DataSrc];
    Op "op" | "mem_op" => [DataSrc];
    Level "level" | "mem" | "mem_lvl" => [DataSrc];
    Snoop "snoop" | "mem_snoop" => [DataSrc];
    Tlb "tlb" | "dtlb" | "mem_dtlb" => [DataSrc];
    Lock "lock" | "locked" | "mem_lock" => [DataSrc];
    Blocked "blocked" | "mem_blk" => [DataSrc];
    Remote "remote" | "mem_remote" => [DataSrc];
    Hops "hops" | "mem_hops" => [DataSrc];
    Region "region" => [DataSrc];
    Locality "locality" => [DataSrc];
    Host "host" => [];
    Cgroup "cgroup" => [Cgroup];
    Unit "unit" => [Cgroup];
    Namespace "namespace" => [Cgroup];
    Pod "pod" => [Cgroup];
    Container "container" => [Cgroup];
    Pid "pid" | "tgid" => [Pid];
    Process "process" => [Process, ProcessTail];
    Tid "tid" => [Tid];
    Comm "comm" => [Comm, CommTail];
    Cpu "cpu" => [Cpu];
    Node "node" => [Node];
    Ip "ip" => [Ip];
    Symbol "symbol" | "sym" => [Pid, Image, Ip];
    Dso "dso" => [Pid, Image, Ip];
    Srcline "srcline" => [Pid, Image, Ip];
    Stack "stack" | "callchain" => [Pid, Image, Ip, Stack];
    BuildId "build_id" => [Pid, Image, Ip];
    Mapping "mapping" | "dso_daddr" => [Pid, Image, Addr];
    DataSymbol "data_symbol" | "symbol_daddr" => [Pid, Image, Addr];
    Page "page" => [Addr];
    PageSize "page_size" | "data_page_size" => [PageSize];
    Cacheline "cacheline" | "dcacheline" => [Addr];
    MemNode "mem_node" => [PhysAddr];
}

impl Key {
    /// The keys of machine formats when the user names none.
    pub const MACHINE_DEFAULT: &[Self] = &[Self::Event, Self::DataSrc, Self::Cgroup, Self::Node];

    /// Keys that come along, because this one is ambiguous or nameless without them.
    pub fn companions(self) -> &'static [Self] {
        match self {
            Self::Pid => &[Self::Process],
            Self::Tid => &[Self::Comm],
            Self::Symbol | Self::Srcline => &[Self::BuildId],
            Self::Page | Self::Cacheline => &[Self::Pid],
            _ => &[],
        }
    }

    /// `event`, then `keys` with their companions, each once.
    pub fn complete(keys: &[Self]) -> Vec<Self> {
        fn include(complete: &mut Vec<Key>, key: Key) {
            if !complete.contains(&key) {
                complete.push(key);
                (key.companions().iter()).for_each(|&it| include(complete, it));
            }
        }
        let mut complete = vec![Self::Event];
        keys.iter().for_each(|&key| include(&mut complete, key));
        complete
    }

    pub fn fields_of(keys: &[Self]) -> FieldSet {
        (keys.iter()).fold(FieldSet::EMPTY, |fields, key| fields | key.fields())
    }

    /// Whether its values come from what is known of processes' memory and the machine's.
    pub fn is_attribution(self) -> bool {
        let origins = [Field::Image, Field::Addr, Field::PhysAddr, Field::PageSize];
        self.fields().intersects(FieldSet::of(&origins))
    }

    /// Whether its values are written in hexadecimal.
    pub fn is_address(self) -> bool {
        matches!(
            self,
            Self::DataSrc | Self::Ip | Self::Page | Self::Cacheline
        )
    }

    /// The key whose value decides this one's.
    pub fn follows_from(self) -> Option<Self> {
        let mut origins = [Self::DataSrc, Self::Cgroup].into_iter();
        origins.find(|&origin| self != origin && self.fields() == origin.fields())
    }

    /// This key's value, given that of [`Self::follows_from`].
    pub fn derive(self, origin: &Value, cgroups: &mut Cgroups) -> Value {
        match origin {
            Value::Text(path) => cgroups.describe(path).value(self),
            Value::Address(raw) => data_src_text::value(self, DataSrc(*raw)),
            Value::Other => Value::Other,
            _ => Value::Unknown,
        }
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let named = |key: &&Self| key.name() == name || key.aliases().contains(&name.as_str());
        Self::ALL.iter().find(named).copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|key| key.name()).collect();
            format!(
                "there is no key {text:?}; the keys are {}",
                names.join(", ")
            )
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
