//! The events of a recording, and which of them wrote a given record.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::attr::Attr;
use super::record::{Bytes, Record, sampled};

const MOST_EVENTS: usize = 4096;
/// An event has an id for each CPU and thread that it was opened on.
const MOST_IDS: usize = 1 << 22;

const UPDATE_NAME: u64 = 2;

#[derive(Clone, Debug)]
pub struct Event {
    pub attr: Attr,
    pub name: Option<String>,
    /// How many times it was opened.
    pub instances: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Events {
    pub list: Vec<Event>,
    index_of_id: HashMap<u64, u32>,
}

impl Events {
    pub fn add(&mut self, attr: Attr, ids: Bytes) -> Result<()> {
        let (index, ids) = (self.list.len(), ids.words());
        ensure!(
            index < MOST_EVENTS && self.index_of_id.len() + ids.len() <= MOST_IDS,
            "it has more than {MOST_EVENTS} events or {MOST_IDS} event ids; record fewer events"
        );
        self.list.push(Event {
            attr,
            name: None,
            instances: ids.len(),
        });
        self.index_of_id.extend(ids.map(|id| (id, index as u32)));
        Ok(())
    }

    /// Reads the `EVENT_DESC` feature.
    pub fn add_names(&mut self, mut bytes: Bytes) -> Option<()> {
        let (count, attr_bytes) = (bytes.u32()?, bytes.u32()?);
        for position in 0..count as usize {
            bytes.take(attr_bytes.into())?;
            let (ids, name) = (bytes.u32()?, bytes.string()?);
            let id = Bytes(bytes.take_items(ids.into(), 8)?).u64();
            let index = id.and_then(|id| self.with_id(id)).unwrap_or(position);
            if let Some(event) = self.list.get_mut(index) {
                event.name = Some(name);
            }
        }
        Some(())
    }

    /// Reads an `EVENT_UPDATE` record.
    pub fn update(&mut self, mut bytes: Bytes) -> Option<()> {
        let (subject, index) = (bytes.u64()?, self.with_id(bytes.u64()?)?);
        if subject == UPDATE_NAME {
            self.list[index].name = Some(bytes.text());
        }
        Some(())
    }

    #[inline]
    fn with_id(&self, id: u64) -> Option<usize> {
        self.index_of_id.get(&id).map(|&index| index as usize)
    }

    /// perf sees to it that all events have their id in the same place, or else are alike.
    #[inline]
    pub fn of_sample(&self, body: &[u8]) -> Option<usize> {
        use sampled::{ADDR, ID, IDENTIFIER, IP, TID, TIME};
        let sample_type = self.list.first()?.attr.sample_type;
        if self.list.len() == 1 || sample_type & (ID | IDENTIFIER) == 0 {
            return Some(0);
        }
        let word = match sample_type & IDENTIFIER {
            0 => (sample_type & (IP | TID | TIME | ADDR)).count_ones() as usize,
            _ => 0,
        };
        let id = Bytes(body.get(8 * word..)?).u64()?;
        self.with_id(id).or((id == 0).then_some(0))
    }

    /// The layout of a side-band record's trailer. Those that perf makes up have an id of zero.
    pub fn sideband_sample_type(&self, record: Record) -> u64 {
        let Some(first) = self.list.first() else {
            return 0;
        };
        let identified = first.attr.sideband_sample_type() & sampled::IDENTIFIER != 0;
        let id = record.body.last_chunk().filter(|_| identified);
        let index = id.and_then(|id| self.with_id(u64::from_le_bytes(*id)));
        self.list[index.unwrap_or(0)].attr.sideband_sample_type()
    }
}
