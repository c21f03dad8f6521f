//! Keys whose number has no bound.

use memlens_tests::perfdata::{Event, Machine, Recording, Sample};
use memlens_tests::summary::{assert_accounted, rows, totals};
use memlens_tests::{Run, memlens};

#[test]
fn a_heavy_line_that_appears_late_among_cold_ones_is_found_and_totals_stay_exact() {
    const COLD: u64 = 200_000;
    const HEAVY: u64 = 0x4000;
    let mut recording = Recording::skylake();
    let mut load = |time, addr, weight| {
        recording.sample(&Sample {
            time,
            addr,
            weight,
            ..Sample::default()
        });
    };
    for index in 1..=COLD {
        // The early lines have gathered more than the heavy one does in any one stretch.
        let weight = if index < 500 { 3000 } else { 10 };
        load(index, HEAVY + 64 * index, weight);
        if index > COLD / 2 && index % 100 == 0 {
            load(index, HEAVY, 10);
        }
    }
    let options = [
        "report",
        "-",
        "--by=cacheline",
        "--max-rows=1000",
        "--format=json",
    ];
    let summaries = [memlens()
        .args(options)
        .run_with_input(&recording.pipe())
        .json()];
    assert_accounted(&summaries);
    assert!(rows(&summaries[0]).len() <= 1001);
    assert_eq!(rows(&summaries[0])[0]["key"]["cacheline"], "0x4000");
    let samples = totals(&summaries, "cacheline", "/samples");
    assert_eq!(samples.values().sum::<u64>(), COLD + 1000);
    assert!(samples["(other)"] >= COLD - 1000);
    let cycles = totals(&summaries, "event", "/weight/sum");
    assert_eq!(
        cycles.values().sum::<u64>(),
        499 * 2990 + 10 * (COLD + 1000)
    );
}

#[test]
fn the_overview_stays_exact_by_cgroup_and_code_when_processes_fill_the_table() {
    const PROCESSES: u32 = 2000;
    let mut recording = Recording::new(Machine::skylake(), [Event::new("page-faults", 1, 2)]);
    recording.cgroup(0, 7, "/builds").comm(0, 1, 1, "cc");
    recording.mmap(0, 1, 0x40_0000, 0x1000, "/none/cc");
    for pid in 100..100 + PROCESSES {
        let time = u64::from(pid);
        recording.fork(time, 1, pid, pid);
        for ip in [0x40_0010, 0x40_0020] {
            recording.sample(&Sample {
                time: time + 1,
                pid,
                tid: pid,
                ip,
                cgroup: 7,
                ..Sample::default()
            });
        }
    }
    let report = memlens()
        .args(["report", "-", "--max-rows=100"])
        .run_with_input(&recording.pipe());
    let text = &report.success().stdout;
    let samples_of = |name: &str| {
        let line = text.lines().find(|line| line.contains(name));
        line.and_then(|line| line.split_whitespace().next())
    };
    assert_eq!(samples_of("/builds"), Some("4,000"), "{text}");
    assert_eq!(samples_of("cc+0x10"), Some("2,000"), "{text}");
}
