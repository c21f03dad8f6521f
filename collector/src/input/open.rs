//! Tells from its first bytes what kind of input a path is.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::recording::{LEAD_BYTES, MAGIC, Recording};
use crate::saved;

const UNPACK: &str = "unpack it first";
const KINDS: [(&[u8], &str, &str); 8] = [
    (
        b"2ELIFREP",
        "a perf.data from a big-endian machine",
        "memlens reads little-endian ones only",
    ),
    (
        b"PERFFILE",
        "a perf.data from before Linux 3.4",
        "record it with a newer perf",
    ),
    (
        b"\x7fELF",
        "a program, not a perf.data",
        "to sample it, run `memlens -- PROGRAM`",
    ),
    (
        b"\xfd7zXZ",
        "compressed with xz, not a plain perf.data",
        UNPACK,
    ),
    (
        b"BZh",
        "compressed with bzip2, not a plain perf.data",
        UNPACK,
    ),
    (b"PK\x03\x04", "a zip archive, not a perf.data", UNPACK),
    (
        b"version https://",
        "a Git LFS pointer, not a perf.data",
        "fetch the real file with `git lfs pull`",
    ),
    (
        b"# ",
        "text, not a perf.data",
        "name the recording that it was made from",
    ),
];

pub enum Input {
    Recording(Box<Recording>),
    /// A file or a directory.
    SavedPath,
    SavedStream(Box<dyn Read>),
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Whether it is a file or a directory, which reading does not consume.
pub fn is_stored(path: &Path) -> bool {
    !is_stdin(path) && (path.is_file() || path.is_dir())
}

/// A pipe cannot be looked at, and counts as none.
pub fn is_recording(path: &Path) -> bool {
    is_stored(path) && matches!(Input::open(path), Ok(Input::Recording(_)))
}

/// What messages call the input.
pub fn name(path: &Path) -> String {
    match is_stdin(path) {
        true => "standard input".to_owned(),
        false => path.display().to_string(),
    }
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        Self::identify(path).with_context(|| name(path))
    }

    fn identify(path: &Path) -> Result<Self> {
        let directory = Some(path).filter(|path| !is_stdin(path) && path.is_dir());
        let file = if is_stdin(path) {
            ensure!(
                !io::stdin().is_terminal(),
                "it is a terminal; pipe a recording in, or name a file"
            );
            File::from(io::stdin().as_fd().try_clone_to_owned()?)
        } else if directory.is_some() && !path.join("data").is_file() {
            return Ok(Self::SavedPath);
        } else {
            open_file(&directory.map_or(path.to_owned(), |it| it.join("data")))?
        };

        let mut lead = Vec::new();
        (&file).take(LEAD_BYTES as u64).read_to_end(&mut lead)?;
        if lead.starts_with(MAGIC) {
            return Ok(Self::Recording(Box::new(Recording::open(
                file, &lead, directory,
            )?)));
        }
        if directory.is_some() {
            return Ok(Self::SavedPath);
        }
        ensure!(!lead.is_empty(), "it is empty");
        ensure!(
            !MAGIC.starts_with(&lead),
            "it is truncated within its header"
        );
        if !saved::recognises(&lead) {
            match KINDS.iter().find(|(mark, ..)| lead.starts_with(mark)) {
                Some((_, kind, advice)) => bail!("it is {kind}; {advice}"),
                None => bail!("it is not a perf.data file or a summary saved by memlens"),
            }
        }
        if !is_stdin(path) && file.metadata()?.is_file() {
            refuse_packed_recording(io::Cursor::new(lead).chain(file))?;
            return Ok(Self::SavedPath);
        }
        Ok(Self::SavedStream(Box::new(
            io::Cursor::new(lead).chain(file),
        )))
    }
}

fn open_file(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow::anyhow!(
            "cannot open it: {error}; perf lets only the user who recorded it read it, so chown it"
        ),
        _ => anyhow::anyhow!("cannot open it: {error}"),
    })
}

/// Saved summaries come in gzip and zstd too, so it takes a look inside to tell.
fn refuse_packed_recording(input: impl Read) -> Result<()> {
    let mut start = Vec::new();
    input.take(1 << 18).read_to_end(&mut start)?;
    let unpackers: [(&str, Box<dyn Read>); 2] = [
        ("zcat", Box::new(flate2::read::GzDecoder::new(&start[..]))),
        ("zstdcat", Box::new(zstd::Decoder::new(&start[..])?)),
    ];
    for (program, mut unpacked) in unpackers {
        let mut magic = [0; MAGIC.len()];
        ensure!(
            unpacked.read_exact(&mut magic).is_err() || magic != MAGIC,
            "it is a compressed perf.data; unpack it, or run `{program} FILE | memlens report -`"
        );
    }
    Ok(())
}
