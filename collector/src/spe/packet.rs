//! SPE packets: a header of one or two bytes, then a little-endian payload of up to eight.

/// The longest packet, rounded up so that a payload can be loaded as a whole word.
pub const WINDOW: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    Padding,
    End,
    Timestamp(u64),
    Events(u64),
    DataSource(u64),
    Context(u32),
    Operation { class: u8, detail: u8 },
    Address { index: u8, payload: u64 },
    Counter { index: u8, cycles: u16 },
    Bad,
}

impl Packet {
    /// The packet at the start of `window` and its length. Alignment packets need `position`,
    /// the window's offset in the stream.
    #[inline(always)]
    pub fn first_of(window: &[u8; WINDOW], position: u64) -> (Self, usize) {
        let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| window[at + byte]));
        let address = |index, at| {
            let payload = word(at);
            (Self::Address { index, payload }, at + 8)
        };
        let counter = |index, at| {
            let cycles = word(at) as u16;
            (Self::Counter { index, cycles }, at + 2)
        };
        let header = window[0];
        let sized = |packet: fn(u64) -> Self| {
            let bytes = 1 << (header >> 4 & 3);
            (packet(word(1) & u64::MAX >> (64 - 8 * bytes)), 1 + bytes)
        };
        match header {
            0x00 => (Self::Padding, word(0).trailing_zeros() as usize / 8),
            0x01 => (Self::End, 1),
            0x71 => (Self::Timestamp(word(1)), 9),
            0x42 | 0x52 | 0x62 | 0x72 => sized(Self::Events),
            0x43 | 0x53 | 0x63 | 0x73 => sized(Self::DataSource),
            0x64..=0x67 => (Self::Context(word(1) as u32), 5),
            0x48..=0x4b => {
                let (class, detail) = (header & 3, window[1]);
                (Self::Operation { class, detail }, 2)
            }
            0xb0..=0xb7 => address(header & 7, 1),
            0x98..=0x9f => counter(header & 7, 1),
            0x20..=0x23 => {
                let index = (header & 3) << 3 | window[1] & 7;
                match window[1] {
                    0x00 => {
                        let alignment = 2 << (header & 3);
                        (Self::Padding, (alignment - position % alignment) as usize)
                    }
                    0xb0..=0xb7 => address(index, 2),
                    0x98..=0x9f => counter(index, 2),
                    _ => (Self::Bad, 1),
                }
            }
            _ => (Self::Bad, 1),
        }
    }
}
