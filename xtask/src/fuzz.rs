//! `cargo xtask fuzz`: libFuzzer on the targets of `tests/fuzz`, with stable Rust.

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::paths;
use crate::setup::apt;

/// Overflow checks turn a wrapped sum into a crash that the fuzzer sees.
const INSTRUMENTATION: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares -Coverflow-checks -Cdebug-assertions";

/// Search for input that crashes, stalls or exhausts one of memlens's own parsers.
#[derive(clap::Args)]
pub struct Fuzz {
    /// What to fuzz [default: all].
    targets: Vec<Target>,
    /// How long each target runs.
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// Passed to libFuzzer.
    #[arg(last = true)]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    Recording,
    Spe,
    Filter,
    Event,
    Saved,
}

impl Fuzz {
    pub fn run(self, shell: &Shell) -> Result<()> {
        apt::install(shell, &["g++"])?;
        let root = paths::target().join("fuzz");
        // Naming the target keeps the instrumentation out of build scripts.
        let host = cmd!(shell, "rustc --print host-tuple").read()?;
        cmd!(
            shell,
            "cargo build --quiet --release --package memlens-fuzz --features engine,libfuzzer-sys/link_libfuzzer --target {host} --target-dir {root}"
        )
        .env("RUSTFLAGS", INSTRUMENTATION)
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
        .run()?;

        let engine = root.join(host).join("release/memlens-fuzz");
        let targets = match self.targets.as_slice() {
            [] => Target::value_variants(),
            chosen => chosen,
        };
        let (seconds, arguments) = (self.seconds.to_string(), &self.arguments);
        for target in targets.iter().filter_map(Target::to_possible_value) {
            let name = target.get_name();
            let corpus = shell.create_dir(root.join("corpus").join(name))?;
            cmd!(
                shell,
                "{engine} -max_total_time={seconds} -timeout=10 -rss_limit_mb=1024 -max_len=8192 -artifact_prefix={root}/{name}- {arguments...} {corpus}"
            )
            .env("MEMLENS_FUZZ_TARGET", name)
            .env("MEMLENS_FUZZ_CORPUS", &corpus)
            .run()?;
        }
        Ok(())
    }
}
