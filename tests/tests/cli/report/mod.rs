//! `memlens report` on perf.data.

mod attribution;
mod damage;
mod events;
mod forms;
mod limits;
mod packets;
mod public;
mod spe;

use std::collections::BTreeMap;
use std::io::Write;

use memlens_tests::summary::{assert_accounted, key, number, rows};
use memlens_tests::{Output, Run, memlens};
use serde_json::Value;

/// Reports a file that holds `contents`, as JSON. `options` is split at spaces.
fn run(contents: &[u8], options: &str) -> Output {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(contents).unwrap();
    let mut command = memlens();
    command.arg("report").arg(file.path());
    command
        .arg("--format=json")
        .args(options.split_whitespace())
        .run()
}

/// The same through a pipe.
fn run_piped(contents: &[u8], options: &str) -> Output {
    let mut command = memlens();
    command.args(["report", "-", "--format=json"]);
    command
        .args(options.split_whitespace())
        .run_with_input(contents)
}

#[track_caller]
fn report(contents: &[u8], options: &str) -> Value {
    let summary = run(contents, options).json();
    assert_accounted(std::slice::from_ref(&summary));
    summary
}

/// A line for each combination of the keys' values, with the sum of the number at `pointer`.
fn sums(summary: &Value, keys: &str, pointer: &str) -> Vec<String> {
    let mut sums = BTreeMap::<String, u64>::new();
    for row in rows(summary) {
        let values: Vec<_> = keys.split(',').map(|name| key(row, name)).collect();
        *sums.entry(values.join(" ")).or_default() += number(row, pointer);
    }
    sums.iter()
        .map(|(key, sum)| format!("{key}: {sum}"))
        .collect()
}

/// The weight for each combination of the keys' values, with `options` as well.
#[track_caller]
fn weights(contents: &[u8], keys: &str, options: &str) -> Vec<String> {
    sums(
        &report(contents, &format!("--by {keys} {options}")),
        keys,
        "/weight/sum",
    )
}
