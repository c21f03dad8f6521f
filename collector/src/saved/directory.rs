//! `--output-dir`: appends each interval to a compressed file, rotates it, and survives crashes.
//!
//! An interval is one zstd frame, written at once and synced. A file is therefore readable at any
//! moment, and a crash can damage only the frame that it interrupted.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek};
use std::mem;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use rustix::fs::{Access, OFlags};

use super::digest;
use super::retention::Files;
use crate::output;
use crate::summary::Summary;
use crate::sys::user::Invoker;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Policy {
    /// Start a new file after this long
    #[arg(long, value_name = "DURATION", default_value = "1h", requires = "output_dir",
          value_parser = crate::cli::parse_duration)]
    pub rotate_every: Duration,
    /// Start a new file at this size
    #[arg(long, value_name = "SIZE", default_value = "32MiB", requires = "output_dir",
          value_parser = parse_size)]
    pub rotate_size: u64,
    /// Delete this host's files when they are this old
    #[arg(long, value_name = "DURATION", default_value = "14d", requires = "output_dir",
          value_parser = crate::cli::parse_duration)]
    pub keep_for: Duration,
    /// Delete this host's oldest files to keep them all within this size
    #[arg(long, value_name = "SIZE", default_value = "1GiB", requires = "output_dir",
          value_parser = parse_size)]
    pub keep_size: u64,
}

fn parse_size(text: &str) -> Result<u64> {
    let bytes = parse_size::parse_size(text).ok().filter(|&bytes| bytes > 0);
    bytes.context("give a size above zero, such as 500MB or 2GiB")
}

/// One summary as a line of JSON in a zstd frame of its own.
pub fn frame(summary: &Summary) -> Result<Vec<u8>> {
    // Most bytes are digits, in which higher levels find chance matches that cost more than they save.
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    encoder.include_checksum(true)?;
    // Rows resemble their neighbours, so a larger window costs memory and gains little.
    encoder.window_log(17)?;
    let mut buffered = BufWriter::new(encoder);
    output::write_json(&mut buffered, summary)?;
    Ok(buffered
        .into_inner()
        .map_err(io::IntoInnerError::into_error)?
        .finish()?)
}

pub struct Directory {
    files: Files,
    policy: Policy,
    current: Option<Current>,
    has_rotated: bool,
}

/// The file being written. It is locked, so that another collector leaves it alone.
struct Current {
    path: PathBuf,
    file: File,
    length: u64,
    created: Instant,
}

impl Directory {
    pub fn open(path: &Path, host: &str, policy: Policy) -> Result<Self> {
        let check = || -> io::Result<()> {
            if !path.is_dir() {
                DirBuilder::new().recursive(true).mode(0o700).create(path)?;
                Invoker::give(&File::open(path)?)?;
            }
            let needed = Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK;
            Ok(rustix::fs::accessat(
                rustix::fs::CWD,
                path,
                needed,
                rustix::fs::AtFlags::EACCESS,
            )?)
        };
        check().with_context(|| format!("cannot use {} for --output-dir", path.display()))?;
        Ok(Self {
            files: Files::new(path, host),
            policy,
            current: None,
            has_rotated: false,
        })
    }

    /// Saves one interval. After an error the files are as they were, and it can be tried again.
    pub fn append(&mut self, summary: &Summary) -> Result<()> {
        let outcome = self.try_append(&frame(summary)?);
        outcome.with_context(|| format!("cannot save in {}", self.files.directory().display()))
    }

    fn try_append(&mut self, frame: &[u8]) -> io::Result<()> {
        let bytes = frame.len() as u64;
        // Whole files are deleted, so each is a small part of what is kept.
        let max_length = self.policy.rotate_size.min(self.policy.keep_size / 4);
        let max_age = self.policy.rotate_every.min(self.policy.keep_for);
        let goes_on = |it: &Current| {
            it.length + bytes <= max_length && it.created.elapsed() < max_age && it.path.exists()
        };
        let mut current = match self.current.take().filter(goes_on) {
            Some(current) => current,
            None => self.rotate(max_length.max(bytes))?,
        };
        let outcome = append(&current.file, current.length, frame);
        if outcome.is_ok() {
            if current.length == 0 {
                // Only now, so that a crash has next to no time in which to leave an empty file.
                File::open(self.files.directory())
                    .and_then(|it| it.sync_all())
                    .ok();
            }
            current.length += bytes;
        }
        if current.length == 0 {
            fs::remove_file(current.path).ok();
        } else {
            self.current = Some(current);
        }
        outcome
    }

    fn rotate(&mut self, room: u64) -> io::Result<Current> {
        // The first rotation also finishes whatever earlier runs have left.
        let recent = if mem::replace(&mut self.has_rotated, true) {
            4
        } else {
            usize::MAX
        };
        for kept in self.files.list()?.iter().rev().take(recent) {
            // An unsealed file is still readable.
            seal(&kept.path).ok();
        }
        self.files.prune(&self.policy, room)?;
        let path = self.files.path(SystemTime::now());
        let file = (File::options().write(true).create_new(true).mode(0o600)).open(&path)?;
        file.lock()?;
        Invoker::give(&file)?;
        Ok(Current {
            path,
            file,
            length: 0,
            created: Instant::now(),
        })
    }
}

/// Writes all of `bytes` at the file's `length`, or none of them.
fn append(file: &File, length: u64, bytes: &[u8]) -> io::Result<()> {
    let outcome = (file.write_all_at(bytes, length)).and_then(|()| file.sync_data());
    if outcome.is_err() {
        file.set_len(length).ok();
    }
    outcome
}

/// Finishes a file that nobody writes any more: cuts off a torn frame and adds the digest.
fn seal(path: &Path) -> Result<()> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(OFlags::NOFOLLOW.bits() as i32);
    let mut file = options.open(path)?;
    file.try_lock()?;
    if digest::is_present(&file) {
        return Ok(());
    }
    let modified = file.metadata()?.modified()?;
    let length = length_of_whole_frames(&file)?;
    if length == 0 {
        return Ok(fs::remove_file(path)?);
    }
    file.set_len(length)?;
    file.rewind()?;
    let outcome = digest::make(&file, length).and_then(|it| Ok(append(&file, length, &it)?));
    // Retention counts from the last interval.
    file.set_modified(modified)?;
    outcome
}

/// Fails on damage that is not at the end, since what follows it may be worth recovering.
fn length_of_whole_frames(file: &File) -> io::Result<u64> {
    let mut input = BufReader::new(file);
    loop {
        let length = input.stream_position()?;
        // After a power cut, some file systems show zeros where the last write should be.
        if input.fill_buf()?.first().is_none_or(|&byte| byte == 0) {
            return match input.bytes().all(|byte| matches!(byte, Ok(0))) {
                true => Ok(length),
                false => Err(io::ErrorKind::InvalidData.into()),
            };
        }
        let mut decoder = zstd::Decoder::with_buffer(&mut input)?.single_frame();
        match io::copy(&mut decoder, &mut io::sink()) {
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(length),
            Err(error) => return Err(error),
        }
    }
}
