//! The user behind sudo, who keeps the command and the output files.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};

#[derive(Clone, Copy, Debug)]
pub struct Invoker {
    pub uid: u32,
    pub gid: u32,
}

impl Invoker {
    /// `None` unless memlens runs as root on behalf of another user.
    pub fn behind_sudo() -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse().ok();
        let (uid, gid) = (id("SUDO_UID")?, id("SUDO_GID")?);
        (rustix::process::geteuid().is_root() && uid != 0).then_some(Self { uid, gid })
    }

    /// Makes a new file the property of the user behind sudo, if there is one.
    pub fn give(file: &std::fs::File) -> std::io::Result<()> {
        let give = |it: Self| std::os::unix::fs::fchown(file, Some(it.uid), Some(it.gid));
        Self::behind_sudo().map_or(Ok(()), give)
    }

    /// Makes `command` run with this user's ids, groups and home.
    pub fn own(self, command: &mut Command) {
        let mut groups = vec![self.gid];
        // SAFETY: The entry and its strings are copied at once, and memlens makes no other call
        // that reuses their storage. `getgrouplist` writes at most `count` ids.
        unsafe {
            if let Some(entry) = libc::getpwuid(self.uid).as_ref() {
                let text = |pointer| {
                    std::ffi::CStr::from_ptr(pointer)
                        .to_string_lossy()
                        .into_owned()
                };
                let name = text(entry.pw_name);
                command.env("HOME", text(entry.pw_dir));
                command.env("USER", &name).env("LOGNAME", name);
                let mut count = 1 << 16;
                groups.resize(count as usize, self.gid);
                libc::getgrouplist(entry.pw_name, self.gid, groups.as_mut_ptr(), &mut count);
                groups.truncate(count as usize);
            }
        }
        // SAFETY: Between fork and exec the closure makes only system calls, and `groups` is as
        // long as it says.
        unsafe {
            command.pre_exec(move || {
                let failed = libc::setgroups(groups.len(), groups.as_ptr()) != 0
                    || libc::setgid(self.gid) != 0
                    || libc::setuid(self.uid) != 0;
                if failed {
                    Err(std::io::Error::last_os_error())
                } else {
                    Ok(())
                }
            });
        }
    }
}

/// Sets the limit in the child alone, since memlens may hold more descriptors than it allows.
pub fn limit_descriptors(command: &mut Command, limit: Rlimit) {
    // SAFETY: Between fork and exec the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
}
