//! Reads a whole SPE record at once, if its packets lie where those of an earlier record did.
//!
//! A core writes records of a few shapes, such as one each for loads, stores and branches. One
//! comparison of all the headers then replaces a dozen steps that each wait for the one before.

use super::operation::{self, Kind, Operation};
use super::packet::{self, Packet};

/// Longer records are left to the decoder. Real ones have 48 or 64 bytes.
const LONGEST: usize = 128;
const BLOCK: usize = 64;
const MOST_SHAPES: usize = 8;

/// The bytes from a record's start on, with room to load a word at any offset that fits a byte.
pub type Window = [u8; 256 + packet::WINDOW];

/// Where a payload lies. The mask of one that is absent is zero.
#[derive(Clone, Copy, Debug, Default)]
struct Payload {
    offset: u8,
    mask: u64,
}

impl Payload {
    #[inline(always)]
    fn or_zero(self, window: &Window) -> u64 {
        let word = window[self.offset.into()..].first_chunk();
        word.map_or(0, |word| u64::from_le_bytes(*word)) & self.mask
    }

    #[inline(always)]
    fn get(self, window: &Window) -> Option<u64> {
        (self.mask != 0).then_some(self.or_zero(window))
    }
}

#[derive(Clone, Debug, Default)]
struct Payloads {
    class: u8,
    detail: Payload,
    /// By their packets' indexes.
    addresses: [Payload; 4],
    counters: [Payload; 3],
    events: Payload,
    data_source: Payload,
    context: Payload,
    timestamp: Payload,
}

#[derive(Clone, Debug)]
struct Shape {
    /// All ones for the bytes of headers and padding, which `fixed` holds.
    mask: [u8; LONGEST],
    fixed: [u8; LONGEST],
    length: usize,
    payloads: Payloads,
}

impl Shape {
    /// Gives `None` for a record that is damaged or too long, or that depends on its position.
    fn of(window: &Window) -> Option<Self> {
        let (mut mask, mut payloads, mut start) = ([0; LONGEST], Payloads::default(), 0);
        loop {
            let (packet, length) = Packet::first_of(window[start..].first_chunk()?, 0);
            let header_bytes = match (packet, window[start]) {
                (Packet::Padding, 0) => length,
                (Packet::Padding | Packet::Bad, _) => return None,
                (_, 0x20..=0x23) => 2,
                _ => 1,
            };
            mask.get_mut(start..start + length)?[..header_bytes].fill(0xff);
            let payload = Payload {
                offset: (start + header_bytes) as u8,
                mask: ((1_u128 << (8 * (length - header_bytes))) - 1) as u64,
            };
            start += length;
            let slot = match packet {
                Packet::Address { index: 0, .. } if payloads.addresses[0].mask != 0 => return None,
                Packet::Address { index, .. } => payloads.addresses.get_mut(usize::from(index)),
                Packet::Counter { index, .. } => payloads.counters.get_mut(usize::from(index)),
                Packet::Operation { class, .. } => {
                    payloads.class = class;
                    Some(&mut payloads.detail)
                }
                Packet::Events(_) => Some(&mut payloads.events),
                Packet::DataSource(_) => Some(&mut payloads.data_source),
                Packet::Context(_) => Some(&mut payloads.context),
                Packet::Timestamp(_) => Some(&mut payloads.timestamp),
                Packet::Padding | Packet::End | Packet::Bad => None,
            };
            slot.into_iter().for_each(|slot| *slot = payload);
            if matches!(packet, Packet::End | Packet::Timestamp(_)) {
                return (payloads.detail.mask != 0).then(|| Self {
                    fixed: std::array::from_fn(|at| window[at] & mask[at]),
                    mask,
                    length: start,
                    payloads,
                });
            }
        }
    }

    #[inline(always)]
    fn fits(&self, window: &Window) -> bool {
        // Without a branch inside, a block takes a few vector instructions.
        let block_fits = |first: usize| {
            let differences =
                (first..first + BLOCK).map(|at| window[at] & self.mask[at] ^ self.fixed[at]);
            differences.fold(0, |all, bits| all | bits) == 0
        };
        block_fits(0) && (self.length <= BLOCK || block_fits(BLOCK))
    }

    #[inline(always)]
    fn read(&self, window: &Window) -> Operation {
        let payloads = &self.payloads;
        let address = |index: usize| payloads.addresses[index].or_zero(window);
        let cycles = |index: usize| payloads.counters[index].or_zero(window) as u16;
        Operation {
            kind: Some(Kind::of(
                payloads.class,
                payloads.detail.or_zero(window) as u8,
            )),
            pc: operation::pc(address(0)),
            address: operation::virtual_address(address(2)),
            physical_address: operation::physical_address(address(3)),
            total_cycles: cycles(0),
            issue_cycles: cycles(1),
            translation_cycles: cycles(2),
            events: payloads.events.or_zero(window),
            data_source: payloads.data_source.get(window),
            context: payloads.context.get(window).map(|thread| thread as u32),
            timestamp: payloads.timestamp.get(window),
        }
    }
}

/// The shapes of a stream's latest records.
#[derive(Debug, Default)]
pub struct Shapes {
    known: Vec<Shape>,
    learned: usize,
}

impl Shapes {
    /// The record at the start of `window` and its length, unless it has to be read by the packet.
    #[inline(always)]
    pub fn read(&mut self, window: &Window) -> Option<(Operation, usize)> {
        let index = self.known.iter().position(|shape| shape.fits(window));
        let index = index.or_else(|| self.learn(window))?;
        Some((self.known[index].read(window), self.known[index].length))
    }

    /// Takes the place of the oldest.
    #[cold]
    fn learn(&mut self, window: &Window) -> Option<usize> {
        let (shape, index) = (Shape::of(window)?, self.learned % MOST_SHAPES);
        self.learned += 1;
        match self.known.get_mut(index) {
            Some(oldest) => *oldest = shape,
            None => self.known.push(shape),
        }
        Some(index)
    }
}
