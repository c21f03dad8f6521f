//! Filters on real recordings, against the same test applied to what perf reads from them.

use memlens_tests::recordings::{self, MEMORY, Recorded};
use memlens_tests::summary::counter;
use memlens_tests::{Run, memlens};

const LOAD: u64 = 0x2;
const L1_HIT: u64 = 0xa << 5;
const HITM: u64 = 0x10 << 19;
const L1_TLB_HIT: u64 = 0xa << 26;

fn has(sample: &Recorded, bits: u64) -> bool {
    sample.data_src & bits == bits
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn filters_keep_what_perf_script_shows_they_should() {
    type Case = (&'static str, fn(&Recorded) -> bool);
    let cases: [Case; 4] = [
        ("weight < 100", |it| (1..100).contains(&it.weight)),
        ("mem_lvl == l1", |it| has(it, L1_HIT)),
        ("mem_dtlb == l1_hit", |it| has(it, L1_TLB_HIT)),
        ("op == load, snoop == hitm || weight > 200", |it| {
            has(it, LOAD) && (has(it, HITM) || it.weight > 200)
        }),
    ];
    for (filter, holds) in cases {
        let mut kept_anywhere = 0;
        for name in MEMORY {
            let mut command = memlens();
            command
                .arg("report")
                .arg(recordings::path(&format!("memory/{name}.perf.data")));
            let summary = command
                .args(["--format", "json", "--filter", filter])
                .run()
                .json();
            let expected = recordings::samples(name).into_iter().filter(holds).count();
            assert_eq!(
                counter(&[summary], "aggregated"),
                expected as u64,
                "{filter} on {name}"
            );
            kept_anywhere += expected;
        }
        assert!(kept_anywhere > 0, "{filter}");
    }
}
