//! Cuts the data of a recording into records, and stops in good order where it is damaged.

use std::io::Read;

use anyhow::Result;

use super::inflate::Inflater;
use super::record::{Bytes, HEADER_BYTES, Record, kind};
use super::window::Window;

/// Why a stream ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It ends inside a record.
    Cut,
    ImpossibleRecord,
    BadCompression,
}

/// Traces have few records between them, so after skipping one it pays to read little.
const READ_BYTES_AFTER_SKIP: usize = 8 << 10;

pub trait Source: Read {
    /// Passes over `bytes`, if they all exist and that is cheaper than reading them.
    fn skip(&mut self, _bytes: u64) -> bool {
        false
    }
}

pub struct Stream {
    source: Box<dyn Source>,
    next_read_bytes: usize,
    window: Window,
    inflater: Option<Inflater>,
    /// Whether the inflater may have more records to give.
    inflating: bool,
    /// What is left of the bytes that follow the last record without being part of it.
    attachment_bytes: u64,
    read_bytes: u64,
    pub flaw: Option<Flaw>,
}

impl Stream {
    pub fn new(source: Box<dyn Source>) -> Self {
        Self {
            source,
            next_read_bytes: usize::MAX,
            window: Window::new(),
            inflater: None,
            inflating: false,
            attachment_bytes: 0,
            read_bytes: 0,
            flaw: None,
        }
    }

    /// How many bytes of the source have been dealt with.
    pub fn position(&self) -> u64 {
        self.read_bytes - self.window.unread().len() as u64
    }

    /// Passes the samples that come next, as far as they are in memory, to `visit`.
    #[inline]
    pub fn buffered_samples(&mut self, mut visit: impl FnMut(Record)) {
        if self.attachment_bytes > 0 {
            return;
        }
        let window = self.current();
        let mut rest = window.unread();
        while let Some(record) = Record::first_of(rest)
            && record.kind == kind::SAMPLE
        {
            rest = &rest[record.size()..];
            visit(record);
        }
        window.consume(window.unread().len() - rest.len());
    }

    /// The next record, with compression undone. At the end, `flaw` says if it came early.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        self.skip_attachment()?;
        while self.flaw.is_none() {
            let inflating = self.inflating;
            let unread = self.current().unread();
            let Some(record) = Record::first_of(unread) else {
                if declared_size(unread).is_some_and(|size| size < HEADER_BYTES) {
                    self.flaw = Some(Flaw::ImpossibleRecord);
                } else if inflating {
                    self.inflate()?;
                } else if !self.read()? {
                    let held = self.inflater.as_ref().map(|it| it.output.unread().len());
                    let unfinished = self.window.unread().len() + held.unwrap_or(0);
                    self.flaw = (unfinished > 0).then_some(Flaw::Cut);
                    break;
                }
                continue;
            };
            let (size, mut body) = (record.size(), Bytes(record.body));
            match record.kind {
                // No type comes near this, so what looks like a record is something else.
                0 | 256.. => self.flaw = Some(Flaw::ImpossibleRecord),
                kind::COMPRESSED | kind::COMPRESSED2 if inflating => {
                    self.flaw = Some(Flaw::ImpossibleRecord);
                }
                kind::COMPRESSED | kind::COMPRESSED2 => self.begin_inflating(size)?,
                other => {
                    self.attachment_bytes = match other {
                        kind::AUXTRACE => body.u64().unwrap_or(0),
                        kind::TRACING_DATA => body.u32().unwrap_or(0).into(),
                        _ => 0,
                    };
                    return Ok(Record::first_of(self.current().consume(size)));
                }
            }
        }
        Ok(None)
    }

    /// The next piece of the trace that follows an `AUXTRACE` record.
    pub fn next_attachment(&mut self) -> Result<Option<&[u8]>> {
        if self.attachment_bytes == 0 {
            return Ok(None);
        }
        if self.window.unread().is_empty() && !self.read()? {
            (self.attachment_bytes, self.flaw) = (0, Some(Flaw::Cut));
            return Ok(None);
        }
        let count = self.attachment_bytes.min(self.window.unread().len() as u64);
        self.attachment_bytes -= count;
        Ok(Some(self.window.consume(count as usize)))
    }

    fn skip_attachment(&mut self) -> Result<()> {
        while self.next_attachment()?.is_some() {
            if self.attachment_bytes > 0 && self.source.skip(self.attachment_bytes) {
                self.read_bytes += std::mem::take(&mut self.attachment_bytes);
                self.next_read_bytes = READ_BYTES_AFTER_SKIP;
            }
        }
        Ok(())
    }

    #[inline]
    fn current(&mut self) -> &mut Window {
        match &mut self.inflater {
            Some(inflater) if self.inflating => &mut inflater.output,
            _ => &mut self.window,
        }
    }

    fn read(&mut self) -> Result<bool> {
        let count = self.window.refill(|space| {
            let wanted = space.len().min(self.next_read_bytes);
            self.source.read(&mut space[..wanted])
        })?;
        self.next_read_bytes = self.next_read_bytes.saturating_mul(2);
        self.read_bytes += count as u64;
        Ok(count > 0)
    }

    fn begin_inflating(&mut self, size: usize) -> Result<()> {
        let record = Record::first_of(self.window.consume(size)).expect("it was just seen");
        let mut body = Bytes(record.body);
        // The second kind is padded, and so begins with the true size.
        let compressed = match record.kind {
            kind::COMPRESSED => Some(record.body),
            _ => body.u64().and_then(|size| body.take(size)),
        };
        let inflater = match &mut self.inflater {
            Some(inflater) => inflater,
            none => none.insert(Inflater::new()?),
        };
        match compressed {
            Some(compressed) => inflater.supply(compressed),
            None => self.flaw = Some(Flaw::BadCompression),
        }
        self.inflating = true;
        Ok(())
    }

    fn inflate(&mut self) -> Result<()> {
        let inflater = self.inflater.as_mut().expect("inflating has begun");
        match inflater.expand() {
            Ok(more) => self.inflating = more,
            Err(_) => self.flaw = Some(Flaw::BadCompression),
        }
        inflater.check_limit()
    }
}

fn declared_size(record: &[u8]) -> Option<usize> {
    Bytes(record.get(6..)?).u16().map(usize::from)
}
