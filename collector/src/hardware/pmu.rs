//! One PMU's directory in sysfs, and the encoding of terms by its formats.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{CpuSet, RawEvent};

/// `config`, `config1`, `config2` and `config3`.
pub type Config = [u64; 4];
const WORDS: [&str; 4] = ["config", "config1", "config2", "config3"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pmu {
    pub name: String,
    /// `perf_event_attr.type`.
    pub kind: u32,
    directory: PathBuf,
}

impl Pmu {
    pub(super) fn at(directory: PathBuf) -> Option<Self> {
        Some(Self {
            name: directory.file_name()?.to_str()?.to_owned(),
            kind: fs::read_to_string(directory.join("type"))
                .ok()?
                .trim()
                .parse()
                .ok()?,
            directory,
        })
    }

    fn read(&self, group: &str, name: &str) -> Option<String> {
        let text = fs::read_to_string(self.directory.join(group).join(name));
        Some(text.ok()?.trim().to_owned())
    }

    /// The terms of a named event.
    pub fn event(&self, name: &str) -> Option<String> {
        self.read("events", name)
    }

    pub fn capability(&self, name: &str) -> Option<String> {
        self.read("caps", name)
    }

    pub fn has_format(&self, name: &str) -> bool {
        self.read("format", name).is_some()
    }

    /// The CPUs that it serves now, if not all. On a hybrid this follows hotplug.
    pub fn cpus(&self) -> Option<CpuSet> {
        let mut lists = ["cpus", "cpumask"].into_iter();
        lists.find_map(|name| CpuSet::read(&self.directory.join(name)).ok())
    }

    /// The encoding of a named event.
    pub fn encoding_of(&self, name: &str) -> Option<Config> {
        self.event(name)?;
        self.encode(&[(name.to_owned(), None)]).ok()
    }

    /// Named events come first, so that a term overrides theirs wherever it stands.
    pub fn encode(&self, terms: &[(String, Option<u64>)]) -> Result<Config> {
        let (mut named, mut plain) = (Vec::new(), Vec::new());
        for (name, value) in terms {
            match self.event(name).filter(|_| value.is_none()) {
                Some(text) => {
                    let event = RawEvent::parse(&format!("{}/{text}/", self.name));
                    named.extend(event.map_err(|problem| anyhow!("{name}: {problem}"))?.terms);
                }
                None => plain.push((name.clone(), *value)),
            }
        }
        let mut config = Config::default();
        for (name, value) in named.into_iter().chain(plain) {
            let (word, bits) = self.format(&name)?;
            let value = value.unwrap_or(1);
            ensure!(
                value.checked_shr(bits.len() as u32).unwrap_or(0) == 0,
                "{name}={value} does not fit the {} bits that {} has for it",
                bits.len(),
                self.name
            );
            for (from, to) in bits.into_iter().enumerate() {
                config[word] = config[word] & !(1 << to) | (value >> from & 1) << to;
            }
        }
        Ok(config)
    }

    /// The value of a format's field in `config`.
    pub fn decode(&self, config: &Config, name: &str) -> Option<u64> {
        let (word, bits) = self.format(name).ok()?;
        let bits = bits.into_iter().enumerate();
        Some(
            bits.map(|(to, from)| (config[word] >> from & 1) << to)
                .sum(),
        )
    }

    /// The word and the bits that a term fills. A format can have several ranges.
    fn format(&self, name: &str) -> Result<(usize, Vec<u32>)> {
        let whole_word = WORDS.contains(&name).then(|| format!("{name}:0-63"));
        let Some(format) = whole_word.or_else(|| self.read("format", name)) else {
            bail!(
                "{} has no event or term `{name}`; {} lists them under events and format",
                self.name,
                self.directory.display()
            );
        };
        let parse = || {
            let (word, bits) = format.split_once(':')?;
            let bits: Vec<_> = bits.parse::<CpuSet>().ok()?.iter().collect();
            let word = WORDS.iter().position(|&known| known == word)?;
            bits.iter().all(|&bit| bit < 64).then_some((word, bits))
        };
        parse().with_context(|| format!("memlens cannot set `{name}`, whose format is {format}"))
    }
}
