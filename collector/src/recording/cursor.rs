//! One reader's way through the parts of a recording.

use std::collections::VecDeque;

use super::file::Part;
use super::stream::{Flaw, Source, Stream};

#[derive(Clone)]
struct Place {
    name: Option<String>,
    offset: u64,
}

pub struct Cursor {
    pub stream: Stream,
    place: Place,
    waiting: VecDeque<(Place, Box<dyn Source>)>,
    earlier_bytes: u64,
    /// How many records other than samples it has passed.
    pub other_records: u64,
    /// How many times perf had read the buffers of all CPUs by this point.
    pub rounds: u64,
    /// Each part that ended early: why, and a sentence that says where.
    pub flaws: Vec<(Flaw, String)>,
}

impl Cursor {
    /// Two cursors at the start of `parts`, of which there is at least one.
    pub fn pair(parts: Vec<Part>) -> [Self; 2] {
        let mut sides = [VecDeque::new(), VecDeque::new()];
        for part in parts {
            let (name, offset) = (part.name, part.offset);
            let place = Place { name, offset };
            for (side, reader) in sides.iter_mut().zip(part.readers) {
                side.push_back((place.clone(), reader));
            }
        }
        sides.map(|mut waiting| {
            let (place, reader) = waiting.pop_front().expect("a recording has a part");
            Self {
                stream: Stream::new(reader),
                place,
                waiting,
                earlier_bytes: 0,
                other_records: 0,
                rounds: 0,
                flaws: Vec::new(),
            }
        })
    }

    pub fn position(&self) -> u64 {
        self.earlier_bytes + self.stream.position()
    }

    /// Counts a round. In a directory each part starts again in time, so rounds prove nothing.
    pub fn end_round(&mut self) -> bool {
        let counts = self.waiting.is_empty() && self.place.name.is_none();
        self.rounds += u64::from(counts);
        counts
    }

    /// Moves on from a part that has ended. Returns false after the last.
    pub fn next_part(&mut self) -> bool {
        if let Some(flaw) = self.stream.flaw {
            let subject = self.place.name.as_deref().unwrap_or("it");
            let byte = self.place.offset + self.stream.position();
            let fault = match flaw {
                Flaw::Cut => "is truncated: it ends inside a record",
                Flaw::ImpossibleRecord => "is damaged: a record is impossible",
                Flaw::BadCompression => "is damaged: a compressed record cannot be expanded",
            };
            let sentence = format!("{subject} {fault} near byte {byte}, and the rest is missing");
            self.flaws.push((flaw, sentence));
        }
        let Some((place, reader)) = self.waiting.pop_front() else {
            return false;
        };
        self.earlier_bytes = self.position();
        (self.place, self.stream) = (place, Stream::new(reader));
        true
    }
}
