//! `report --contention` on real recordings and on saved summaries.

use std::collections::BTreeMap;
use std::path::PathBuf;

use memlens_tests::contention::assert_authors_report;
use memlens_tests::subject::Tally;
use memlens_tests::summary::number;
use memlens_tests::{Run, memlens, recordings};
use serde_json::{Value, json};

const HITM: &str = "intel-coffeelake-c2c-hitm";
const FIXED: &str = "intel-coffeelake-c2c-fixed";

fn path(name: &str) -> PathBuf {
    recordings::path(&format!("memory/{name}.perf.data"))
}

fn report(name: &str, options: &[&str]) -> Value {
    memlens()
        .args(["report", "--format=json"])
        .arg(path(name))
        .args(options)
        .run()
        .json()
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn the_lines_are_those_of_the_authors_report() {
    assert_authors_report(&report(HITM, &["--contention"]));
    assert_eq!(report(FIXED, &["--contention"])["contention"], json!([]));
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn each_offset_has_the_threads_cpus_code_and_latency_that_perf_reads() {
    let summary = report(HITM, &["--contention", "--unweighted"]);
    let (line, samples) = (&summary["contention"][0], recordings::samples(HITM));
    for offset in line["offsets"].as_array().unwrap() {
        let within = u64::from_str_radix(&offset["offset"].as_str().unwrap()[2..], 16).unwrap();
        let here = || {
            samples
                .iter()
                .filter(|it| it.addr == 0x6437_65f2_a280 + within)
        };
        let tally = |name: fn(&recordings::Recorded) -> Value| {
            let mut counts = BTreeMap::new();
            here().for_each(|it| *counts.entry(name(it).to_string()).or_insert(0) += 1);
            counts
        };
        let listed = |list: &str, name: &str| -> BTreeMap<_, _> {
            let entry = |it: &Value| {
                (
                    it[name].to_string(),
                    number(it, "/loads") + number(it, "/stores"),
                )
            };
            offset[list].as_array().unwrap().iter().map(entry).collect()
        };
        assert_eq!(listed("threads", "tid"), tally(|it| json!(it.tid)));
        assert_eq!(
            listed("code", "ip"),
            tally(|it| json!(format!("{:#x}", it.ip)))
        );
        assert_eq!(
            offset["cpus"].as_array().unwrap().len(),
            tally(|it| json!(it.cpu)).len()
        );
        assert_eq!(offset["latency"], here().map(|it| it.weight).sum::<u64>());
    }
    let share =
        number(line, "/latency") as f64 / samples.iter().map(|it| it.weight).sum::<u64>() as f64;
    assert!((line["latency_share"].as_f64().unwrap() - share).abs() < 1e-9);
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn saved_lines_add_up_and_are_shown_with_their_verdict() {
    let saved = format!("{}\n", report(HITM, &["--contention"])).repeat(2);
    let mut again = memlens();
    again.args(["report", "--contention", "-"]);
    let table = again.run_with_input(saved.as_bytes());
    let mut rows = table
        .success()
        .stdout
        .lines()
        .map(|row| row.split_whitespace().collect::<Vec<_>>());
    assert!(
        rows.any(|row| row.starts_with(&["0x643765f2a280", "mixed", "590", "4,130", "3,278"])),
        "{table}"
    );

    let without = format!("{}\n", report(HITM, &[]));
    assert!(
        again
            .run_with_input(without.as_bytes())
            .refusal()
            .contains("collect it with --contention")
    );
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn this_hosts_libc_does_not_name_the_recorded_one() {
    let keys = "symbol,build_id,mem_node";
    let tally = Tally::of(&[report(HITM, &["--by", keys])], keys);
    // The author's report has pthread_mutex_lock at 0x7ace4fe97f40, in a libc at 0x7ace4fe00000.
    let samples = recordings::samples(HITM);
    let expected = samples
        .iter()
        .filter(|it| it.ip == 0x7ace_4fe9_7f40)
        .count() as u64;
    assert_eq!(
        tally.0["libc.so.6+0x97f40 490fef8403240c91833978d494d39e537409b92e 0"],
        expected
    );
    assert_eq!(tally.sum(|values| values.contains("pthread")), 0);
}
