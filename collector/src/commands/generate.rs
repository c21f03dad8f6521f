//! `memlens generate`: the manual page and shell completions, from the options themselves.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::Cli;

/// Print the manual page, or completions for a shell
#[derive(clap::Args)]
pub struct Generate {
    what: Artifact,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Artifact {
    Man,
    Bash,
    Zsh,
    Fish,
}

impl Generate {
    pub fn run(self) -> Result<ExitCode> {
        let mut text = Vec::new();
        let mut complete =
            |shell| clap_complete::generate(shell, &mut Cli::command(), "memlens", &mut text);
        match self.what {
            Artifact::Bash => complete(Shell::Bash),
            Artifact::Zsh => complete(Shell::Zsh),
            Artifact::Fish => complete(Shell::Fish),
            Artifact::Man => write_manual(&mut text)?,
        }
        io::stdout().write_all(&text)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// One page for all verbs.
fn write_manual(out: &mut Vec<u8>) -> io::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    for verb in command.get_subcommands() {
        writeln!(out, ".SH \"MEMLENS {}\"", verb.get_name().to_uppercase())?;
        let (page, mut sections) = (Man::new(verb.clone()), Vec::new());
        page.render_synopsis_section(&mut sections)?;
        page.render_description_section(&mut sections)?;
        page.render_options_section(&mut sections)?;
        let subsections = String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ");
        out.write_all(subsections.as_bytes())?;
    }
    Ok(())
}
