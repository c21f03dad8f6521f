//! Gathers a stream of SPE packets, arriving in pieces of any size, into sampled operations.

use super::operation::{self, Kind, Operation};
use super::packet::{Packet, WINDOW};
use super::shape::Shapes;

/// What a stream held that could not be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    pub bad_packets: u64,
    /// Records that stopped before their last packet.
    pub cut_records: u64,
}

#[derive(Debug, Default)]
pub struct Decoder {
    shapes: Shapes,
    /// What the packets of an unfinished record have said.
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
        self.damage.cut_records += u64::from(self.is_within_record());
        self.operation = Operation::default();
        self.held.clear();
        self.position = position;
    }

    fn is_within_record(&self) -> bool {
        self.operation != Operation::default() || !self.held.is_empty()
    }

    /// Decodes the next piece of the stream.
    #[inline]
    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(&Operation)) {
        self.position = self.position.wrapping_add(bytes.len() as u64);
        let mut at_start = !self.is_within_record();
        loop {
            while at_start
                && let Some(window) = bytes.first_chunk()
                && let Some((operation, length)) = self.shapes.read(window)
            {
                bytes = &bytes[length..];
                emit(&operation);
            }
            let Some((operation, length)) = self.read_packets(bytes) else {
                return;
            };
            (bytes, at_start) = (&bytes[length..], true);
            emit(&operation);
        }
    }

    /// The next operation and how much of `bytes` it took, or `None` once they are used up.
    #[inline(never)]
    fn read_packets(&mut self, bytes: &[u8]) -> Option<(Operation, usize)> {
        let mut rest = bytes;
        loop {
            let (packet, length) = match rest.first_chunk() {
                Some(window) if self.held.is_empty() => {
                    Packet::first_of(window, self.position.wrapping_sub(rest.len() as u64))
                }
                _ => self.packet_at_edge(rest)?,
            };
            rest = &rest[length..];
            if let Some(operation) = self.accept(packet) {
                return Some((operation, bytes.len() - rest.len()));
            }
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

    /// Gives the operation that `packet` completes.
    #[inline(always)]
    fn accept(&mut self, packet: Packet) -> Option<Operation> {
        let operation = &mut self.operation;
        match packet {
            Packet::Padding => {}
            Packet::End | Packet::Timestamp(_) => {
                if let Packet::Timestamp(ticks) = packet {
                    operation.timestamp = Some(ticks);
                }
                return Some(std::mem::take(operation)).filter(|it| it.kind.is_some());
            }
            Packet::Events(bits) => operation.events = bits,
            Packet::DataSource(source) => operation.data_source = Some(source),
            Packet::Context(thread) => operation.context = Some(thread),
            Packet::Operation { class, detail } => operation.kind = Some(Kind::of(class, detail)),
            Packet::Address { index: 0, payload } => {
                // A record has one PC, so a second means that the first record lost its end.
                if operation.pc != 0 {
                    self.damage.cut_records += 1;
                    *operation = Operation::default();
                }
                operation.pc = operation::pc(payload);
            }
            Packet::Address { index: 2, payload } => {
                operation.address = operation::virtual_address(payload);
            }
            Packet::Address { index: 3, payload } => {
                operation.physical_address = operation::physical_address(payload);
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
        None
    }
}
