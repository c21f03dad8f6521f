//! Writes perf.data with known contents, in every form that perf does. It shares no code with
//! the reader, and the `tools` tier checks that perf reads the same from it.

mod container;
mod event;
mod records;
pub mod spe;
pub mod varied;

pub use container::{Compression, Machine};
pub use event::{Event, Sample, sampled};

/// Loads that hit L1 and local RAM, and a store that hit L1, as Skylake reports them.
pub const L1_LOAD: u64 = 0x102_6810_0142;
pub const RAM_LOAD: u64 = 0x11a_6820_1042;
pub const L1_STORE: u64 = 0x1e_0508_0144;
/// What the kernel reports where the hardware said nothing.
pub const NO_SOURCE: u64 = 0x1e_0508_0021;

#[derive(Clone)]
pub struct Recording {
    pub machine: Machine,
    pub events: Vec<Event>,
    /// The records so far.
    pub data: Vec<u8>,
    compressed: bool,
}

impl Recording {
    pub fn new(machine: Machine, events: impl Into<Vec<Event>>) -> Self {
        Self {
            machine,
            events: events.into(),
            data: Vec::new(),
            compressed: false,
        }
    }

    /// Loads (event 0) and stores (event 1) on a Skylake server.
    pub fn skylake() -> Self {
        Self::new(Machine::skylake(), [Event::loads(), Event::stores()])
    }
}

/// Little-endian fields, appended one after another.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn u32s(mut self, values: &[u32]) -> Self {
        for value in values {
            self.0.extend_from_slice(&value.to_le_bytes());
        }
        self
    }

    fn u64s(mut self, values: &[u64]) -> Self {
        for value in values {
            self.0.extend_from_slice(&value.to_le_bytes());
        }
        self
    }

    /// With at least one NUL, up to a multiple of eight bytes.
    fn padded(self, text: &str) -> Self {
        self.bytes(text.as_bytes()).bytes(&[0; 8][text.len() % 8..])
    }

    /// A string of the file header.
    fn string(self, text: &str) -> Self {
        self.u32s(&[(text.len() as u32 / 8 + 1) * 8]).padded(text)
    }
}

fn frame(out: &mut Vec<u8>, kind: u32, misc: u16, body: &[u8]) {
    let size = u16::try_from(body.len() + 8).expect("a record is under 64 KiB");
    out.extend_from_slice(&kind.to_le_bytes());
    out.extend_from_slice(&misc.to_le_bytes());
    out.extend_from_slice(&size.to_le_bytes());
    out.extend_from_slice(body);
}
