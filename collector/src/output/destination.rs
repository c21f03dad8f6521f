//! Standard output, or a file that is never left half written.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::sys::user::Invoker;

pub enum Destination {
    /// Standard output, a pipe or a device.
    Stream(Box<dyn Write + Send>),
    /// `file` is open once the first write has replaced what was at `path`.
    File {
        path: PathBuf,
        file: Option<File>,
        is_public: bool,
    },
}

impl Destination {
    pub fn new(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Self::Stream(Box::new(io::stdout())));
        };
        let open = || {
            if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
                return Ok(Self::Stream(Box::new(
                    File::options().write(true).open(path)?,
                )));
            }
            // A link is followed, not replaced.
            let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            temporary_beside(&path)?;
            io::Result::Ok(Self::File {
                path,
                file: None,
                is_public: false,
            })
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Makes the next write replace the file with one that anybody can read, as node_exporter's
    /// textfile collector needs.
    pub fn start_again_in_public(&mut self) {
        if let Self::File {
            file, is_public, ..
        } = self
        {
            (*file, *is_public) = (None, true);
        }
    }

    /// Makes the next write replace a file's contents.
    pub fn start_again(&mut self) {
        if let Self::File { file, .. } = self {
            *file = None;
        }
    }

    /// Adds all that `write` gives, or to a file nothing of it.
    pub fn append(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let (path, file, is_public) = match self {
            Self::Stream(stream) => return write(stream).context("cannot write the result"),
            Self::File {
                path,
                file,
                is_public,
            } => (&*path, file, *is_public),
        };
        let append = || match file {
            Some(file) => {
                let whole = file.seek(SeekFrom::End(0))?;
                write(file).or_else(|error| file.set_len(whole).and(Err(error)))
            }
            None => {
                let mut temporary = temporary_beside(path)?;
                write(temporary.as_file_mut())?;
                if is_public {
                    temporary
                        .as_file()
                        .set_permissions(Permissions::from_mode(0o644))?;
                }
                temporary.as_file().sync_data()?;
                *file = Some(temporary.persist(path)?);
                Ok(())
            }
        };
        append().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Private, since results can hold addresses, and owned by the user even under sudo.
fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    let temporary = NamedTempFile::with_prefix_in(".memlens-", directory)?;
    Invoker::give(temporary.as_file())?;
    Ok(temporary)
}
