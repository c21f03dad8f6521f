//! The same samples give the same rows in every form that perf writes.

use memlens_tests::perfdata::sampled::*;
use memlens_tests::perfdata::{Compression, Event, L1_STORE, Machine, RAM_LOAD, Recording, Sample};
use memlens_tests::summary::{counter, number, rows};
use memlens_tests::{Run, memlens};

use super::{report, run, run_piped, sums, weights};

fn sample(index: u64) -> Sample {
    let store = index.is_multiple_of(4);
    Sample {
        event: store.into(),
        time: 1_000_000_000 + index * 1_000_000,
        cpu: (index % 8) as u32,
        data_src: if store { L1_STORE } else { RAM_LOAD },
        weight: if store { 0 } else { index },
        ..Sample::default()
    }
}

/// 5,000 samples, which fill several buffers.
fn long_recording() -> Recording {
    let mut recording = Recording::skylake();
    recording.comm(0, 100, 100, "app").cgroup(0, 1, "/app");
    for index in 0..5000 {
        recording.sample(&sample(index));
        if index % 700 == 0 {
            recording.round();
        }
    }
    recording
}

const KEYS: &str = "op,comm,cgroup";
/// The sum of 0 to 4,999, less the multiples of 4.
const EXPECTED: [&str; 2] = ["LOAD app /app: 9375000", "STORE app /app: 0"];

#[test]
fn files_pipes_and_both_kinds_of_compression_agree() {
    let plain = long_recording();
    let unpadded = plain.compressed(Compression::Unpadded, 1001);
    let padded = plain.compressed(Compression::Padded, 300_001);
    for recording in [plain, unpadded, padded] {
        for contents in [recording.file(), recording.pipe()] {
            for run in [run, run_piped] {
                let output = run(&contents, &format!("--by {KEYS}"));
                assert_eq!(sums(&output.json(), KEYS, "/weight/sum"), EXPECTED);
                assert_eq!(output.json()["samples"]["seen"], 5000);
                assert_eq!(output.stderr, "");
            }
        }
    }
}

#[test]
fn a_directory_of_threads_is_one_recording() {
    let mut header = Recording::skylake();
    header.cgroup(0, 1, "/app");
    let mut threads = [
        Recording::skylake(),
        Recording::skylake(),
        Recording::skylake(),
    ];
    (0..5000).for_each(|index| _ = threads[index as usize % 2].sample(&sample(index)));
    // The name that the first files' samples need is in the last.
    threads[2].exec(5, 100, "app");
    threads[1] = threads[1].compressed(Compression::Unpadded, 10_000);
    let directory = tempfile::tempdir().unwrap();
    header.write_directory(directory.path(), &threads);

    let report = |path| {
        memlens()
            .arg("report")
            .arg(path)
            .args(["--format=json", "--by", KEYS])
            .run()
    };
    let whole = directory.path().to_owned();
    assert_eq!(
        sums(&report(whole.clone()).json(), KEYS, "/weight/sum"),
        EXPECTED
    );
    assert!(
        report(whole.join("data"))
            .refusal()
            .contains("name its directory")
    );
    std::fs::remove_file(whole.join("data.1")).unwrap();
    assert_eq!(
        report(whole).says("data.1 is missing").json()["samples"]["seen"],
        2500
    );
}

#[test]
fn any_mix_of_fields_and_any_size_of_attr_is_read() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..40 {
        let weight = if random.bool() { WEIGHT } else { WEIGHT_STRUCT };
        let attr_bytes = *random.choice(&[104, 112, 136, 144, 400]).unwrap();
        let events = [Event::loads(), Event::stores()].map(|event| Event {
            sample_type: random.u64(..1 << 24) & !WEIGHT | IDENTIFIER | DATA_SRC | weight,
            read_format: random.u64(..32),
            branch_sample_type: random.u64(..8) << 17,
            attr_bytes,
            ..event
        });
        let [loads, _] = events.clone();
        let mut recording = Recording::new(Machine::skylake(), events);
        for (index, ip) in [(1, 0x40_1000), (2, u64::MAX << 24), (4, 0x40_1000)] {
            recording.sample(&Sample {
                ip,
                period: 7,
                page_size: 1 << 21,
                callers: vec![0x40_2000; index as usize],
                ..sample(index)
            });
        }
        let contents = if random.bool() {
            recording.file()
        } else {
            recording.pipe()
        };
        let summary = report(&contents, "--by page_size");
        let has = |bit: u64| loads.sample_type & bit != 0;
        let row = &rows(&summary)[0];
        assert_eq!(summary["samples"]["aggregated"], 3, "{loads:x?}");
        assert_eq!(number(row, "/weight/sum"), 3, "{loads:x?}");
        assert_eq!(
            row["events"],
            if has(PERIOD) { 14 } else { 2000 },
            "{loads:x?}"
        );
        assert_eq!(
            row["key"]["page_size"] == 1 << 21,
            has(DATA_PAGE_SIZE),
            "{loads:x?}"
        );
    }
}

#[test]
fn intervals_are_exact_though_cpus_are_out_of_order() {
    // In each round one CPU's 250 ms come after the other's, so intervals overlap in the file.
    let mut recording = Recording::skylake();
    for round in 0..20 {
        for parity in [1, 0] {
            for index in (250 * round..250 * (round + 1)).filter(|it| it % 2 == parity) {
                recording.sample(&sample(index));
            }
        }
        recording.round();
    }
    for output in [
        run(&recording.file(), "-I 100ms"),
        run_piped(&recording.pipe(), "-I 100ms"),
    ] {
        let intervals = output.json_lines();
        let seen: Vec<_> = intervals.chunks(1).map(|it| counter(it, "seen")).collect();
        assert_eq!(seen, [100; 50]);
        assert!(
            intervals
                .windows(2)
                .all(|it| it[0]["end"] == it[1]["start"])
        );
    }
}

#[test]
fn node_line_and_page_are_those_of_the_recorded_machine() {
    let machine = Machine {
        architecture: "ppc64le",
        cpu_id: "78,4610",
        line_bytes: 128,
        ..Machine::skylake()
    };
    let mut recording = Recording::new(machine, [Event::loads().sampling(MEMORY | PHYS_ADDR)]);
    recording
        .mmap(1, 100, 0x7001_0000, 0x3_0000, "//anon")
        .sample(&Sample {
            cpu: 5,
            addr: 0x7001_f0c8,
            phys_addr: Machine::BLOCK_BYTES - 8,
            ..Sample::default()
        });
    let found = weights(&recording.file(), "host,node,mem_node,cacheline,page", "");
    assert_eq!(found, ["recorded-host 1 0 0x7001f080 0x70010000: 10"]);
}
