//! The bridge from plain data to aya's maps.

/// Lets aya copy any type that bytemuck vouches for.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks: no padding, and any bits are valid.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// Returns freed heap to the system. Loading parses the kernel's BTF, which takes tens of
/// megabytes for a moment.
pub fn release_free_memory() {
    // SAFETY: The call has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
