//! Opens a recording in any of its forms: a file, a pipe, or a `--threads` directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::attr::Attr;
use super::features::feature;
use super::metadata::Metadata;
use super::record::Bytes;
use super::stream::Source;
use super::tee::{no_room, tee};

pub const MAGIC: &[u8] = b"PERFILE2";
/// All the header that a pipe has: the magic and its own size.
pub const LEAD_BYTES: usize = 16;
const FILE_HEADER_BYTES: u64 = 104;
/// The limit on each section of the header that is read.
const MOST_SECTION_BYTES: u64 = 32 << 20;

/// A stretch of records, ready to be read twice over.
pub struct Part {
    /// The file's name, if it is one of several.
    pub name: Option<String>,
    pub readers: [Box<dyn Source>; 2],
    /// Where its records begin in the file.
    pub offset: u64,
    /// Unknown for a pipe.
    pub bytes: Option<u64>,
}

pub struct Recording {
    pub metadata: Metadata,
    pub parts: Vec<Part>,
    pub modified: SystemTime,
    /// What the header shows to be missing.
    pub notices: Vec<String>,
    /// Whether the header shows that the records stop short.
    pub truncated: bool,
}

impl Recording {
    /// `lead` has been read from `file` already. `directory` holds it and the other threads' files.
    pub fn open(mut file: File, lead: &[u8], directory: Option<&Path>) -> Result<Self> {
        let status = file.metadata()?;
        let mut recording = Self {
            metadata: Metadata::default(),
            parts: Vec::new(),
            modified: status.modified()?,
            notices: Vec::new(),
            truncated: false,
        };
        let piped = Bytes(lead).words().nth(1) == Some(LEAD_BYTES as u64);
        if !status.is_file() {
            recording.modified = SystemTime::now();
            if piped {
                recording.parts.push(Part {
                    name: None,
                    readers: tee(Box::new(file)).map(|tee| Box::new(tee) as _),
                    offset: LEAD_BYTES as u64,
                    bytes: None,
                });
                return Ok(recording);
            }
            // A file describes its events after its samples, so all of it has to arrive first.
            let mut copy = tempfile::tempfile().map_err(no_room)?;
            io::copy(&mut lead.chain(file), &mut copy).map_err(no_room)?;
            file = copy;
        }
        let whole = Span::of(file)?;
        if piped {
            let records = whole.within(LEAD_BYTES as u64, u64::MAX);
            recording.parts.push(records.into_part(None));
        } else {
            recording.read_header(&whole, directory)?;
        }
        Ok(recording)
    }

    fn read_header(&mut self, whole: &Span, directory: Option<&Path>) -> Result<()> {
        const CUT: &str = "it is truncated or damaged within its header, before any sample; \
                           copy or record it again";
        let header = whole.section(0, FILE_HEADER_BYTES).context(CUT)?;
        let words: Vec<u64> = Bytes(&header).words().collect();
        let (entry_bytes, data_offset, data_bytes) = (words[2], words[5], words[6]);
        let features = words[9];

        let entries = whole.section(words[3], words[4]).context(CUT)?;
        ensure!((80..=entries.len() as u64).contains(&entry_bytes), CUT);
        let mut id_bytes = 0;
        for entry in entries.chunks_exact(entry_bytes as usize) {
            let (attr, ids) = entry.split_at(entry.len() - 16);
            let ids = whole.section_at(&mut Bytes(ids)).context(CUT)?;
            id_bytes += ids.len() as u64;
            ensure!(id_bytes <= MOST_SECTION_BYTES, CUT);
            let attr = Attr::parse(attr).context(CUT)?;
            self.metadata.events.add(attr, Bytes(&ids))?;
        }

        // perf fills in the size, and appends the features, only when it stops in good order.
        let unfinished = data_bytes == 0;
        let data = whole.within(data_offset, if unfinished { u64::MAX } else { data_bytes });
        const LACKS: &str = "event names and the description of the machine";
        self.truncated = unfinished || data.length() < data_bytes;
        if unfinished {
            self.notices.push(format!(
                "it is incomplete, because perf record was killed or is still running: the last \
                 samples, {LACKS} are missing"
            ));
        } else if self.truncated {
            self.notices.push(format!(
                "it is truncated: {} of {data_bytes} bytes of records are missing, and so are \
                 {LACKS}",
                data_bytes - data.length()
            ));
        } else if !self.read_features(whole, data.end, features) {
            self.notices.push(format!(
                "it is truncated or damaged after its last sample: {LACKS} may be missing"
            ));
        }
        self.parts.push(data.into_part(None));

        match directory {
            Some(directory) => self.add_threads(directory),
            None if features >> feature::DIR_FORMAT & 1 == 1 => bail!(
                "it is only the header of a perf record --threads recording; name its directory"
            ),
            None => Ok(()),
        }
    }

