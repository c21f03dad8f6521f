//! `cargo xtask dist`: everything that a release is made of, in `target/dist`.

mod crates;
mod deb;

use std::env;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::cross::{self, Architecture};
use crate::paths;

/// Build static binaries, Debian packages, the manual page, completions and the crates.
#[derive(clap::Args)]
pub struct Dist {
    /// The architectures to build for [default: all].
    architectures: Vec<Architecture>,
    /// Leave out the crates, and the check that they install outside the checkout.
    #[arg(long)]
    no_crates: bool,
}

impl Dist {
    pub fn run(self, shell: &Shell) -> Result<()> {
        let output = shell.create_dir(paths::target().join("dist"))?;
        write_manuals(shell, &output)?;
        let architectures = match self.architectures.as_slice() {
            [] => Architecture::value_variants(),
            chosen => chosen,
        };
        for &architecture in architectures {
            let arguments = ["--package=memlens", "--locked"];
            let built = cross::build(shell, architecture, "release", &arguments)?.join("memlens");
            // Named as container platforms are.
            let binary = output.join(format!("memlens-linux-{architecture:?}").to_lowercase());
            let strip = format!("{}-linux-gnu-strip", architecture.machine());
            cmd!(shell, "{strip} -o {binary} {built}").run()?;
            if architecture.machine() == env::consts::ARCH {
                cmd!(shell, "{binary} --version").run()?;
            }
            deb::build(shell, &binary, architecture.debian(), &output)?;
        }
        if !self.no_crates {
            crates::package_and_install(shell, &output)?;
        }
        Ok(cmd!(shell, "ls -l {output}").run()?)
    }
}

fn write_manuals(shell: &Shell, output: &Path) -> Result<()> {
    cmd!(shell, "cargo build --workspace --bins").run()?;
    let memlens = paths::target().join("debug/memlens");
    for what in ["man", "bash", "zsh", "fish"] {
        let extension = if what == "man" { "1" } else { what };
        let text = cmd!(shell, "{memlens} generate {what}").output()?.stdout;
        shell.write_file(output.join("memlens").with_extension(extension), text)?;
    }
    Ok(())
}
