//! `memlens doctor` on this machine, as root and as nobody.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use memlens_tests::programs::memlens_path;
use memlens_tests::{Output, Run, memlens};

fn item<'a>(output: &'a Output, name: &str) -> &'a str {
    let mut items = output.stdout.lines().map(str::trim_start);
    items
        .find_map(|it| it.strip_prefix(name))
        .expect(name)
        .trim_start()
}

#[test]
#[ignore = "needs root"]
fn the_self_test_counts_its_faults_and_shows_no_skip_as_a_pass() {
    let output = memlens().args(["doctor", "--self-test"]).run();
    assert!(item(&output, "starts").starts_with("yes"), "{output}");
    assert_eq!(item(&output, "page faults"), "pass    counted 2000 of 2000");
    let skipped = output.stdout.contains("not run needs");
    assert_eq!(output.status, if skipped { 3 } else { 0 }, "{output}");
    assert!(
        output.stdout.lines().all(|line| line.len() <= 100),
        "{output}"
    );
}

#[test]
#[ignore = "needs root"]
fn without_root_it_says_what_is_missing_and_still_lists_the_fields() {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    let copy = directory.path().join("memlens");
    fs::copy(memlens_path(), &copy).unwrap();
    let output = Command::new(copy).arg("doctor").uid(65534).gid(65534).run();
    output.success();
    assert!(item(&output, "privileges").starts_with("no      run memlens with sudo"));
    assert!(item(&output, "starts").starts_with("no"), "{output}");
    assert!(item(&output, "data address").starts_with("yes"), "{output}");
}