    /// Returns whether all of them could be read.
    fn read_features(&mut self, whole: &Span, table_offset: u64, present: u64) -> bool {
        let Some(table) = whole.section(table_offset, 16 * u64::from(present.count_ones())) else {
            return false;
        };
        let features = (0..64).filter(|feature| present >> feature & 1 == 1);
        let mut intact = true;
        for (feature, entry) in features.zip(table.chunks(16)) {
            if feature::is_used(feature) {
                let section = whole.section_at(&mut Bytes(entry));
                // perf leaves a section empty where it had nothing to say.
                intact &= section.is_some_and(|bytes| {
                    bytes.is_empty() || self.metadata.add_feature(feature, Bytes(&bytes)).is_some()
                });
            }
        }
        intact
    }

    fn add_threads(&mut self, directory: &Path) -> Result<()> {
        let mut numbers: Vec<u32> = Vec::new();
        for entry in fs::read_dir(directory)? {
            let name = entry?.file_name();
            let number = name.to_str().and_then(|name| name.strip_prefix("data."));
            numbers.extend(number.and_then(|number| number.parse::<u32>().ok()));
        }
        numbers.sort_unstable();
        numbers.dedup();
        if let Some((missing, _)) = (0..).zip(&numbers).find(|(place, number)| place != *number) {
            let notice = format!("data.{missing} is missing, and its samples with it");
            self.notices.push(notice);
        }
        for number in numbers {
            let name = format!("data.{number}");
            let path = directory.join(&name);
            ensure!(path.is_file(), "{name} is not a regular file");
            let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
            self.parts.push(Span::of(file)?.into_part(Some(name)));
        }
        Ok(())
    }
}

/// A range of bytes that a file is known to have.
#[derive(Clone)]
struct Span {
    file: Rc<File>,
    start: u64,
    end: u64,
}

impl Span {
    fn of(file: File) -> io::Result<Self> {
        Ok(Self {
            start: 0,
            end: file.metadata()?.len(),
            file: Rc::new(file),
        })
    }

    fn length(&self) -> u64 {
        self.end - self.start
    }

    /// As much of the given range as exists.
    fn within(&self, offset: u64, bytes: u64) -> Self {
        Self {
            file: self.file.clone(),
            start: offset.min(self.end),
            end: offset.saturating_add(bytes).min(self.end),
        }
    }

    /// Reads a range, if all of it exists and it is within the limit.
    fn section(&self, offset: u64, bytes: u64) -> Option<Vec<u8>> {
        if self.within(offset, bytes).length() != bytes || bytes > MOST_SECTION_BYTES {
            return None;
        }
        let mut section = vec![0; bytes as usize];
        self.file.read_exact_at(&mut section, offset).ok()?;
        Some(section)
    }

    fn section_at(&self, offset_and_size: &mut Bytes) -> Option<Vec<u8>> {
        self.section(offset_and_size.u64()?, offset_and_size.u64()?)
    }

    fn into_part(self, name: Option<String>) -> Part {
        Part {
            name,
            offset: self.start,
            bytes: Some(self.length()),
            readers: [Box::new(self.clone()), Box::new(self)],
        }
    }
}

impl Source for Span {
    fn skip(&mut self, bytes: u64) -> bool {
        let exist = bytes <= self.length();
        self.start += if exist { bytes } else { 0 };
        exist
    }
}

impl Read for Span {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.length().min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.start)?;
        self.start += count as u64;
        Ok(count)
    }
}
