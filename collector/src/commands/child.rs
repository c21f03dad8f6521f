//! The command that memlens was given to run, and the signals that end a collection.

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level::pipe};

use crate::sys::user::{Invoker, limit_descriptors};

/// Says when a collection is over.
pub struct Ending {
    wake: UnixStream,
    signalled: Arc<AtomicBool>,
    child: Option<Child>,
    /// As it was before memlens raised it for itself.
    descriptor_limit: Rlimit,
}

impl Ending {
    /// From here on a signal ends the collection in good order.
    pub fn watch() -> Result<Self> {
        let (wake, waker) = UnixStream::pair()?;
        wake.set_nonblocking(true)?;
        let signalled = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            if !(signal == SIGHUP && ignores_hangup()) {
                flag::register(signal, signalled.clone())?;
                pipe::register(signal, waker.try_clone()?)?;
            }
        }
        pipe::register(SIGCHLD, waker)?;
        Ok(Self {
            wake,
            signalled,
            child: None,
            descriptor_limit: getrlimit(Resource::Nofile),
        })
    }

    /// Under sudo the command runs as the user who called it.
    pub fn launch(&mut self, program: &OsString, arguments: &[OsString]) -> Result<()> {
        let mut command = Command::new(program);
        limit_descriptors(&mut command, self.descriptor_limit);
        if let Some(invoker) = Invoker::behind_sudo() {
            invoker.own(&mut command);
        }
        let child = command.args(arguments).spawn();
        self.child = Some(child.with_context(|| format!("cannot run {}", program.display()))?);
        Ok(())
    }

    /// Becomes readable when [`Self::has_come`] is worth asking.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.wake.as_fd()
    }

    pub fn has_come(&mut self) -> bool {
        while self.wake.read(&mut [0; 64]).is_ok_and(|count| count > 0) {}
        let exited = |child: &mut Child| !matches!(child.try_wait(), Ok(None));
        self.signalled.load(Ordering::SeqCst) || self.child.as_mut().is_some_and(exited)
    }

    /// The command's status. One that outlived the collection is told to stop, and that is no
    /// failure if the time was simply up.
    pub fn status(mut self) -> Result<ExitCode> {
        let Some(mut child) = self.child.take() else {
            return Ok(ExitCode::SUCCESS);
        };
        if let Some(status) = child.try_wait()? {
            return Ok(as_a_shell_reports(status));
        }
        let interrupted = self.signalled.swap(true, Ordering::SeqCst);
        // Should the command not stop, a further signal ends the wait.
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, self.signalled.clone())?;
        }
        kill_process(Pid::from_child(&child), Signal::TERM)?;
        let status = child.wait()?;
        let time_was_up = !interrupted && status.signal() == Some(SIGTERM);
        Ok(if time_was_up {
            ExitCode::SUCCESS
        } else {
            as_a_shell_reports(status)
        })
    }
}

/// As under `nohup`.
fn ignores_hangup() -> bool {
    let status = procfs::process::Process::myself().and_then(|it| it.status());
    status.is_ok_and(|status| status.sigign >> (SIGHUP - 1) & 1 != 0)
}

fn as_a_shell_reports(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.unwrap_or(1) as u8)
}
