//! Which file names the code of a process that is in a container, has changed or is gone.

use super::*;

#[test]
#[ignore = "needs root"]
fn a_container_that_lived_50_ms_is_named_from_its_own_files() {
    let subjects = Subjects::default();
    subjects.program("subject", &["-g"]);
    let command = contained(&subjects, "exec /mnt/boxed anonymous generated sleep 50");
    profile(
        "srcline,dso,mapping",
        &command.each_ref().map(String::as_str),
    )
    .has(
        &format!("{} boxed [anon]", source_line("touch_anonymous")),
        1,
    )
    .has("touch generated [jit] [anon]", 1);
    let storm = contained(
        &subjects,
        "for _ in $(seq 200); do /mnt/boxed heap; done; sleep 0.05",
    );
    profile("symbol,mapping", &storm.each_ref().map(String::as_str)).has("touch_heap [heap]", 200);
}

#[test]
#[ignore = "needs root"]
fn a_program_in_a_layered_root_is_named() {
    let subjects = Subjects::default();
    subjects.program("subject", &["-static"]);
    let script = "mkdir /tmp/empty /tmp/root
        mount -t overlay -o lowerdir=/mnt:/tmp/empty none /tmp/root
        exec chroot /tmp/root /boxed heap filled sleep 50";
    let command = contained(&subjects, script);
    profile("symbol,mapping", &command.each_ref().map(String::as_str))
        .has("touch_heap [heap]", 1)
        .has("touch_filled /boxed", 1);
}

#[test]
#[ignore = "needs root"]
fn a_process_that_already_ran_is_named_though_it_and_its_file_are_gone() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &[]);
    let mut subject = waiting(&[&program, "wait", "filled"]);
    subjects.program("impostor", &["-Dtouch_filled=touch_wrong"]);
    subjects.shell("mv impostor subject");
    let profiler = Profiler::of_faults(memlens().args(["--by", "symbol,mapping"]));
    profiler.while_stopped(|| assert!(subject.wait().unwrap().success()));
    Tally::of(&profiler.catch_up(), "symbol,mapping").has(&format!("touch_filled {program}"), 1);
}

#[test]
#[ignore = "needs root"]
fn a_file_that_is_not_the_one_that_ran_supplies_no_names() {
    let subjects = Subjects::default();
    subjects.program("original", &[]);
    subjects.program("impostor", &["-Dtouch_heap=touch_fake"]);
    let profiler = Profiler::of_faults(memlens().args(["--by", "symbol,mapping"]));
    // Overwritten in place with its time kept, and made anew, which may reuse the inode.
    profiler.while_stopped(|| {
        subjects.shell(
            "cp original a; cp original b; touch -r a impostor; ./a heap; ./b heap; sleep 0.05
            cp -p impostor a; rm b; cp -p impostor b",
        );
    });
    let tally = Tally::of(&profiler.catch_up(), "symbol,mapping");
    tally.has("touch_fake [heap]", 0);
    for name in ["a+0x", "b+0x"] {
        assert_eq!(
            tally.sum(|it| it.starts_with(name) && it.ends_with("[heap]")),
            PAGES,
            "{tally:#?}"
        );
    }
    // A rebuilt program has its own names when it runs.
    subjects.shell("cp original c; ./c heap sleep 50");
    Tally::of(&profiler.catch_up(), "symbol,mapping").has("touch_heap [heap]", 1);
    subjects.shell("cp impostor c; ./c heap sleep 50");
    Tally::of(&profiler.catch_up(), "symbol,mapping").has("touch_fake [heap]", 1);
}

#[test]
#[ignore = "needs root"]
fn a_process_whose_main_thread_has_ended_is_named() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &[]);
    let mut subject = waiting(&[&program, "headless"]);
    let profiler = Profiler::of_faults(memlens().args(["--by", "symbol,mapping"]));
    assert!(subject.wait().unwrap().success());
    Tally::of(&profiler.catch_up(), "symbol,mapping").has(&format!("touch_filled {program}"), 1);
}

#[test]
#[ignore = "needs root"]
fn the_proc_of_another_pid_namespace_is_not_believed() {
    let subjects = Subjects::default();
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork"])
        .arg(memlens_path())
        .args(FAULTS);
    command.args(["--format=json", "--by=symbol,mapping", "--"]);
    let output = command
        .args([&subjects.program("subject", &[]), "heap", "sleep", "50"])
        .run();
    assert!(output.stderr.contains("another pid namespace"), "{output}");
    let tally = Tally::of(&[output.json()], "symbol,mapping");
    assert!(
        tally.sum(|it| it.ends_with(" [heap]")) >= PAGES,
        "{tally:#?}"
    );
}

#[test]
#[ignore = "needs root"]
fn a_program_that_runs_again_and_again_is_read_once() {
    let subjects = Subjects::default();
    let program = subjects.program("subject", &[]);
    let profiler = Profiler::of_faults(memlens().args(["--by", "symbol"]));
    for _ in 0..3 {
        subjects.shell("./subject heap");
        assert!(Tally::of(&profiler.catch_up(), "symbol").0["touch_heap"] >= PAGES);
    }
    let descriptors = fs::read_dir(format!("/proc/{}/fd", profiler.pid())).unwrap();
    let files = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    // One holds the file, and one reads it.
    assert_eq!(files.filter(|path| *path == *program).count(), 2);
}

#[test]
#[ignore = "needs root"]
fn files_of_ended_processes_are_let_go() {
    let subjects = Subjects::default();
    subjects.program("subject", &[]);
    let profiler = Profiler::of_faults(memlens().args(["--by", "mapping"]));
    subjects.shell("for n in $(seq 30); do cp subject $n; ./$n heap; done");
    Tally::of(&profiler.catch_up(), "mapping")
        .0
        .keys()
        .find(|it| it.ends_with("/30"))
        .unwrap();
    profiler.catch_up();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", profiler.pid())).unwrap();
    let mut paths = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    assert_eq!(paths.find(|path| path.starts_with(subjects.path(""))), None);
}
