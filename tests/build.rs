//! Sets `cfg(recordings)` where the tests of the public recordings must run.

#[allow(dead_code)]
#[path = "src/paths.rs"]
mod paths;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(recordings)");
    println!("cargo::rerun-if-env-changed=CI");
    // Cargo would rebuild every time for a path that does not exist.
    if paths::recordings().is_dir() {
        println!("cargo::rerun-if-changed={}", paths::recordings().display());
    }
    if paths::recordings_expected() {
        println!("cargo::rustc-cfg=recordings");
    }
}
