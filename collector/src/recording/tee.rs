//! Lets a second reader follow the first through a pipe, which can be read only once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use super::stream::Source;

/// A pipe's usual capacity.
const PIECE_BYTES: usize = 64 << 10;
/// A longer backlog waits in a temporary file.
const MOST_IN_MEMORY: usize = 8 << 20;

enum Piece {
    InMemory(Vec<u8>),
    OnDisk { offset: u64, length: usize },
}

struct Shared {
    pipe: Box<dyn Read>,
    /// What each reader has yet to see of what the other took from the pipe.
    backlogs: [VecDeque<Piece>; 2],
    bytes_in_memory: usize,
    file: Option<File>,
    file_bytes: u64,
    free_offsets: Vec<u64>,
}

/// One of the two readers. Every read must offer room for a whole piece.
pub struct Tee {
    shared: Rc<RefCell<Shared>>,
    side: usize,
}

pub fn tee(pipe: Box<dyn Read>) -> [Tee; 2] {
    let shared = Rc::new(RefCell::new(Shared {
        pipe,
        backlogs: Default::default(),
        bytes_in_memory: 0,
        file: None,
        file_bytes: 0,
        free_offsets: Vec::new(),
    }));
    [0, 1].map(|side| Tee {
        shared: shared.clone(),
        side,
    })
}

impl Source for Tee {}

impl Read for Tee {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let buffer = &mut buffer[..PIECE_BYTES];
        let mut shared = self.shared.borrow_mut();
        if let Some(piece) = shared.backlogs[self.side].pop_front() {
            return shared.restore(piece, buffer);
        }
        let count = shared.pipe.read(buffer)?;
        if count > 0 && Rc::strong_count(&self.shared) > 1 {
            let piece = shared.store(&buffer[..count])?;
            shared.backlogs[1 - self.side].push_back(piece);
        }
        Ok(count)
    }
}

impl Shared {
    fn store(&mut self, bytes: &[u8]) -> io::Result<Piece> {
        let length = bytes.len();
        if self.bytes_in_memory + length <= MOST_IN_MEMORY {
            self.bytes_in_memory += length;
            return Ok(Piece::InMemory(bytes.to_vec()));
        }
        let offset = self.free_offsets.pop().unwrap_or_else(|| {
            self.file_bytes += PIECE_BYTES as u64;
            self.file_bytes - PIECE_BYTES as u64
        });
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(no_room)?),
        };
        file.write_all_at(bytes, offset).map_err(no_room)?;
        Ok(Piece::OnDisk { offset, length })
    }

    fn restore(&mut self, piece: Piece, buffer: &mut [u8]) -> io::Result<usize> {
        match piece {
            Piece::InMemory(bytes) => {
                self.bytes_in_memory -= bytes.len();
                buffer[..bytes.len()].copy_from_slice(&bytes);
                Ok(bytes.len())
            }
            Piece::OnDisk { offset, length } => {
                let file = self.file.as_ref().expect("the piece was written to it");
                file.read_exact_at(&mut buffer[..length], offset)?;
                self.free_offsets.push(offset);
                Ok(length)
            }
        }
    }
}

pub fn no_room(error: io::Error) -> io::Error {
    let advice = "set TMPDIR to a directory with room, or name a file instead of a pipe";
    io::Error::other(format!(
        "cannot hold piped input on disk: {error}; {advice}"
    ))
}
