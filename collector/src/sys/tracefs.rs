//! tracefs, which numbers the tracepoints, where it is not mounted.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::null;

const CLOSE_ON_EXEC: libc::c_uint = 1;
const FSCONFIG_CMD_CREATE: libc::c_uint = 6;

/// The root of a mount that is attached nowhere, and ends with its descriptor. Takes CAP_SYS_ADMIN.
pub fn mount_privately() -> io::Result<OwnedFd> {
    let checked = |result: libc::c_long| match result {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as RawFd),
    };
    // SAFETY: The only pointers are a C string and nulls, and each new descriptor has no other owner.
    unsafe {
        let context = libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOSE_ON_EXEC);
        let context = OwnedFd::from_raw_fd(checked(context)?);
        let (context, none) = (context.as_raw_fd(), null::<u8>());
        checked(libc::syscall(
            libc::SYS_fsconfig,
            context,
            FSCONFIG_CMD_CREATE,
            none,
            none,
            0,
        ))?;
        let root = libc::syscall(libc::SYS_fsmount, context, CLOSE_ON_EXEC, 0);
        Ok(OwnedFd::from_raw_fd(checked(root)?))
    }
}
