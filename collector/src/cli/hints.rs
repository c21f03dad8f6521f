//! What to type in place of an argument that memlens does not have.

use std::env;

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Error};

use super::Cli;

/// perf's options, which fingers remember.
const HABITS: [(&[&str], &str); 4] = [
    (&["-i", "--input"], "name the file without an option"),
    (&["-s", "--sort"], "group with --by"),
    (&["-a", "--all-cpus"], "every CPU is sampled by default"),
    (&["-g", "--call-graph"], "call stacks come with --by stack"),
];

pub fn with_hint(mut error: Error) -> Error {
    let argument = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let unknown = argument.filter(|_| error.kind() == ErrorKind::UnknownArgument);
    if let Some(hint) = unknown.as_deref().and_then(hint) {
        let hints = vec![StyledStr::from(hint)];
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(hints));
        error.remove(ContextKind::SuggestedArg);
    }
    error
}

fn hint(argument: &str) -> Option<String> {
    if argument.starts_with('-') {
        let habit = HABITS.iter().find(|(names, _)| names.contains(&argument));
        return habit.map(|(_, hint)| (*hint).to_owned());
    }
    let command = Cli::command();
    let verbs = command.get_subcommands().filter(|it| !it.is_hide_set());
    let verbs: Vec<_> = verbs.map(|verb| verb.get_name()).collect();
    let first = env::args_os().nth(1)?;
    if verbs.iter().any(|&verb| first == verb) {
        return None;
    }
    let is_meant = |verb: &&&str| strsim::damerau_levenshtein(verb, argument) <= verb.len() / 4;
    Some(match verbs.iter().find(is_meant) {
        Some(verb) => format!("begin with the verb, as in `memlens {verb}`"),
        None => {
            "to sample a command, put `--` before it; to read a file, use `memlens report`".into()
        }
    })
}
