//! Asking every service on this host to release the PMU for a while.
//!
//! The request is a file that holds its end, so it outlives both the command that made it and a
//! restart of the service, and expires by itself. A service keeps a shared lock while it samples;
//! the command knows that the PMU is free when it can lock exclusively.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};

const LOCK: &str = "sampling";

/// The directory through which services and `memlens pause` meet.
pub struct Switch {
    lock: File,
    request: PathBuf,
}

impl Switch {
    /// Opens the directory for a service, making it if need be.
    pub fn create(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // Whoever can open it can keep services from sampling, and the directory may be public.
        (File::options().append(true).create(true).mode(0o600)).open(path.join(LOCK))?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            lock: File::open(path.join(LOCK))?,
            request: path.join("paused-until"),
        })
    }

    /// The end of the pause in force, if there is one.
    pub fn paused_until(&self) -> Option<SystemTime> {
        let text = fs::read_to_string(&self.request).ok()?;
        let until = humantime::parse_rfc3339(text.trim()).ok()?;
        (SystemTime::now() < until).then_some(until)
    }

    /// Announces that this process is about to sample. False if a pause forbids it.
    pub fn claim(&self) -> bool {
        // Locking first closes the window in which a new request would find nobody to wait for.
        let claimed = self.lock.try_lock_shared().is_ok() && self.paused_until().is_none();
        if !claimed {
            self.release();
        }
        claimed
    }

    pub fn release(&self) {
        self.lock.unlock().ok();
    }

    /// Whether no service is sampling.
    pub fn is_free(&self) -> io::Result<bool> {
        match self.lock.try_lock() {
            Ok(()) => self.lock.unlock().map(|()| true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Requests a pause, and waits until every service has let go.
    pub fn pause(&self, until: SystemTime, patience: Duration) -> Result<()> {
        self.write_request(until)
            .with_context(|| format!("cannot write {}", self.request.display()))?;
        let deadline = Instant::now() + patience;
        while !self.is_free()? {
            if Instant::now() > deadline {
                bail!(
                    "a memlens service still holds the PMU after {}; the request stands, so check \
                     whether that process is stopped or stuck",
                    humantime::format_duration(patience)
                );
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn write_request(&self, until: SystemTime) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.request.with_file_name(""))?;
        // root writes it, and the service's own user reads it.
        let readable = fs::Permissions::from_mode(0o644);
        file.as_file().set_permissions(readable)?;
        writeln!(file, "{}", humantime::format_rfc3339_millis(until))?;
        file.persist(&self.request)?;
        Ok(())
    }

    pub fn resume(&self) -> Result<()> {
        match fs::remove_file(&self.request) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).with_context(|| format!("cannot remove {}", self.request.display()))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_pause_waits_for_every_service_and_then_keeps_them_out() {
        let directory = tempfile::tempdir().unwrap();
        let [first, second, command] = [(); 3].map(|()| Switch::create(directory.path()).unwrap());
        assert!(first.claim() && second.claim());

        let pause = || command.pause(SystemTime::now() + HOUR, Duration::ZERO);
        first.release();
        assert!(pause().is_err());
        assert!(second.paused_until().is_some());
        second.release();
        pause().unwrap();
        assert!(!first.claim());
        assert!(command.is_free().unwrap());

        command.resume().unwrap();
        assert!(first.claim());
    }

    /// Kubernetes makes the directory readable by everyone.
    #[test]
    fn nothing_that_other_users_can_lock_keeps_a_service_out() {
        let directory = tempfile::tempdir().unwrap();
        let switch = Switch::create(directory.path()).unwrap();
        let stranger = File::open(directory.path()).unwrap();
        stranger.lock().unwrap();
        assert!(switch.claim());
        assert_eq!(
            switch.lock.metadata().unwrap().permissions().mode() & 0o077,
            0
        );
    }

    #[test]
    fn a_pause_expires() {
        let directory = tempfile::tempdir().unwrap();
        let switch = Switch::create(directory.path()).unwrap();
        switch.pause(SystemTime::now() - HOUR, HOUR).unwrap();
        assert!(switch.claim());
    }
}
