//! The Debian packages that each part of `cargo xtask test` needs.

pub const LINT: &[&str] = &["clang-format-22", "eslint", "node-typescript", "shellcheck"];

pub const TOOLS: &[&str] = &["chromium", "tmux", "golang-go", "man-db", "systemd", "zstd"];

pub const HOST: &[&str] = &["bpftool", "tmux"];

pub const GUEST: &[&str] = &[
    "cpio",
    "gcc-12",
    "libelf1",
    "make",
    "qemu-system-arm",
    "qemu-system-x86",
];

/// What building perf needs.
pub const PERF: &[&str] = &[
    "bison",
    "clang-22",
    "flex",
    "libelf-dev",
    "libnuma-dev",
    "libtraceevent-dev",
    "libzstd-dev",
    "llvm-22",
    "make",
    "pkgconf",
    "xz-utils",
    "zlib1g-dev",
];
