//! Recordings of real hardware, against what perf reads from them.

use std::collections::BTreeMap;
use std::fs;

use memlens_tests::recordings::{self, MEMORY};
use memlens_tests::summary::{key, number, rows};
use memlens_tests::{Run, memlens};

use super::{report, run, run_piped};

fn contents(name: &str) -> Vec<u8> {
    fs::read(recordings::path(&format!("{name}.perf.data"))).unwrap()
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn every_memory_recording_gives_exactly_its_samples() {
    const FIXED_PERIOD: u64 = 10_009;
    let keys = ["event", "pid", "tid", "cpu", "ip", "cacheline", "data_src"];
    for name in MEMORY {
        let mut expected = BTreeMap::<Vec<String>, [u64; 3]>::new();
        for it in recordings::samples(name) {
            let cpu = it.cpu.map_or("null".to_owned(), |cpu| cpu.to_string());
            let line = if it.addr == 0 {
                "null".to_owned()
            } else {
                format!("{:#x}", it.addr & !63)
            };
            let (ip, source) = (format!("{:#x}", it.ip), format!("{:#x}", it.data_src));
            let values = [
                it.event,
                it.pid.to_string(),
                it.tid.to_string(),
                cpu,
                ip,
                line,
                source,
            ];
            let [samples, events, weight] = expected.entry(values.into()).or_default();
            *samples += 1;
            *events += it.period.unwrap_or(FIXED_PERIOD);
            *weight += it.weight;
        }
        let summary = report(
            &contents(&format!("memory/{name}")),
            &format!("--by {}", keys.join(",")),
        );
        let mut found = BTreeMap::<Vec<String>, [u64; 3]>::new();
        for row in rows(&summary) {
            let sums = found
                .entry(keys.map(|name| key(row, name)).into())
                .or_default();
            for (sum, pointer) in sums.iter_mut().zip(["/samples", "/events", "/weight/sum"]) {
                *sum += number(row, pointer);
            }
        }
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn every_other_recording_is_counted_and_explained() {
    let counts = [
        ("auxtrace-intel-pt-4.14", 15),
        ("callchain-3.8", 1768),
        ("group-desc-4.14", 13),
        ("hybrid-topology", 7),
        ("i686-32bit-3.4", 703),
        ("lost-samples-4.4", 191),
        ("pipe-6.12", 9),
        ("pipe-no-attr-ids-4.14", 7),
        ("pipe-throttled-3.4", 228),
        ("raw-callchain-branch-3.4", 513),
        ("zstd", 8),
        // perf 6.12 cannot read these. The counts are from their records, unpacked with `zstd -d`.
        ("zstd-compressed2", 7),
        ("zstd-compressed2-pipe-dwarf", 547),
    ];
    assert_eq!(
        fs::read_dir(recordings::path("other")).unwrap().count(),
        counts.len()
    );
    for (name, count) in counts {
        let contents = contents(&format!("other/{name}"));
        for output in [
            run(&contents, ""),
            run_piped(&contents, "--by stack -I 1ms"),
        ] {
            // Nothing stands before it, so nothing was found to be missing or damaged.
            let expected = format!(": it holds {count} samples, and none is a memory sample");
            assert!(output.refusal().contains(&expected), "{output}");
            output.says("perf mem record");
        }
    }
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn every_key_and_format_works() {
    let path = recordings::path("memory/intel-coffeelake-c2c-fixed.perf.data");
    let report = |options: &[&str]| memlens().arg("report").arg(&path).args(options).run();
    let keys = "data_src,op,level,snoop,tlb,lock,blocked,remote,hops,region,locality,host,cgroup,\
                unit,namespace,pod,container,pid,tid,comm,cpu,node,ip,symbol,dso,srcline,stack,\
                mapping,data_symbol,page,page_size,cacheline,mem_node";
    let all = report(&["--by", keys, "--contention", "--format=json"]);
    all.says("--all-cgroups").says("--data-page-size");
    assert_eq!(all.json()["samples"]["aggregated"], 1277);
    for format in ["table", "csv", "prometheus", "pprof", "folded"] {
        let output = report(&["--by=comm,dso", "--format", format]);
        assert!(!output.success().stdout.is_empty(), "{output}");
    }
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn recordings_merge_with_saved_summaries() {
    let directory = tempfile::tempdir().unwrap();
    let saved = directory.path().join("hitm.json");
    let [hitm, fixed] =
        [0, 1].map(|it| recordings::path(&format!("memory/{}.perf.data", MEMORY[it])));
    memlens()
        .arg("report")
        .arg(hitm)
        .arg("-o")
        .arg(&saved)
        .run()
        .success();
    let mut command = memlens();
    let both = command
        .arg("report")
        .args([saved, fixed])
        .args(["--by=op", "--format=json"])
        .run();
    assert_eq!(
        super::sums(&both.json(), "op", "/samples"),
        ["LOAD: 3519", "STORE: 10005"]
    );
}
