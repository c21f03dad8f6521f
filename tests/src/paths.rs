//! Where things are, for the tests and for xtask.

use std::env;
use std::path::{Path, PathBuf};

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("every package is a directory of the workspace")
}

/// Cargo's output directory, which holds `debug/` and `release/`.
pub fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Fetched and built tools, shared between checkouts.
pub fn cache() -> PathBuf {
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .expect("HOME or XDG_CACHE_HOME is set")
        .join("memlens")
}

/// perf 6.12, the reference that results and costs are compared with.
pub fn perf() -> PathBuf {
    cache().join("perf/perf")
}

/// The unpacked Debian packages of one guest, such as `6.12-amd64`.
pub fn guest(name: &str) -> PathBuf {
    cache().join("guests").join(name)
}

/// Made-up summaries of a host with the three problems of the guide.
pub fn simulated() -> PathBuf {
    workspace().join("examples/simulated.jsonl")
}

/// Public recordings of real hardware. They are not part of the repository.
pub fn recordings() -> PathBuf {
    workspace().join("../shared/recordings")
}

/// Whether tests of the public recordings run. In CI their absence must fail, not skip.
pub fn recordings_expected() -> bool {
    recordings().is_dir() || env::var_os("CI").is_some_and(|value| value == "true")
}

/// Cross builds keep apart, or their environment would have each side rebuild its macros.
pub fn cross_target() -> PathBuf {
    target().join("cross")
}

/// The static `memlens` and `workload` for the arm64 guest.
pub fn arm64_binaries() -> PathBuf {
    cross_target().join("aarch64-unknown-linux-gnu/debug")
}
