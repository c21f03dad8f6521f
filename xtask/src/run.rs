//! `cargo xtask run`: builds as the user, and gains root only to collect.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{paths, setup};

/// The verbs that only read files or arguments.
const UNPRIVILEGED: [&str; 4] = ["report", "diff", "decode", "help"];

/// Build memlens and run it, through sudo if it has to collect.
#[derive(clap::Args)]
pub struct Run {
    /// Passed to memlens.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Run {
    pub fn run(self, shell: &Shell) -> Result<()> {
        let memlens = build_release(shell)?;
        let mut command = if needs_root(&self.arguments) {
            setup::as_root(memlens)
        } else {
            Command::new(memlens)
        };
        // Replacing this process leaves signals and the exit status to memlens.
        let error = command.args(self.arguments).exec();
        Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
    }
}

/// Builds memlens as users get it, and returns its path.
pub fn build_release(shell: &Shell) -> Result<PathBuf> {
    cmd!(shell, "cargo build --release --package memlens")
        .quiet()
        .run()?;
    Ok(paths::target().join("release/memlens"))
}

fn needs_root(arguments: &[OsString]) -> bool {
    let is_one_of = |word: &OsString, words: &[&str]| words.iter().any(|known| word == known);
    let mut own = arguments.iter().take_while(|&word| word != "--");
    let reads_files = own
        .clone()
        .take(1)
        .any(|verb| is_one_of(verb, &UNPRIVILEGED));
    !reads_files && !own.any(|word| is_one_of(word, &["-h", "--help", "-V", "--version"]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_collecting_needs_root() {
        for (line, expected) in [
            ("", true),
            ("top", true),
            ("--by cgroup -- ls --help", true),
            ("-o report", true),
            ("report perf.data", false),
            ("top --help", false),
        ] {
            let arguments: Vec<_> = line.split_whitespace().map(Into::into).collect();
            assert_eq!(super::needs_root(&arguments), expected, "{line}");
        }
    }
}
