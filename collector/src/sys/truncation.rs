//! Reading mapped files that their owners may cut short at any moment.
//!
//! Touching a page past a file's new end raises SIGBUS, which would let any user end memlens.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{mem, ptr};

use memmap2::Mmap;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unguarded,
    Guarded,
    Truncated,
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Unguarded) };
}

static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Gives nothing if `read` met the end of a truncated file, or panicked over what it found.
pub fn guarded<T>(read: impl FnOnce() -> T) -> Option<T> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        PAGE_SIZE.store(rustix::param::page_size(), Ordering::Relaxed);
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that SA_SIGINFO
        // calls for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = on_bus_error as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
        }
    });
    let outer = STATE.replace(State::Guarded);
    let result = panic::catch_unwind(AssertUnwindSafe(read)).ok();
    let intact = STATE.replace(outer) == State::Guarded;
    result.filter(|_| intact)
}

/// Calls `read` with the file's bytes, under [`guarded`].
pub fn with_contents<T>(file: &File, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
    // SAFETY: the mapping is read-only and lives only for this call. Another process may change its
    // bytes, which are read as plain data with every index checked.
    let contents = unsafe { Mmap::map(file) }.ok()?;
    guarded(|| read(&contents))
}

/// Puts a page of zeros in place of the missing one, so that the reader can go on.
extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let size = PAGE_SIZE.load(Ordering::Relaxed);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the kernel passes a valid `siginfo_t`. The page that is replaced belongs to a file
    // mapping and has no contents. These are plain system calls, which a handler may make.
    unsafe {
        if STATE.get() != State::Unguarded && (*info).si_code == libc::BUS_ADRERR {
            let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
            if libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                return STATE.set(State::Truncated);
            }
        }
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
        libc::raise(libc::SIGBUS);
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn a_file_cut_short_in_mid_read_gives_nothing() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 20).unwrap();
        assert_eq!(with_contents(&file, |bytes| bytes[900_000]), Some(0));
        let cut_and_read = |bytes: &[u8]| {
            file.set_len(0).unwrap();
            black_box(bytes[900_000])
        };
        assert_eq!(with_contents(&file, cut_and_read), None);
        assert_eq!(guarded(|| 1), Some(1));
    }
}
