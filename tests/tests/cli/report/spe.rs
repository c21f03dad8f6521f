//! Arm SPE in perf.data.

use memlens_tests::perfdata::Recording;
use memlens_tests::perfdata::sampled::{CALLCHAIN, CGROUP};
use memlens_tests::perfdata::spe::{
    Kind, NEOVERSE_N1, Operation, PERIOD, TICK_NS, happened::*, packets,
};
use memlens_tests::summary::{counter, number, rows};

use super::{report, run, run_piped, sums, weights};

fn load(source: Option<u8>, events: u32, cycles: u16) -> Operation {
    Operation {
        source,
        events,
        cycles: [cycles, 4, 1],
        ..Operation::default()
    }
}

fn at(nanoseconds: u64, context: Option<u32>, cycles: u16) -> Operation {
    Operation {
        ticks: Some(nanoseconds / TICK_NS),
        context,
        ..load(Some(0), 0, cycles)
    }
}

#[test]
fn both_versions_of_the_metadata_give_levels_and_three_latencies() {
    let missed = L1_ACCESS | L1_REFILL;
    let trace = packets(&[
        load(Some(0x0), L1_ACCESS, 1),
        load(Some(0x9), missed, 2),
        load(Some(0xe), missed, 4),
        load(None, missed, 8),
        load(None, 0, 16),
        Operation {
            kind: Kind::Store,
            ..load(Some(0), L1_ACCESS, 32)
        },
        Operation {
            kind: Kind::Branch,
            ..load(None, 0, 64)
        },
    ]);
    for midrs in [&[][..], &[NEOVERSE_N1; 2]] {
        let mut recording = Recording::spe(midrs);
        recording.trace(1, 0, &trace);
        let options = "--by level,snoop";
        for output in [
            run(&recording.file(), options),
            run_piped(&recording.pipe(), options),
        ] {
            let summary = output.json();
            let expected = [
                "loads L1 None: 1",
                "loads L1 miss N/A: 8",
                "loads L2 Peer: 2",
                "loads N/A N/A: 16",
                "loads RAM None: 4",
                "stores N/A N/A: 32",
            ];
            assert_eq!(sums(&summary, "event,level,snoop", "/weight/sum"), expected);
            assert_eq!(summary["samples"]["not_memory"], 1);
            let pointers = ["/events", "/issue_lat/sum", "/translation_lat/sum"];
            assert_eq!(
                pointers.map(|it| number(&rows(&summary)[0], it)),
                [PERIOD, 4, 1]
            );
        }
    }
}

#[test]
fn each_cpu_is_decoded_as_the_core_that_it_is() {
    let (ampere_one, unknown) = (0xc00f_ac40, 0x410f_d080);
    let mut recording = Recording::spe(&[NEOVERSE_N1, ampere_one, unknown]);
    let trace = packets(&[load(Some(8), L1_ACCESS | L1_REFILL | LLC_ACCESS, 5)]);
    (0..3).for_each(|cpu| _ = recording.trace(cpu, 0, &trace));
    assert_eq!(
        weights(&recording.file(), "cpu,level", ""),
        ["0 L2: 5", "1 L1: 5", "2 L3: 5"]
    );
}

#[test]
fn threads_come_from_context_packets_or_from_switches_many_rounds_earlier() {
    let mut recording = Recording::spe(&[]);
    recording
        .comm(0, 100, 100, "web")
        .comm(0, 100, 101, "pool")
        .comm(0, 200, 200, "db");
    recording
        .switch(1000, 0, 0, 100, 101)
        .switch(2000, 0, 101, 200, 200)
        .exit(2500, 100, 101);
    for second in 1..2000 {
        let (time, pid) = (second * 1_000_000_000, 1000 + second as u32);
        recording.fork(time, 200, pid, pid).exit(time + 1, pid, pid);
        recording
            .trace(1, 64 * (second - 1), &packets(&[at(time, Some(100), 0)]))
            .round();
    }
    recording
        .trace(
            0,
            0,
            &packets(&[at(400, None, 1), at(1600, None, 2), at(2400, None, 4)]),
        )
        .trace(
            2,
            0,
            &packets(&[at(1600, Some(101), 8), at(2400, Some(200), 16)]),
        );
    let expected = ["100 pool: 10", "100 web: 0", "200 db: 20", "null null: 1"];
    assert_eq!(weights(&recording.file(), "pid,comm", ""), expected);
    let intervals = run(&recording.file(), "-I 1000s").json_lines();
    assert_eq!(counter(&intervals, "seen"), 2004);
    assert!(
        intervals
            .windows(2)
            .all(|it| it[0]["start"].as_str() < it[1]["start"].as_str())
    );
}

