//! The manual against the binary. The `guest` tier runs the commands that sample the host.

use std::fs;

use memlens_tests::manual::{Example, Files, examples};
use memlens_tests::{Run, memlens, paths};

/// Each line that the page shows must be printed, in that order. `...` stands for what is cut.
fn check(example: &Example, files: &Files) {
    let arguments = files.arguments(example);
    let output = memlens()
        .args(&arguments)
        .current_dir(files.directory())
        .run();
    let gated = arguments.contains(&"--fail-if".to_owned()) && output.status == 3;
    assert!(output.status == 0 || gated, "{}: {output}", example.place);
    let mut printed = format!("{}{}", output.stdout, output.stderr);
    for (used, shown) in arguments.iter().zip(&example.arguments) {
        printed = printed.replace(used, shown);
    }
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let printed = squeezed(&printed);
    let mut rest = printed.as_str();
    for piece in example.output.iter().flat_map(|line| line.split("...")) {
        match rest.split_once(&squeezed(piece)) {
            Some((_, after)) => rest = after,
            None => panic!("{} shows {piece:?}, but not {output}", example.place),
        }
    }
}

fn run_those(names_a_public_recording: bool) {
    let is_public = |it: &Example| it.arguments.iter().any(|it| it.contains("intel-"));
    let offline = |it: &Example| matches!(it.verb(), "report" | "diff" | "decode" | "generate");
    let mut examples = examples();
    examples.retain(|it| offline(it) && is_public(it) == names_a_public_recording);
    assert!(!examples.is_empty());
    let files = Files::new();
    examples.iter().for_each(|example| check(example, &files));
}

#[test]
fn commands_that_read_files_print_what_the_manual_shows() {
    run_those(false);
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn commands_on_real_recordings_print_what_the_manual_shows() {
    run_those(true);
}

#[test]
fn every_command_in_the_manual_has_valid_options() {
    for example in examples() {
        let options = example.arguments.iter().take_while(|it| *it != "--");
        let output = memlens().args(options).arg("--help").run();
        assert!(output.status == 0, "{}: {output}", example.place);
    }
}

#[test]
fn the_reference_names_every_verb_option_and_key() {
    let reference = fs::read_to_string(paths::workspace().join("docs/reference.md")).unwrap();
    let words: Vec<_> = reference.split(|it: char| " `,\n=".contains(it)).collect();
    let help = |verb: &str| {
        memlens()
            .args(verb.split_whitespace())
            .arg("-h")
            .run()
            .stdout
    };
    let overview = help("");
    let verbs = overview
        .lines()
        .skip_while(|it| *it != "Verbs:")
        .take_while(|it| !it.is_empty());
    let verbs = verbs.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let verbs: Vec<_> = verbs.filter(|verb| !["", "help"].contains(verb)).collect();
    assert!(verbs.contains(&"diff"));
    let pages: String = verbs
        .iter()
        .map(|verb| help(verb))
        .chain([overview.clone()])
        .collect();
    let options = pages
        .lines()
        .filter_map(|line| line.get(6..)?.split(' ').next());
    let options = options.filter(|it| it.starts_with("--"));
    let refusal = memlens().arg("--by=none").run().stderr;
    let keys = refusal
        .split_once("the keys are ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap();
    let mut missing: Vec<_> = options.chain(verbs).chain(keys.split(", ")).collect();
    missing.retain(|name| !words.contains(name));
    assert_eq!(missing, [""; 0]);
}
