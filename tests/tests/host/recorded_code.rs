//! Names in recordings that perf makes on this host.

use std::fs;

use memlens_tests::subject::{PAGES, Subjects, Tally, source_line};
use memlens_tests::{Run, memlens, perf};

/// Records a subject. perf keeps its cache of binaries in the same directory.
fn record(subjects: &Subjects, options: &[&str], actions: &[&str]) {
    let mut record = perf();
    record.env("HOME", subjects.path(""));
    record.args([
        "record",
        "-qd",
        "--no-bpf-event",
        "-e",
        "page-faults",
        "-c",
        "1",
    ]);
    record.args(["-o", &subjects.path("data")]).args(options);
    record
        .arg("--")
        .arg(subjects.path("subject"))
        .args(actions)
        .run()
        .success();
}

fn report(subjects: &Subjects, keys: &str) -> Tally {
    let mut report = memlens();
    report.env("HOME", subjects.path(""));
    report.args([
        "report",
        &subjects.path("data"),
        "--format=json",
        "--by",
        keys,
    ]);
    Tally::of(&[report.run().json()], keys)
}

#[test]
#[ignore = "needs root and perf"]
fn code_and_data_are_exact_and_kernel_names_are_perfs() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &["-g"]);
    let library = subjects.library("touch_red");
    let actions = [
        "heap", "stack", "zeroed", "nested", "kernel", "library", &library,
    ];
    record(
        &subjects,
        &["-g"],
        &[&actions[..], &["children", "3", "exec", &program, "filled"]].concat(),
    );
    report(&subjects, "srcline,mapping")
        .has(&format!("{} [heap]", source_line("touch_heap")), 1)
        .has(&format!("{} [stack]", source_line("touch_stack")), 1)
        .has(&format!("{} {program}", source_line("touch_filled")), 3)
        .has("touch_red [anon]", 1);
    let globals = report(&subjects, "data_symbol");
    assert_eq!(globals.sum(|it| it.starts_with("zeroed_table+0x")), PAGES);
    let stacks = report(&subjects, "stack,mapping");
    assert_eq!(
        stacks.sum(|it| it.ends_with(";main;outer;middle;touch_nested [anon]")),
        PAGES
    );

    let script = perf()
        .args(["script", "-G", "-F", "ip,sym", "-i", &subjects.path("data")])
        .run();
    let in_kernel = script.success().stdout.lines().filter_map(|line| {
        let (ip, symbol) = line.trim().split_once(' ')?;
        (ip.len() == 16).then(|| format!("0x{ip} {symbol}"))
    });
    let (in_kernel, ours): (Vec<_>, _) = (in_kernel.collect(), report(&subjects, "ip,symbol"));
    assert!(in_kernel.len() as u64 >= PAGES);
    for named in &in_kernel {
        assert!(ours.0.contains_key(named), "{named} in {ours:#?}");
    }
}

#[test]
#[ignore = "needs root and perf"]
fn a_rebuilt_program_is_named_only_from_perfs_copy_of_the_old_one() {
    // The build id in the header, in each mapping's record, and nowhere.
    for (options, cached) in [
        (&[][..], true),
        (&["--buildid-mmap"], false),
        (&["-B"], false),
    ] {
        let subjects = Subjects::default();
        subjects.program("subject", &["-g"]);
        record(&subjects, options, &["heap"]);
        report(&subjects, "symbol,mapping").has("touch_heap [heap]", 1);
        subjects.program("subject", &["-g", "-Dtouch_heap=touch_fake"]);
        if cached {
            report(&subjects, "symbol,mapping").has("touch_heap [heap]", 1);
            fs::remove_dir_all(subjects.path(".debug")).unwrap();
        }
        let tally = report(&subjects, "symbol,mapping");
        assert_eq!(
            tally.sum(|it| it.starts_with("subject+0x") && it.ends_with("[heap]")),
            PAGES,
            "{tally:#?}"
        );
    }
}
