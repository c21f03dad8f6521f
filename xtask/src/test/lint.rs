//! Formatters and linters, for each language in the repository.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::tally::Tally;
use crate::setup::{apt, packages};

pub fn run(shell: &Shell, tally: &mut Tally) -> Result<()> {
    apt::install(shell, packages::LINT)?;
    let files = |patterns: &[&str]| -> Result<Vec<String>> {
        let listing = cmd!(shell, "git ls-files -co --exclude-standard {patterns...}").read()?;
        Ok(listing.lines().map(str::to_owned).collect())
    };
    let c = files(&["*.c", "*.h"])?;
    let scripts = files(&["*.sh", ".ci/run"])?;
    let browser = &files(&["*.js"])?;
    let checks = [
        ("rustfmt", cmd!(shell, "cargo fmt --all --check")),
        (
            "rustfmt on eBPF",
            cmd!(
                shell,
                "cargo fmt --check --manifest-path collector-ebpf/Cargo.toml"
            ),
        ),
        (
            "clippy",
            cmd!(
                shell,
                "cargo clippy --workspace --all-targets --all-features -- -D warnings"
            ),
        ),
        (
            "clang-format",
            cmd!(shell, "clang-format-22 --dry-run --Werror {c...}"),
        ),
        (
            "eslint",
            // Only Debian's own Node.js looks there by itself.
            cmd!(shell, "eslint --format unix {browser...}").env("NODE_PATH", "/usr/share/nodejs"),
        ),
        (
            "tsc",
            cmd!(
                shell,
                "tsc --noEmit --allowJs --checkJs --strict --target es2020 --skipLibCheck {browser...}"
            ),
        ),
        ("shellcheck", cmd!(shell, "shellcheck {scripts...}")),
    ];
    for (name, command) in checks {
        tally.check(name, command.run().map_err(Into::into));
    }
    Ok(())
}
