//! Standard output, or a file that is never left half written.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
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
            let path = match fs::metadata(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => std::path::absolute(path)?,
                Err(error) => return Err(error),
                Ok(found) if found.is_file() && !names_a_descriptor(path) => resolve(path, &found)?,
                Ok(_) => {
                    let stream = File::options().append(true).open(path)?;
                    return Ok(Self::Stream(Box::new(stream)));
                }
            };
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
    pub fn append(
        &mut self,
        write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<()>,
    ) -> Result<()> {
        let write = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            write(&mut out).and_then(|()| out.flush())
        };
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

/// Such as `/dev/stdout`. The shell has opened that file, and may have added other output to it.
fn names_a_descriptor(path: &Path) -> bool {
    let places = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
    places.iter().any(|place| path.starts_with(place))
}

/// A link is followed, not replaced, but only to the file that the kernel `found`. It refuses to
/// follow a link that another user has planted in /tmp, and reading links would go round that.
fn resolve(path: &Path, found: &Metadata) -> io::Result<PathBuf> {
    let resolved = fs::canonicalize(path)?;
    let there = fs::symlink_metadata(&resolved)?;
    match (there.dev(), there.ino()) == (found.dev(), found.ino()) {
        true => Ok(resolved),
        false => Err(io::Error::other("it has just been replaced")),
    }
}

/// Private, since results can hold addresses, and owned by the user even under sudo.
fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    let temporary = NamedTempFile::with_prefix_in(".memlens-", directory)?;
    Invoker::give(temporary.as_file())?;
    Ok(temporary)
}
