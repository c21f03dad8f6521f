//! The digest that ends a finished file: its intervals already merged.
//!
//! It is a skippable zstd frame, so other readers pass over it. Its content is compressed JSON
//! lines and then the frame's own offset, by which it is found from the end. A digest that was
//! moved, as when files are joined, no longer covers its file and no longer matches.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};

use super::directory::frame;
use super::{Detail, Reader};
use crate::summary::Summary;
use crate::sys::bpf::release_free_memory;

const MAGIC: [u8; 4] = 0x184d_2a5c_u32.to_le_bytes();
const MAX_BYTES: usize = 16 << 20;

/// The content of the digest that covers all of `file`, if it has one.
fn content(file: &File) -> Option<Vec<u8>> {
    let trailer = file.metadata().ok()?.len().checked_sub(8)?;
    let mut word = [0; 8];
    file.read_exact_at(&mut word, trailer).ok()?;
    let offset = u64::from_le_bytes(word);
    let length = usize::try_from(trailer.checked_sub(offset)?).ok()?;
    file.read_exact_at(&mut word, offset).ok()?;
    if !(8..=MAX_BYTES + 8).contains(&length) || word != header(length) {
        return None;
    }
    let mut content = vec![0; length - 8];
    file.read_exact_at(&mut content, offset + 8).ok()?;
    Some(content)
}

fn header(length: usize) -> [u8; 8] {
    bytemuck::cast([MAGIC, (length as u32).to_le_bytes()])
}

pub fn is_present(file: &File) -> bool {
    content(file).is_some()
}

/// The file's totals. Without a sound digest the caller reads the intervals instead.
pub fn read(file: &File) -> Option<Vec<Summary>> {
    let mut totals = Vec::new();
    let notice = Reader::default().read_with(content(file)?.as_slice(), 0, 1, &mut |total| {
        totals.push(total);
        Ok(())
    });
    (matches!(notice, Ok(None)) && !totals.is_empty()).then_some(totals)
}

/// The bytes to append to a file of whole frames that is `length` long. It is read from its cursor.
pub fn make(file: &File, length: u64) -> Result<Vec<u8>> {
    let reader = Reader {
        detail: Detail::Totals,
        ..Reader::default()
    };
    let limit = MAX_BYTES.min(4096 + length as usize / 3);
    let mut content = Vec::new();
    let outcome = reader.read_with(BufReader::new(file), 0, 1, &mut |total| {
        content.extend(frame(&total)?);
        ensure!(content.len() <= limit, "the keys repeat too little");
        Ok(())
    });
    release_free_memory();
    if content.len() > limit {
        // It would cost more than it saves. An empty one still marks the file as finished.
        content.clear();
    } else {
        outcome?;
    }
    Ok([
        &header(content.len() + 8)[..],
        &content,
        &length.to_le_bytes(),
    ]
    .concat())
}
