//! Which samples count, and which parts of their weights.

use memlens_tests::perfdata::sampled::*;
use memlens_tests::perfdata::{Event, L1_STORE, Machine, NO_SOURCE, RAM_LOAD, Recording, Sample};
use memlens_tests::summary::rows;

use super::{report, run, sums, weights};

const PARTS: u64 = 3 << 48 | 20 << 32 | 100;
const GRANITE_RAPIDS: &str = "GenuineIntel,6,173,1";
const ZEN_4: &str = "AuthenticAMD,25,17,1";

fn on(cpu_id: &'static str, kernel: &'static str, events: &[Event]) -> Recording {
    let x86 = cpu_id.starts_with(char::is_alphabetic);
    let machine = Machine {
        architecture: if x86 { "x86_64" } else { "ppc64le" },
        cpu_id,
        kernel,
        ..Machine::skylake()
    };
    Recording::new(machine, events)
}

fn sample(event: usize, data_src: u64, weight: u64) -> Sample {
    Sample {
        event,
        data_src,
        weight,
        ..Sample::default()
    }
}

fn parts(contents: &[u8]) -> [Option<u64>; 3] {
    let summary = report(contents, "");
    ["weight", "ins_lat", "retire_lat"].map(|part| rows(&summary)[0][part]["sum"].as_u64())
}

#[test]
fn weight_parts_are_masked_by_the_recorded_cpu_and_kernel() {
    for (cpu_id, kernel, valid) in [
        ("GenuineIntel,6,85,4", "6.12.0", 1),
        ("GenuineIntel,6,106,6", "6.1.0-18-amd64", 1),
        ("GenuineIntel,6,143,8", "6.1.0", 2),
        ("GenuineIntel,6,143,8", "6.8.0", 2),
        (GRANITE_RAPIDS, "6.1.0", 2),
        (GRANITE_RAPIDS, "6.12.0", 3),
        ("GenuineIntel,19,1,0", "7.3.0", 3),
        (ZEN_4, "6.12.0", 2),
        ("78,4610", "6.12.0", 1),
        ("128,512", "6.1.0", 3),
    ] {
        let mut recording = on(cpu_id, kernel, &[Event::loads()]);
        recording.sample(&sample(0, RAM_LOAD, PARTS));
        let mut expected = [Some(100), Some(20), Some(3)];
        expected[valid..].fill(None);
        assert_eq!(parts(&recording.file()), expected, "{cpu_id} on {kernel}");
        // Without its header's word on the CPU, only the first part is sure to be written.
        assert_eq!(parts(&recording.unfinished_file()), [Some(100), None, None]);
    }
}

#[test]
fn samples_and_not_names_tell_memory_events() {
    let cycles = Event {
        precise_ip: 2,
        ..Event::new("cycles:P", 0, 0)
    };
    let mut recording = on(ZEN_4, "6.12.0", &[cycles, Event::new("mem-loads", 1, 0)]);
    let samples = [
        (0, NO_SOURCE, 0),
        (0, L1_STORE, 0),
        (0, RAM_LOAD, PARTS),
        (0, 0, 0),
        (1, NO_SOURCE, 0),
    ];
    for (event, data_src, weight) in samples {
        recording.sample(&sample(event, data_src, weight));
    }
    let summary = report(&recording.file(), "");
    assert_eq!(
        sums(&summary, "event", "/samples"),
        ["loads: 1", "stores: 1"]
    );
    assert_eq!(summary["samples"]["not_memory"], 3);
    assert_eq!(summary["sources"][0]["kind"], "amd-ibs");
    assert_eq!(summary["sources"][0]["event"], "loads");
}

#[test]
fn a_memory_event_may_start_late_in_a_group() {
    let leader = Event::new("cpu/mem-loads-aux/", 4, 0x8203);
    let mut recording = on("GenuineIntel,6,143,8", "6.12.0", &[leader, Event::loads()]);
    (0..3000).for_each(|_| _ = recording.sample(&sample(0, NO_SOURCE, 0)));
    recording.sample(&sample(1, RAM_LOAD, 70));
    assert_eq!(
        weights(&recording.file(), "event", ""),
        ["cpu/mem-loads,ldlat=30/P: 70"]
    );
}

#[test]
fn page_faults_are_reported_as_they_are_live() {
    let faults = Event::new("page-faults:u", 1, 2).sampling(IP | TID | ADDR | DATA_SRC);
    let mut recording = Recording::new(Machine::skylake(), [faults]);
    recording.sample(&sample(0, NO_SOURCE, 0));
    let summary = report(&recording.file(), "--by page");
    assert_eq!(
        sums(&summary, "event,page", "/events"),
        ["page-faults 0x70000000: 1000"]
    );
    assert_eq!(summary["sources"][0]["kind"], "page-faults");
    assert!(rows(&summary)[0]["weight"].is_null());
}

#[test]
fn retire_latency_gets_the_histogram_where_it_is_all_there_is() {
    for fields in [0, ADDR | DATA_SRC] {
        let event = Event {
            precise_ip: 1,
            ..Event::new("br_misp_retired:p", 4, 0xc5).sampling(IP | TID | WEIGHT_STRUCT | fields)
        };
        let recorded_on = |kernel| {
            let mut recording = on(GRANITE_RAPIDS, kernel, std::slice::from_ref(&event));
            for cycles in [0, 4, 8] {
                recording.sample(&sample(0, NO_SOURCE, cycles << 48));
            }
            recording.file()
        };
        let summary = report(&recorded_on("6.12.0"), "");
        assert_eq!(summary["latency"], "retire_lat");
        let latency = &rows(&summary)[0]["retire_lat"];
        assert_eq!(
            [&latency["count"], &latency["sum"], &latency["p50"]],
            [3.0, 12.0, 4.0]
        );
        assert!(
            run(&recorded_on("6.1.0"), "")
                .refusal()
                .contains("none is a memory sample")
        );
    }
}

#[test]
fn a_loss_is_counted_once_though_perf_writes_it_twice() {
    let mut recording = Recording::skylake();
    recording
        .sample(&Sample::default())
        .lost(5, 30)
        .lost(6, 12)
        .throttle(7)
        .lost_samples(0, 42)
        // The kernel's own count of what the hardware dropped.
        .lost_samples(8, 5);
    let output = run(&recording.file(), "");
    let counters = &output.says("47 samples were lost").json()["samples"];
    assert_eq!([&counters["lost"], &counters["throttled"]], [47, 1]);
}

#[test]
fn an_efficient_cores_stores_are_stores_though_the_driver_calls_them_loads() {
    let events =
        [("loads", 0x5d0), ("stores", 0x6d0)].map(|(name, config)| Event::new(name, 4, config));
    let mut recording = on("GenuineIntel,6,175,3", "6.8.0", &events);
    recording
        .sample(&sample(0, RAM_LOAD, 1))
        .sample(&sample(1, RAM_LOAD, 2));
    let summary = report(&recording.file(), "--by op");
    assert_eq!(
        sums(&summary, "event,op", "/samples"),
        ["loads LOAD: 1", "stores STORE: 1"]
    );
}
