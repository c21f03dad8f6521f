//! The memlens library.
