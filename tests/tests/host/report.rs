//! What perf itself writes, in each of its forms, against `perf script`.

use std::collections::BTreeMap;
use std::fs;

use memlens_tests::summary::totals;
use memlens_tests::{Run, memlens, perf, workload};

#[test]
#[ignore = "needs root and perf"]
fn every_form_of_a_real_recording_gives_perfs_counts() {
    for form in [
        "-g --all-cgroups --phys-data --data-page-size",
        "-z --call-graph dwarf,512",
        "--threads=cpu",
        "--threads=cpu -z",
        "-z -o -",
    ] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("perf.data");
        let mut record = perf();
        record.args([
            "record",
            "-qdWB",
            "--no-bpf-event",
            "-c1",
            "-e",
            "{page-faults,cs}",
        ]);
        // A later -o wins.
        record
            .arg("-operf.data")
            .arg("-m4M")
            .args(form.split(' '))
            .current_dir(&directory);
        record
            .arg(workload().get_program())
            .args(["faults", "500", "--threads=2"]);
        let recorded = record.output().unwrap();
        assert!(recorded.status.success(), "{form}: {recorded:?}");
        if form.ends_with('-') {
            fs::write(&path, recorded.stdout).unwrap();
        }

        let script = perf()
            .args(["script", "-F", "tid,event", "-i"])
            .arg(&path)
            .run();
        let mut expected = BTreeMap::<String, u64>::new();
        for line in script
            .success()
            .stdout
            .lines()
            .filter(|it| it.contains("page-faults"))
        {
            *expected
                .entry(line.split_whitespace().next().unwrap().to_owned())
                .or_default() += 1;
        }
        let report = memlens()
            .arg("report")
            .arg(&path)
            .args(["--by=tid,stack", "--format=json"])
            .run();
        assert!(
            expected.values().sum::<u64>() >= 1000,
            "{form}: {expected:?}"
        );
        assert_eq!(
            totals(&report.json_lines(), "tid", "/samples"),
            expected,
            "{form}"
        );
        assert!(!report.stderr.contains("missing"), "{report}");
    }
}
