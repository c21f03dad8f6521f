//! Gathers a stream of SPE packets, arriving in pieces of any size, into sampled operations.

use super::packet::{Packet, WINDOW};

const ADDRESS_BITS: u64 = (1 << 56) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Load,
    Store,
    Other,
}

/// One sampled operation. Addresses and latencies without a packet are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operation {
    pub kind: Option<Kind>,
    pub pc: u64,
    pub address: u64,
    pub physical_address: u64,
    pub total_cycles: u16,
    pub issue_cycles: u16,
    pub translation_cycles: u16,
    pub events: u64,
    pub data_source: Option<u64>,
    /// The thread id, where the kernel keeps it in the context register.
    pub context: Option<u32>,
    /// In ticks of the generic timer.
    pub timestamp: Option<u64>,
}

/// What a stream held that could not be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    pub bad_packets: u64,
    /// Records that stopped before their last packet.
    pub cut_records: u64,
}

#[derive(Debug, Default)]
pub struct Decoder {
    operation: Operation,
    /// The start of a packet whose rest has not arrived.
    held: Vec<u8>,
    /// The offset in the stream of the next byte to arrive.
    position: u64,
    pub damage: Damage,
}

impl Decoder {
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Continues at `position` after a break in the stream, dropping any unfinished record.
    pub fn restart(&mut self, position: u64) {
        let begun = self.operation != Operation::default() || !self.held.is_empty();
        self.damage.cut_records += u64::from(begun);
        self.operation = Operation::default();
        self.held.clear();
        self.position = position;
    }

    /// Decodes the next piece of the stream.
    #[inline]
    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(&Operation)) {
        let end = self.position.wrapping_add(bytes.len() as u64);
        self.position = end;
        loop {
            let (packet, length) = match bytes.first_chunk() {
                Some(window) if self.held.is_empty() => {
                    Packet::first_of(window, end.wrapping_sub(bytes.len() as u64))
                }
                _ => match self.packet_at_edge(bytes) {
                    Some(packet) => packet,
                    None => return,
                },
            };
            bytes = &bytes[length..];
            self.accept(packet, &mut emit);
        }
    }

    /// The packet that starts in what is held or in the last of `bytes`, and how much of `bytes`
    /// it takes. If it is not all there, `bytes` are held too.
    #[cold]
    fn packet_at_edge(&mut self, bytes: &[u8]) -> Option<(Packet, usize)> {
        let (held, available) = (self.held.len(), self.held.len() + bytes.len());
        let mut joined = self.held.iter().chain(bytes).copied();
        let window: [u8; WINDOW] = std::array::from_fn(|_| joined.next().unwrap_or(0));
        let start = self.position.wrapping_sub(available as u64);
        let (packet, length) = Packet::first_of(&window, start);
        // A lone first byte of a long header would pass for an alignment packet.
        if length > available || available == 1 && window[0] & !3 == 0x20 {
            if window[0] != 0 {
                self.held.extend_from_slice(bytes);
            }
            return None;
        }
        self.held.clear();
        Some((packet, length - held))
    }

    #[inline(always)]
    fn accept(&mut self, packet: Packet, emit: &mut impl FnMut(&Operation)) {
        let operation = &mut self.operation;
        match packet {
            Packet::Padding => {}
            Packet::End | Packet::Timestamp(_) => {
                if let Packet::Timestamp(ticks) = packet {
                    operation.timestamp = Some(ticks);
                }
                if operation.kind.is_some() {
                    emit(operation);
                }
                *operation = Operation::default();
            }
            Packet::Events(bits) => operation.events = bits,
            Packet::DataSource(source) => operation.data_source = Some(source),
            Packet::Context(thread) => operation.context = Some(thread),
            Packet::Operation { class, detail } => {
                operation.kind = Some(match (class, detail & 1) {
                    (1, 0) => Kind::Load,
                    (1, _) => Kind::Store,
                    _ => Kind::Other,
                });
            }
            Packet::Address { index: 0, payload } => {
                // A record has one PC, so a second means that the first record lost its end.
                if operation.pc != 0 {
                    self.damage.cut_records += 1;
                    *operation = Operation::default();
                }
                let (non_secure, exception_level) = (payload >> 63 == 1, payload >> 61 & 3);
                let in_kernel = non_secure && matches!(exception_level, 1 | 2);
                operation.pc = extend(payload, in_kernel);
            }
            Packet::Address { index: 2, payload } => {
                operation.address = extend(payload, payload >> 52 & 0xf == 0xf);
            }
            Packet::Address { index: 3, payload } => {
                operation.physical_address = payload & ADDRESS_BITS;
            }
            Packet::Counter { index: 0, cycles } => operation.total_cycles = cycles,
            Packet::Counter { index: 1, cycles } => operation.issue_cycles = cycles,
            Packet::Counter { index: 2, cycles } => operation.translation_cycles = cycles,
            Packet::Address { .. } | Packet::Counter { .. } => {}
            // What came before may belong to another record. What follows is kept, as perf does.
            Packet::Bad => {
                self.damage.bad_packets += 1;
                *operation = Operation::default();
            }
        }
    }
}

/// Restores an address's top byte, which packets use for tags and flags.
fn extend(payload: u64, kernel: bool) -> u64 {
    payload & ADDRESS_BITS | if kernel { !ADDRESS_BITS } else { 0 }
}