#[test]
fn damage_is_counted_and_decoding_goes_on() {
    const TRUNCATED_AND_PARTIAL: u64 = 5;
    const COLLISION: u64 = 8;
    let whole = packets(&[at(40, None, 7)]);
    // The first is cut inside its data address, which would swallow the next record's start.
    let trace = [&whole[..24], &whole, &[0x06, 0, 0, 0, 0, 0, 0, 0], &whole].concat();
    let mut recording = Recording::spe(&[]);
    recording
        .trace(0, 0, &trace[..48])
        .aux(50, 0, [0, 24, TRUNCATED_AND_PARTIAL])
        .aux(60, 0, [24, 136, COLLISION])
        .trace(0, 48, &trace[48..]);
    let summaries = [report(&recording.file(), "")];
    let names = [
        "aggregated",
        "lost",
        "bad_packets",
        "truncations",
        "collisions",
    ];
    assert_eq!(names.map(|name| counter(&summaries, name)), [2, 1, 1, 1, 1]);

    let pipe = recording.pipe();
    assert_eq!(
        run(&pipe[..pipe.len() - 10], "").says("truncated").json()["samples"]["seen"],
        1
    );
}

#[test]
fn lost_records_are_switches_and_leave_samples_without_a_thread() {
    let mut recording = Recording::spe(&[]);
    recording
        .switch(1000, 0, 0, 100, 100)
        .lost(3000, 70)
        .switch(3000, 0, 300, 200, 200)
        .trace(0, 0, &packets(&[at(2000, None, 1), at(4000, None, 2)]))
        .lost_samples(0, 70);
    let summary = report(&recording.file(), "--by pid");
    assert_eq!(sums(&summary, "pid", "/weight/sum"), ["200: 2", "null: 1"]);
    let counters = &summary["samples"];
    assert_eq!([&counters["lost"], &counters["lost_switches"]], [0, 1]);
}

#[test]
fn a_sample_without_a_time_is_not_given_to_the_last_thread() {
    let untimed = Operation {
        ticks: None,
        ..Operation::default()
    };
    let mut recording = Recording::spe(&[]);
    recording
        .switch(1000, 0, 0, 100, 100)
        .trace(0, 0, &packets(&[untimed]));
    assert_eq!(weights(&recording.file(), "pid", ""), ["null: 40"]);
}

#[test]
fn snapshots_that_overlap_count_each_sample_once() {
    let operations = [1, 2, 4, 8].map(|cycles| at(1000 * u64::from(cycles), None, cycles));
    let mut recording = Recording::spe(&[]);
    recording
        .trace(0, 64, &packets(&operations[..3]))
        .trace(0, 128, &packets(&operations[1..]));
    assert_eq!(weights(&recording.file(), "op", ""), ["LOAD: 15"]);
}

#[test]
fn what_spe_did_not_record_is_refused_with_advice_that_works() {
    // perf's options set these bits, which SPE ignores.
    let mut recording = Recording::spe(&[]);
    for event in &mut recording.events {
        event.sample_type |= CGROUP | CALLCHAIN;
    }
    recording.events[0].config[0] &= !0b11;
    let file = recording.trace(0, 0, &packets(&[at(40, None, 7)])).file();
    for (options, advice) in [("--cgroup /a", "sample live"), ("-I 1s", "ts_enable=1")] {
        assert!(run(&file, options).refusal().contains(advice), "{options}");
    }
    run(&file, "--by mem_node,stack")
        .success()
        .says("pa_enable=1")
        .says("`stack`; perf does not record that with Arm SPE");
}

#[test]
fn a_chosen_clock_is_warned_of() {
    const USE_CLOCKID: u8 = 1 << 1;
    let mut recording = Recording::spe(&[]);
    let mut pipe = recording.trace(0, 0, &packets(&[at(40, None, 7)])).pipe();
    assert!(!run(&pipe, "--by pid").success().stderr.contains("-k"));
    // Past the pipe's header and the record's, the fourth byte of the first attr's flags.
    pipe[16 + 8 + 40 + 3] |= USE_CLOCKID;
    run(&pipe, "--by pid").says("record without -k");
}
