//! Page faults in known functions and mappings, attributed live.

mod files;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use memlens_tests::profiler::Profiler;
use memlens_tests::programs::memlens_path;
use memlens_tests::subject::{PAGES, Subjects, Tally, source_line};
use memlens_tests::summary::{assert_accounted, counter};
use memlens_tests::{Run, memlens};

const FAULTS: [&str; 4] = ["-e", "page-faults", "-c", "1"];

fn profile(keys: &str, command: &[&str]) -> Tally {
    let options = ["--format", "json", "--by", keys, "--"];
    let summaries = [memlens()
        .args(FAULTS)
        .args(options)
        .args(command)
        .run()
        .json()];
    assert_accounted(&summaries);
    Tally::of(&summaries, keys)
}

/// Starts a subject and lets it reach its action `wait`. It goes on when it is waited for.
fn waiting(command: &[&str]) -> Child {
    let mut subject = Command::new(command[0]);
    subject
        .args(&command[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = subject.spawn().unwrap();
    await_line(&mut child);
    child
}

fn await_line(child: &mut Child) {
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
}

/// A command that runs `script` where `/mnt` and `/tmp` are its own, with a subject in the first.
fn contained(subjects: &Subjects, script: &str) -> [String; 7] {
    let program = subjects.path("subject");
    let script = format!(
        "mount -t tmpfs none /mnt; cp {program} /mnt/boxed; mount -t tmpfs none /tmp; {script}"
    );
    [
        "unshare", "--mount", "--pid", "--fork", "sh", "-ec", &script,
    ]
    .map(String::from)
}

#[test]
#[ignore = "needs root"]
fn functions_and_mappings_are_exact_for_each_kind_of_program() {
    let subjects = Subjects::default();
    let data = subjects.path("data");
    fs::write(&data, vec![0; 1 << 20]).unwrap();
    for flag in ["-pie", "-no-pie"] {
        let program = subjects.program(flag, &[flag]);
        let actions = [
            "heap",
            "stack",
            "anonymous",
            "shared",
            "filled",
            "mangled",
            "file",
            &data,
        ];
        profile("symbol,dso,mapping", &[&[&*program], &actions[..]].concat())
            .has(&format!("touch_heap {flag} [heap]"), 1)
            .has(&format!("touch_stack {flag} [stack]"), 1)
            .has(&format!("touch_anonymous {flag} [anon]"), 1)
            .has(&format!("touch_shared {flag} [anon shared]"), 1)
            .has(&format!("touch_filled {flag} {program}"), 1)
            .has(&format!("shapes::touch(char*) {flag} [anon]"), 1)
            .has(&format!("touch_file {flag} {data}"), 1);
    }
}

#[test]
#[ignore = "needs root"]
fn globals_are_named_with_their_offsets() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &[]);
    let tally = profile(
        "symbol,data_symbol",
        &[&program, "zeroed", "filled", "heap"],
    );
    for (kind, page) in ["zeroed", "filled"]
        .iter()
        .flat_map(|it| (0..PAGES).map(move |page| (it, page)))
    {
        let values = format!("touch_{kind} {kind}_table+{:#x}", page * 4096);
        assert_eq!(tally.0.get(&values), Some(&1), "{values} in {tally:#?}");
    }
    assert!(tally.0["touch_heap null"] >= PAGES, "{tally:#?}");
}

