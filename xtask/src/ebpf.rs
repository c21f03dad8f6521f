//! `cargo xtask build-ebpf`: builds the committed eBPF object, to the same bytes anywhere.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::setup::{apt, cached, rust_src};
use crate::{paths, sources_hash};

const LINKER_VERSION: &str = "0.13.0";
/// The linker's LLVM must be that of this rustc, and another rustc gives other bytes.
const RUSTC: &str = "rustc 1.95.";
const LLVM: &str = "/usr/lib/llvm-22/bin";
const OBJECT: &str = "collector/ebpf/memlens.bpf.o";
const HASH: &str = "collector/ebpf/sources.hash";
const TARGET: &str = "bpfel-unknown-none";

/// Rebuild the eBPF object that memlens embeds.
#[derive(clap::Args)]
pub struct BuildEbpf {}

impl BuildEbpf {
    pub fn run(self, shell: &Shell) -> Result<()> {
        let object = build(shell, paths::workspace())?;
        shell.write_file(OBJECT, object)?;
        Ok(shell.write_file(HASH, sources_hash::of(paths::workspace())?)?)
    }
}

/// Fails unless a copy of the sources in another directory builds to the committed bytes.
pub fn check(shell: &Shell) -> Result<()> {
    let copy = shell.create_temp_dir()?;
    let copy = copy.path();
    cmd!(shell, "cp -r Cargo.toml common collector-ebpf {copy}")
        .quiet()
        .run()?;
    ensure!(
        build(shell, copy)? == shell.read_binary_file(OBJECT)?,
        "{OBJECT} is not what its sources build to; run `cargo xtask build-ebpf`"
    );
    Ok(())
}

pub fn clippy(shell: &Shell) -> Result<()> {
    let clippy = cargo(shell, paths::workspace(), "clippy")?;
    Ok(clippy.args(["--", "-D", "warnings"]).run()?)
}

fn build(shell: &Shell, workspace: &Path) -> Result<Vec<u8>> {
    cargo(shell, workspace, "build")?.run()?;
    let linked = target().join(TARGET).join("release/memlens-ebpf");
    let stripped = linked.with_extension("o");
    // A mangled name holds a hash of the directory that it was built in.
    let symbols = cmd!(
        shell,
        "{LLVM}/llvm-nm --just-symbol-name --no-sort {linked}"
    )
    .read()?;
    let mangled = symbols.lines().filter(|name| name.starts_with("_R"));
    let renames = (0..)
        .zip(mangled)
        .map(|(index, name)| format!("--redefine-sym={name}=local_{index}"));
    // Line numbers would change the object with every comment.
    cmd!(
        shell,
        "{LLVM}/llvm-objcopy {renames...} --strip-debug --remove-section=.BTF.ext --remove-section=.rel.BTF.ext {linked} {stripped}"
    )
    .quiet()
    .run()?;
    Ok(fs::read(stripped)?)
}

fn target() -> PathBuf {
    paths::target().join("ebpf")
}

fn cargo<'a>(shell: &'a Shell, workspace: &Path, verb: &str) -> Result<Cmd<'a>> {
    let version = cmd!(shell, "rustc --version").read()?;
    ensure!(
        version.starts_with(RUSTC),
        "the eBPF object is built with {RUSTC}x, not {version}"
    );
    let library = rust_src::ensure(shell)?;
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or(env::home_dir().map(|home| home.join(".cargo")));
    let mut flags = vec![
        // The bindings want an architecture, but the program uses nothing that depends on it.
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        "-Ctarget-cpu=v3".to_owned(),
        "-Cdebuginfo=2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        format!("-Clinker={}", linker(shell)?.display()),
    ];
    let mut places = vec![(workspace.to_owned(), "memlens"), (library.clone(), "rust")];
    let manifest = workspace.join("collector-ebpf/Cargo.toml");
    // The folder of downloaded crates is named after the user's registry.
    cmd!(
        shell,
        "cargo fetch --quiet --locked --manifest-path {manifest}"
    )
    .quiet()
    .run()?;
    let registries = shell.read_dir(cargo_home.context("no home")?.join("registry/src"))?;
    places.extend(registries.into_iter().map(|registry| (registry, "crates")));
    let remap =
        |(path, name): (PathBuf, _)| format!("--remap-path-prefix={}={name}", path.display());
    flags.extend(places.into_iter().map(remap));
    let target = target();
    Ok(cmd!(
        shell,
        "cargo {verb} --quiet --locked --release --manifest-path {manifest} --target {TARGET} --target-dir {target} -Zbuild-std=core"
    )
    .quiet()
    .env("RUSTC_BOOTSTRAP", "1")
    .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
    .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

fn linker(shell: &Shell) -> Result<PathBuf> {
    apt::install(shell, &["llvm-22-dev"])?;
    let root = paths::cache().join(format!("bpf-linker-{LINKER_VERSION}"));
    cached(&root, "bpf-linker", |root| {
        let path = format!("{LLVM}:{}", env::var("PATH")?);
        let install = cmd!(
            shell,
            "cargo install --quiet bpf-linker --version {LINKER_VERSION} --locked --debug --no-default-features --features llvm-22 --root {root}"
        );
        Ok(install.env("PATH", path).run()?)
    })?;
    Ok(root.join("bin/bpf-linker"))
}
