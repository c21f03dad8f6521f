//! `memlens top` on files, in tmux.

use std::time::{Duration, Instant};
use std::{fs, thread};

use memlens_tests::run::{Signal, signal};
use memlens_tests::terminal::Terminal;
use memlens_tests::{manual, paths};

const TOP: &str = "memlens top examples/simulated.jsonl";

fn simulated() -> Terminal {
    let terminal = Terminal::open();
    terminal.enter(TOP);
    terminal.wait_for("? help");
    terminal
}

/// The services in the order that the table lists them.
fn services(screen: &str) -> Vec<&str> {
    let rows = screen
        .lines()
        .filter_map(|it| it.strip_prefix("/system.slice/"));
    rows.filter_map(|row| Some(row.split_once(".service  ")?.0))
        .collect()
}

#[test]
#[ignore = "needs tmux"]
fn it_fits_80_by_24_and_drills_from_cgroup_to_data() {
    let terminal = simulated();
    let screen = terminal.screen();
    for text in [
        "SIMULATED",
        "RAM remote (other node)",
        "█",
        "p99",
        "another NUMA node",
    ] {
        assert!(screen.contains(text), "{text}:\n{screen}");
    }
    assert_eq!(services(&screen), ["search", "ingest", "api", "batch"]);
    terminal.press("Down Enter");
    let screen = terminal.wait_for("2240  ingest");
    assert!(
        !screen.contains("remote"),
        "the bars follow the choice:\n{screen}"
    );
    terminal.press("Enter");
    terminal.wait_for("parse_record");
    terminal.press("Enter");
    terminal.wait_for("per_thread_counts");
    terminal.press("Enter");
    terminal.wait_for("Nothing is known below data");
    terminal.press("Left Left Left Enter");
    terminal.wait_until("the same cgroup", |it| {
        it.contains("ingest.service\nprocess")
    });
}

#[test]
#[ignore = "needs tmux"]
fn it_sorts_filters_changes_event_and_helps() {
    let terminal = simulated();
    let listed = |expected: &[&str]| {
        terminal.wait_until(&expected.join(" "), |screen| services(screen) == expected);
    };
    terminal.press("s s s");
    listed(&["search", "batch", "ingest", "api"]);
    terminal.press("s s");
    listed(&["api", "batch", "ingest", "search"]);
    terminal.enter("/BAT");
    listed(&["batch"]);
    terminal.press("Escape");
    listed(&["api", "batch", "ingest", "search"]);
    terminal.enter("/snop == hitm");
    terminal.wait_for("Did you mean snoop?");
    terminal.press("Escape");
    terminal.wait_for("? help");
    terminal.enter("/snoop == hitm");
    listed(&["ingest"]);
    terminal.press("Escape");
    terminal.wait_for("search.service  ");
    terminal.press("e");
    listed(&["ingest", "api"]);
    terminal.press("?");
    assert!(terminal.wait_for("HITM").contains("Any key closes"));
}

#[test]
#[ignore = "needs tmux"]
fn it_follows_resizes() {
    let terminal = simulated();
    for (width, height) in [(150, 40), (3, 2), (50, 12), (80, 24)] {
        terminal.tmux(&[
            "resize-window",
            &format!("-x{width}"),
            &format!("-y{height}"),
        ]);
        terminal.wait_until("a full screen", |screen| {
            let header = screen.lines().find(|line| line.starts_with("cgroup"));
            let keys = screen.lines().nth(height - 1).unwrap_or_default();
            width < 10 || (keys.starts_with("? help") && header.is_some_and(|it| it.len() == width))
        });
    }
}

#[test]
#[ignore = "needs tmux"]
fn no_color_is_honoured() {
    for (variable, expected) in [("", true), ("NO_COLOR=1", false)] {
        let terminal = Terminal::open();
        terminal.enter(&format!("{variable} {TOP}"));
        terminal.wait_for("? help");
        let styled = terminal.tmux(&["capture-pane", "-p", "-e"]);
        let colours = ["\x1b[38;", "\x1b[33m", "\x1b[36m"];
        assert_eq!(
            colours.iter().any(|it| styled.contains(it)),
            expected,
            "{styled:?}"
        );
    }
}

#[test]
#[ignore = "needs tmux"]
fn the_terminal_is_restored_however_it_ends() {
    let terminal = Terminal::open();
    for (ending, sent) in [
        ("q", None),
        ("C-c", None),
        ("TERM", Some(Signal::TERM)),
        ("INT", Some(Signal::INT)),
        ("QUIT", Some(Signal::QUIT)),
        ("HUP", Some(Signal::HUP)),
    ] {
        terminal.enter(&format!(
            "clear; a=$(stty -g); {TOP}; [ $a = $(stty -g) ] && echo same{ending} | tr s S"
        ));
        terminal.wait_for("? help");
        assert_eq!(terminal.property("#{alternate_on}#{cursor_flag}"), "10");
        match sent {
            Some(sent) => signal(terminal.foreground_pid().parse().unwrap(), sent),
            None => terminal.press(ending),
        }
        terminal.wait_for(&format!("Same{ending}"));
        assert_eq!(terminal.property("#{alternate_on}#{cursor_flag}"), "01");
    }
}

#[test]
#[ignore = "needs tmux"]
fn it_ends_when_its_terminal_goes_away() {
    let terminal = simulated();
    let command_line = format!("/proc/{}/cmdline", terminal.foreground_pid());
    let runs = || fs::read(&command_line).is_ok_and(|it| it.starts_with(b"memlens"));
    assert!(runs());
    drop(terminal);
    let deadline = Instant::now() + Duration::from_secs(20);
    while runs() {
        assert!(Instant::now() < deadline, "top outlived its terminal");
        thread::sleep(Duration::from_millis(25));
    }
}

#[test]
#[ignore = "needs tmux"]
fn names_stay_text_and_a_pipe_can_be_read() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("names.jsonl");
    let summaries = fs::read_to_string(paths::simulated()).unwrap();
    fs::write(
        &path,
        summaries.replace("api.service", r"\u001b]2;title\u0007"),
    )
    .unwrap();
    let terminal = Terminal::open();
    terminal.enter(&format!("cat {} | memlens top -", path.display()));
    terminal.wait_for(r"]2;title\u{7}");
    assert_ne!(terminal.property("#{pane_title}"), "title");
    terminal.press("?");
    terminal.wait_for("Any key closes");
}

#[test]
#[ignore = "needs tmux"]
fn the_manuals_commands_open_their_files() {
    let files = manual::Files::new();
    let examples = manual::examples().into_iter();
    let examples: Vec<_> = examples
        .filter(|it| it.verb() == "top" && it.reads_files())
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        let terminal = Terminal::open();
        terminal.enter(&format!(
            "memlens {}",
            manual::quote(&files.arguments(&example))
        ));
        terminal.wait_for("served by");
    }
}
