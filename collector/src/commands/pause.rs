//! `memlens pause` and `memlens resume`.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};

use crate::cli::parse_duration;
use crate::notice;
use crate::service::Switch;

/// A service looks for a request once a second, and may be in the middle of an interval's work.
const PATIENCE: Duration = Duration::from_secs(30);

/// Make this host's memlens services release the PMU for a while
///
/// Returns once the PMU is free. They resume by themselves, and record the gap.
#[derive(clap::Args)]
pub struct Pause {
    /// How long
    #[arg(default_value = "15m", value_parser = parse_duration)]
    duration: Duration,
    #[command(flatten)]
    directory: RuntimeDirectory,
}

/// End a pause early
#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    directory: RuntimeDirectory,
}

#[derive(Clone, Debug, clap::Args)]
pub struct RuntimeDirectory {
    /// Where services and `memlens pause` meet
    #[arg(long, value_name = "DIR", default_value = "/run/memlens")]
    pub runtime_dir: PathBuf,
}

impl Pause {
    pub fn run(self) -> Result<ExitCode> {
        let until = SystemTime::now() + self.duration;
        self.directory.open()?.pause(until, PATIENCE)?;
        notice(format_args!(
            "No memlens service will use the PMU until {}, or until `memlens resume`.",
            humantime::format_rfc3339_seconds(until)
        ));
        Ok(ExitCode::SUCCESS)
    }
}

impl Resume {
    pub fn run(self) -> Result<ExitCode> {
        self.directory.open()?.resume()?;
        Ok(ExitCode::SUCCESS)
    }
}

impl RuntimeDirectory {
    fn open(&self) -> Result<Switch> {
        let path = self.runtime_dir.display();
        match Switch::open(&self.runtime_dir) {
            Ok(switch) => Ok(switch),
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "there is no memlens service to ask, since none has used {path}. If one runs, \
                 give its --runtime-dir"
            ),
            Err(error) => bail!("cannot open {path}: {error}. Run this as root"),
        }
    }
}
