//! What `cargo xtask vm` shows.

use std::process::Command;

use memlens_tests::Run;
use memlens_tests::summary::{key, rows};

#[test]
#[ignore = "needs QEMU"]
fn the_simulated_host_is_labelled_and_has_something_to_find() {
    let directory = tempfile::tempdir().unwrap();
    Command::new(env!("CARGO_BIN_EXE_vm"))
        .args([
            "--duration=2s",
            "--by=cgroup,locality",
            "-o",
            "it's here.json",
        ])
        .current_dir(&directory)
        .run()
        .says("SIMULATED")
        .success();
    let saved = std::fs::read(directory.path().join("it's here.json")).unwrap();
    let summary: serde_json::Value = serde_json::from_slice(&saved).unwrap();
    assert_eq!(summary["sources"][0]["simulated"], true);
    for (service, locality) in [
        ("database", "own"),
        ("web", "peer"),
        ("batch", "remote-node"),
    ] {
        let cgroup = format!("/simulated.slice/simulated-{service}.service");
        let shows = |row| key(row, "cgroup") == cgroup && key(row, "locality") == locality;
        assert!(rows(&summary).iter().any(shows), "{service}: {summary}");
    }
}
