//! A hash of the eBPF object's sources, shared by the build script and xtask.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub const INPUTS: [&str; 4] = [
    "collector-ebpf/Cargo.lock",
    "collector-ebpf/Cargo.toml",
    "collector-ebpf/src",
    "common/src",
];

/// FNV-1a, since the standard library's hasher may change between releases.
pub fn of(workspace: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    INPUTS
        .iter()
        .try_for_each(|input| list(workspace.join(input), &mut files))?;
    files.sort();
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for file in files {
        // A checkout may have other line endings.
        for byte in fs::read(file)?.into_iter().filter(|&byte| byte != b'\r') {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    Ok(format!("{hash:016x}\n"))
}

fn list(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| list(entry?.path(), files));
    }
    // Editors leave other files beside the sources.
    let is_source =
        |extension: &std::ffi::OsStr| ["rs", "toml", "lock"].iter().any(|it| extension == *it);
    files.extend(path.extension().is_some_and(is_source).then_some(path));
    Ok(())
}
