//! Bad options get one message with the cause and the fix, before anything needs root.

use memlens_tests::{Run, memlens};

#[test]
fn each_mistake_is_named() {
    for (arguments, expected) in [
        (
            "--by level,cgrop",
            "there is no key \"cgrop\"; the keys are event, data_src",
        ),
        ("-e lods", "an event is loads, stores, page-faults or pmu/"),
        ("-e nopmu/event=1/", "there is no such PMU"),
        ("-e software/event=1", "between two slashes"),
        ("-e software/config=x/", "`config` is not a number"),
        (
            "-e software/colour=2/",
            "software has no event or term `colour`",
        ),
        ("-e software/config=2/:R", "does not report retire latency"),
        ("--duration soon", "write it as 500ms, 10s or 1h"),
        ("--duration 0", "between 1ms"),
        ("-c 0", "not in 1..="),
        ("-c 5 -F 5", "cannot be used with"),
        ("--cpu 3-1", "not a CPU or a range"),
        ("--cpu 60000", "those online are"),
        ("--top 0", "not in 1.."),
        ("-o day.json.gz", "does not compress"),
        ("-o perf.data", "not a perf.data"),
        ("ls", "put `--` before it"),
        ("reprot x", "`memlens report`"),
        ("--by level top", "as in `memlens top`"),
        ("report -i x", "name the file without an option"),
        ("report --sort mem", "group with --by"),
        ("--max-overhead lots", "a percentage"),
        (
            "-o /no/such/folder/out.json",
            "cannot write /no/such/folder/out.json",
        ),
    ] {
        let output = memlens().args(arguments.split(' ')).run();
        assert!(output.refusal().contains(expected), "{output}");
        assert_eq!(output.stdout, "");
    }
}