#[test]
#[ignore = "needs root"]
fn source_lines_come_from_the_program_or_its_debug_file() {
    let subjects = Subjects::default();
    subjects.program("whole", &["-g"]);
    subjects.shell(
        "objcopy --compress-debug-sections whole packed
        objcopy --only-keep-debug whole split.debug
        objcopy --strip-all --add-gnu-debuglink=split.debug whole split
        objcopy --compress-debug-sections=zstd whole zstd
        mkfifo pipe; printf '%s\\0id' $PWD/pipe >link
        objcopy --add-section .gnu_debugaltlink=link whole linked",
    );
    for name in ["whole", "packed", "split", "zstd", "linked"] {
        let tally = profile(
            "symbol,srcline,mapping",
            &[&subjects.path(name), "anonymous"],
        );
        tally.has(
            &format!("touch_anonymous {} [anon]", source_line("touch_anonymous")),
            1,
        );
    }
    subjects.shell("rm split.debug; mkfifo split.debug");
    let tally = profile("srcline", &[&subjects.path("split"), "anonymous"]);
    assert!(
        tally.sum(|line| line.starts_with("split+0x")) >= PAGES,
        "{tally:#?}"
    );
}

#[test]
#[ignore = "needs root"]
fn unknown_code_shows_its_file_offset_and_build_id() {
    let subjects = Subjects::default();
    subjects.program("whole", &[]);
    subjects.shell("strip whole -o stripped");
    let tally = profile(
        "symbol,build_id,mapping",
        &[&subjects.path("stripped"), "heap"],
    );
    let (values, _) = tally.0.iter().find(|(_, count)| **count == PAGES).unwrap();
    let (offset, rest) = values
        .strip_prefix("stripped+")
        .unwrap()
        .split_once(' ')
        .unwrap();
    assert_eq!(rest, format!("{} [heap]", subjects.build_id("whole")));
    assert_eq!(
        subjects.shell(&format!("addr2line -fe whole {offset} | head -1")),
        "touch_heap"
    );
}

#[test]
#[ignore = "needs root"]
fn exec_and_dlopen_replace_names_at_equal_addresses() {
    let subjects = Subjects::default();
    let first = subjects.program("first", &["-no-pie"]);
    let second = subjects.program("second", &["-no-pie", "-Dtouch_anonymous=touch_renamed"]);
    let (red, tan) = (subjects.library("touch_red"), subjects.library("touch_tan"));
    let actions = [
        "anonymous",
        "library",
        &red,
        "library",
        &tan,
        "exec",
        &second,
        "anonymous",
    ];
    profile("symbol,dso,mapping", &[&[&*first], &actions[..]].concat())
        .has("touch_anonymous first [anon]", 1)
        .has("touch_red touch_red.so [anon]", 1)
        .has("touch_tan touch_tan.so [anon]", 1)
        .has("touch_renamed second [anon]", 1);
    // Without the data address, both libraries' faults can share a cell, which must not pick one.
    let tally = profile("symbol", &[&first, "library", &red, "library", &tan]);
    assert!(
        tally
            .sum(|it| it == "touch_red")
            .max(tally.sum(|it| it == "touch_tan"))
            <= PAGES + 1,
        "{tally:#?}"
    );
}

#[test]
#[ignore = "needs root"]
fn a_storm_of_short_processes_is_exact() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &[]);
    profile(
        "symbol,mapping",
        &[
            &program, "children", "400", "shared", "exec", &program, "heap",
        ],
    )
    .has("touch_shared [anon shared]", 400)
    .has("touch_heap [heap]", 400);
}

#[test]
#[ignore = "needs root"]
fn moved_memory_keeps_its_own_name_and_not_that_of_its_place() {
    let subjects = Subjects::default();
    let (program, data) = (subjects.program("subject", &[]), subjects.path("data"));
    fs::write(&data, vec![0; 1 << 20]).unwrap();
    profile("symbol,mapping", &[&program, "moved", &data])
        .has("touch_moved [anon]", 1)
        .has(&format!("touch_file {data}"), 1);
}

