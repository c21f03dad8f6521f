//! What the eBPF program and user space must agree on.

#![no_std]
