//! The perf that other tests rely on has the features that they rely on.

use memlens_tests::{Run, perf};

#[test]
#[ignore = "needs perf 6.12"]
fn perf_has_filters_symbols_and_compression() {
    let output = perf().args(["version", "--build-options"]).run();
    assert!(output.stdout.starts_with("perf version 6.12"), "{output}");
    for feature in ["bpf_skeletons", "libelf", "zstd"] {
        let enabled = format!(" {feature}: [ on  ]");
        assert!(output.stdout.contains(&enabled), "{feature}: {output}");
    }
}