#[test]
#[ignore = "needs root"]
fn without_tracepoints_moved_memory_never_gets_an_earlier_files_name() {
    let subjects = Subjects::default();
    let (program, data) = (subjects.program("subject", &[]), subjects.path("data"));
    fs::write(&data, vec![0; 1 << 20]).unwrap();
    let script = r#"mount -t tmpfs none /sys/kernel/tracing
        exec setpriv --bounding-set=-sys_admin --inh-caps=-sys_admin "$@""#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-ec", script, "sh"])
        .arg(memlens_path());
    let profiler = Profiler::of_faults(command.args(["--by", "symbol,mapping"]));
    let mut living = Vec::new();
    profiler.while_stopped(|| {
        subjects.shell("./subject moved data filled");
        living.push(waiting(&[&program, "moved", &data, "wait"]));
    });
    Tally::of(&profiler.catch_up(), "symbol,mapping")
        .has("touch_moved null", 2)
        .has(&format!("touch_filled {program}"), 1);
    living.push(waiting(&[&program, "file", &data, "wait"]));
    Tally::of(&profiler.catch_up(), "symbol,mapping").has(&format!("touch_file {data}"), 1);
    living.iter_mut().for_each(|it| drop(it.wait()));
}

#[test]
#[ignore = "needs root"]
fn an_unloaded_librarys_globals_do_not_name_what_takes_their_place() {
    let subjects = Subjects::default();
    let (program, library) = (subjects.program("subject", &[]), subjects.library("gone"));
    let tally = profile("symbol,data_symbol", &[&program, "unloaded", &library]);
    tally.has("touch_anonymous null", 1);
    let named = tally.sum(|it| it.starts_with("touch_zeroed library_table+"));
    assert_eq!(named, PAGES, "{tally:#?}");
}

#[test]
#[ignore = "needs root"]
fn lost_records_are_reported_and_collection_recovers() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &[]);
    let profiler = Profiler::of_faults(memlens().args(["--by", "symbol,mapping"]));
    let mut survivor = waiting(&[&program, "wait", "filled", "wait"]);
    profiler.while_stopped(|| drop(subjects.shell("./subject children 1500 exec ./subject")));
    assert!(counter(&profiler.catch_up(), "lost_mappings") > 0);
    survivor.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    await_line(&mut survivor);
    Tally::of(&profiler.catch_up(), "symbol,mapping").has(&format!("touch_filled {program}"), 1);
    survivor.wait().unwrap();
}

#[test]
#[ignore = "needs root"]
fn stacks_run_from_main_to_the_fault_and_into_the_kernel() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &[]);
    let tally = profile("stack,dso,mapping", &[&program, "nested", "kernel"]);
    let nested = tally.sum(|it| it.ends_with(";main;outer;middle;touch_nested subject [anon]"));
    let in_kernel = tally.sum(|it| it.contains(";vfs_read;") && it.ends_with(" [kernel] [anon]"));
    assert_eq!((nested, in_kernel), (PAGES, PAGES), "{tally:#?}");
}

#[test]
#[ignore = "needs root"]
fn equal_addresses_in_two_processes_are_different_data() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &["-no-pie"]);
    let table = subjects.shell("nm subject | sed -n 's/^0*\\(.*\\) B zeroed_table/0x\\1/p'");
    for key in ["page", "cacheline"] {
        let options = [
            "--format=json",
            "--by",
            key,
            "--",
            &program,
            "children",
            "2",
            "zeroed",
        ];
        let summary = memlens().args(FAULTS).args(options).run().json();
        let tally = Tally::of(&[summary], &format!("{key},pid"));
        let rows = tally
            .0
            .iter()
            .filter(|(values, _)| values.starts_with(&format!("{table} ")));
        assert_eq!(
            rows.map(|(_, count)| *count).collect::<Vec<_>>(),
            [1, 1],
            "{tally:#?}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn the_default_view_shows_code_and_mappings_and_admits_to_no_contention_data() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &[]);
    let output = memlens()
        .args(FAULTS)
        .args(["--contention", "--", &program, "heap"])
        .run();
    for expected in ["touch_heap", "[heap]", "Contention is unsupported"] {
        assert!(
            output.success().stdout.contains(expected),
            "{expected} in {output}"
        );
    }
}
