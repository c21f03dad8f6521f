//! Keeps a build from a checkout from embedding an eBPF object that is older than its sources.

#[path = "ebpf/sources_hash.rs"]
mod sources_hash;

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=ebpf/sources.hash");
    // A packaged crate has only the object.
    if !Path::new("../collector-ebpf").exists() {
        return Ok(());
    }
    for input in sources_hash::INPUTS {
        println!("cargo::rerun-if-changed=../{input}");
    }
    if fs::read_to_string("ebpf/sources.hash")?.trim() != sources_hash::of(Path::new(".."))?.trim()
    {
        println!("cargo::error=the eBPF object is out of date: run `cargo xtask build-ebpf`");
    }
    Ok(())
}
