//! The workload's side of `memlens_tests::workload::Gated`.

use std::io::{self, Read};

use anyhow::{Context, Result};
use serde_json::Value;

/// Faults in and pins everything that is mapped now, so that only later mappings can fault.
#[allow(unsafe_code)]
pub fn settle() -> Result<()> {
    // The standard streams allocate their buffers on first use.
    let _streams = (io::stdin().lock(), io::stdout().lock());
    // SAFETY: mlockall takes no pointer and changes no memory's contents.
    if unsafe { libc::mlockall(libc::MCL_CURRENT) } != 0 {
        return Err(io::Error::last_os_error()).context("--gate needs root to lock its memory");
    }
    Ok(())
}

/// Announces the workload and waits for the start. False if the driver left instead.
pub fn ready(description: &Value) -> Result<bool> {
    println!("{description}");
    Ok(io::stdin().read(&mut [0])? == 1)
}

/// Announces the end and waits to be dismissed, since exiting causes faults of its own.
pub fn done() -> Result<()> {
    println!("done");
    while io::stdin().read(&mut [0])? == 1 {}
    Ok(())
}
