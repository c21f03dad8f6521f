//! Cuts a stream, compressed or not, into JSON documents, within limits.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::mem;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

/// The most text that one summary, with the blank space before it, may take in a stream.
const MAX_DOCUMENT_BYTES: usize = 256 << 20;
const PIECE_BYTES: usize = 1 << 20;
const MAX_DOCUMENT_LINES: usize = 1 << 24;
/// Compressed input may expand by this much, after a first allowance. Real files reach about 20.
const MAX_EXPANSION: u64 = 5_000;
/// Intervals can repeat each other, but one summary's rows differ. gzip stops at about 1,000-fold.
const MAX_DOCUMENT_EXPANSION: u64 = 200;
const FREE_EXPANSION_BYTES: u64 = 16 << 20;

const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const GZIP: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Whether input that starts with these bytes is for this module to read, or to explain.
pub fn recognises(start: &[u8]) -> bool {
    let marks = [ZSTD, GZIP, BYTE_ORDER_MARK, b"\xff\xfe", b"\xfe\xff"];
    marks.iter().any(|mark| start.starts_with(mark))
        || matches!(start.trim_ascii_start(), [b'{' | b'[', ..])
        || (!start.is_empty() && start.trim_ascii().is_empty())
}

#[derive(Default)]
pub struct Document {
    pub text: Vec<u8>,
    /// Counted from 1.
    pub first_line: usize,
    pub is_last: bool,
}

pub struct Documents<'a> {
    text: Box<dyn BufRead + 'a>,
    consumed: Rc<Consumed>,
    produced: u64,
    /// `consumed` and `produced` when the pending document began.
    before_pending: (u64, u64),
    max_document_bytes: usize,
    lines: usize,
    pending: Document,
    /// The compressed stream ended in the middle of a frame, or in zeros.
    pub is_cut_short: bool,
}

impl<'a> Documents<'a> {
    /// A summary may fill all of a file of `file_bytes`, so that whatever was written can be read.
    pub fn new(mut input: impl Read + 'a, file_bytes: u64) -> Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(4).read_to_end(&mut start)?;
        let consumed = Rc::default();
        let input = Counted {
            inner: io::Cursor::new(start.clone()).chain(input),
            consumed: Rc::clone(&consumed),
        };
        let text: Box<dyn Read> = match start.as_slice() {
            ZSTD => Box::new(zstd::Decoder::new(input)?),
            start if start.starts_with(GZIP) => Box::new(flate2::read::MultiGzDecoder::new(input)),
            _ => Box::new(input),
        };
        Ok(Self {
            text: Box::new(BufReader::with_capacity(128 << 10, text)),
            consumed,
            produced: 0,
            before_pending: (0, 0),
            max_document_bytes: MAX_DOCUMENT_BYTES.max(file_bytes.try_into()?),
            lines: 0,
            pending: Document::default(),
            is_cut_short: start == [0; 4],
        })
    }

    /// Only between two documents can a line that ends in `}` meet one that starts with `{`, so
    /// they are found without parsing, whether each takes one line or many.
    pub fn next(&mut self) -> Result<Option<Document>> {
        let mut is_closed = self.pending.text.trim_ascii_end().ends_with(b"}");
        // The next summary is likely to be as long as this one.
        let mut line = Vec::with_capacity(PIECE_BYTES.min(self.pending.text.len() * 9 / 8));
        loop {
            line.clear();
            if !self.read_line(&mut line)? {
                self.pending.is_last = true;
                let last = mem::take(&mut self.pending);
                return Ok(Some(last).filter(|it| !it.text.trim_ascii().is_empty()));
            }
            if line.starts_with(BYTE_ORDER_MARK) {
                line.drain(..BYTE_ORDER_MARK.len());
            }
            let content = line.trim_ascii();
            let starts_another = is_closed && content.starts_with(b"{");
            is_closed = content.last().map_or(is_closed, |&last| last == b'}');
            if starts_another || (self.pending.text.is_empty() && !content.is_empty()) {
                check_start(content)?;
                let next = Document {
                    text: mem::take(&mut line),
                    first_line: self.lines,
                    is_last: false,
                };
                let finished = mem::replace(&mut self.pending, next);
                if starts_another {
                    self.before_pending = (self.consumed.bytes.get(), self.produced);
                    return Ok(Some(finished));
                }
            } else if !self.pending.text.is_empty() {
                make_room(&mut self.pending.text, line.len())?;
                self.pending.text.extend_from_slice(&line);
            }
        }
    }

    /// False at the end of the input.
    fn read_line(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        self.lines += 1;
        while !self.is_cut_short && !line.ends_with(b"\n") {
            // In pieces, so that the limits are checked as the line grows.
            if line.len() >= PIECE_BYTES {
                make_room(line, PIECE_BYTES)?;
            }
            match (self.text.by_ref().take(PIECE_BYTES as u64)).read_until(b'\n', line) {
                Ok(0) => break,
                Ok(length) => self.produced += length as u64,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.is_cut_short = true,
                Err(_) if self.consumed.ends_in_zeros.get() => self.is_cut_short = true,
                Err(error) => bail!("{error}, after line {}", self.lines - 1),
            }
            let limits = [
                ((0, 0), MAX_EXPANSION),
                (self.before_pending, MAX_DOCUMENT_EXPANSION),
            ];
            for ((consumed, produced), limit) in limits {
                ensure!(
                    self.produced - produced
                        <= FREE_EXPANSION_BYTES + (self.consumed.bytes.get() - consumed) * limit,
                    "it expands more than {limit}-fold, which is the limit; if you trust it, \
                     decompress it first"
                );
            }
            ensure!(
                line.len().max(self.pending.text.len()) <= self.max_document_bytes
                    && self.lines - self.pending.first_line <= MAX_DOCUMENT_LINES,
                "near line {}, a summary is over the limit of {} MiB or {MAX_DOCUMENT_LINES} \
                 lines; read it from an uncompressed file",
                self.lines,
                self.max_document_bytes >> 20
            );
        }
        Ok(!line.is_empty())
    }
}

/// Grows by less than double, and fails in an orderly way under a cap on memory.
fn make_room(text: &mut Vec<u8>, bytes: usize) -> Result<()> {
    if text.capacity() - text.len() < bytes {
        let megabytes = text.len() >> 20;
        text.try_reserve_exact(bytes + text.len() / 4)
            .with_context(|| {
                format!("a summary of over {megabytes} MiB does not fit in the limit on memory")
            })?;
    }
    Ok(())
}

fn check_start(line: &[u8]) -> Result<()> {
    match line {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] => {
            bail!("it is UTF-16 text; save it as UTF-8, or convert it with `iconv -f UTF-16`")
        }
        [b'[', ..] => bail!("it is a JSON array; give its elements, as `jq -c '.[]'` does"),
        [b'{', ..] => Ok(()),
        _ => bail!("it does not hold saved summaries, which are JSON objects"),
    }
}

/// What has been read of the input, before it is decompressed.
#[derive(Default)]
struct Consumed {
    bytes: Cell<u64>,
    /// After a power cut, some file systems show zeros for all or part of the last write.
    ends_in_zeros: Cell<bool>,
}

struct Counted<R> {
    inner: R,
    consumed: Rc<Consumed>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.consumed.bytes.update(|count| count + length as u64);
        if length > 0 {
            (self.consumed.ends_in_zeros).set(buffer[..length].ends_with(&[0; 8]));
        }
        Ok(length)
    }
}
