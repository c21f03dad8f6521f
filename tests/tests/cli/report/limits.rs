//! Input that would take memory or time without end is streamed, or refused at a stated limit.

use std::io::Write;
use std::process::Command;

use memlens_tests::perfdata::sampled::*;
use memlens_tests::perfdata::spe::{Operation, packets};
use memlens_tests::perfdata::{Compression, Recording, Sample};
use memlens_tests::{Output, Run, memlens};

use super::{report, run, sums};

/// Reports from a pipe, in a process that may allocate only so much.
fn run_within(mebibytes: u32, contents: &[u8], options: &str) -> Output {
    let kibibytes = mebibytes << 10;
    let script = format!("ulimit -d {kibibytes} && exec \"$0\" report - --format json {options}");
    Command::new("sh")
        .args(["-c", &script])
        .arg(memlens().get_program())
        .run_with_input(contents)
}

/// One sample, and then the records of `filler` over and over, in a few compressed bytes each time.
fn with_endless(filler: &Recording, times: usize) -> Vec<u8> {
    let frame = zstd::encode_all(&filler.data[..], 1).unwrap();
    let mut recording = Recording::skylake();
    recording.sample(&Sample::default());
    (0..times).for_each(|_| _ = recording.record(Compression::Unpadded as u32, 0, &frame));
    recording.pipe()
}

/// A report from the field: a one-hour recording exhausted 32 GB. This one is twice the limit, and
/// the name that its samples need comes last.
#[test]
fn memory_does_not_follow_the_size_of_the_input() {
    let mut recording = Recording::skylake();
    recording.events[0].sample_type |= CALLCHAIN;
    recording.sample(&Sample {
        callers: vec![0x40_2000; 6000],
        ..Sample::default()
    });
    recording.data = recording.data.repeat(2100);
    recording.comm(1, 100, 100, "late");
    for contents in [recording.pipe(), recording.file()] {
        let summary = run_within(48, &contents, "--by comm").json();
        assert_eq!(sums(&summary, "comm", "/samples"), ["late: 2100"]);
    }
}

#[test]
fn compression_that_expands_without_end_is_refused() {
    // Well-formed records of an unknown type. Each frame of some 2 KiB expands to 16 MiB.
    let mut filler = Recording::skylake();
    filler.record(200, 0, &[0; 32_760]);
    filler.data = filler.data.repeat(512);
    let output = run_within(48, &with_endless(&filler, 1000), "");
    assert!(output.refusal().contains("past the limit of 64 MiB"));
}

#[test]
fn records_whose_time_never_comes_do_not_pile_up() {
    let mut filler = Recording::skylake();
    filler.comm(u64::MAX, 7, 7, &"x".repeat(60_000));
    // 600 MB of names, with no end of a round and no sample between them.
    let output = run_within(200, &with_endless(&filler, 10_000), "--by comm");
    output.says("history of threads and mappings is past the limit");
    assert_eq!(output.json()["samples"]["aggregated"], 1);
}

#[test]
fn descriptions_without_end_are_refused() {
    let mut filler = Recording::skylake();
    let build_id = [&[0; 28][..], &[b'x'; 60_000]].concat();
    filler.record(67, 2, &build_id);
    let output = run_within(48, &with_endless(&filler, 1000), "");
    assert!(output.refusal().contains("past the limit of 32 MiB"));
}

#[test]
fn cgroups_past_the_limit_go_unnamed() {
    let (mut recording, path) = (Recording::skylake(), format!("/{}", "x".repeat(60_000)));
    recording.cgroup(0, 1, "/app").sample(&Sample::default());
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    for id in 2..30_000 {
        let mut one = Recording::skylake();
        let length = if id < 1000 { 60_000 } else { 4096 };
        encoder
            .write_all(&one.cgroup(0, id, &path[..length]).data)
            .unwrap();
    }
    for piece in encoder.finish().unwrap().chunks(60_000) {
        recording.record(Compression::Unpadded as u32, 0, piece);
    }
    let output = run_within(170, &recording.pipe(), "--by cgroup");
    let summary = output.says("cgroups are past the limit").json();
    assert_eq!(sums(&summary, "cgroup", "/samples"), ["/app: 1"]);
}

#[test]
fn too_many_open_intervals_are_refused() {
    let mut recording = Recording::skylake();
    for millisecond in 0..100_002 {
        recording.sample(&Sample {
            time: millisecond * 1_000_000,
            ..Sample::default()
        });
    }
    let output = run_within(400, &recording.pipe(), "-I 1ms --by op");
    assert!(output.refusal().contains("use a longer --interval"));
}

#[test]
fn too_many_spe_buffers_are_refused() {
    let (mut recording, trace) = (Recording::spe(&[]), packets(&[Operation::default()]));
    (0..8193).for_each(|cpu| _ = recording.trace(cpu, 0, &trace));
    let output = run(&recording.file(), "");
    assert!(output.refusal().contains("more than 8192 Arm SPE buffers"));
}

#[test]
fn no_word_of_the_header_or_the_features_sizes_an_allocation() {
    let mut recording = Recording::skylake();
    let file = recording.sample(&Sample::default()).file();
    let features_at = recording.unfinished_file().len();
    // The header, the table of features, and the first word of each feature.
    let table = (features_at..features_at + 160).step_by(8);
    let word_at = |at: usize| usize::from_le_bytes(*file[at..].first_chunk().unwrap());
    let features = table.clone().step_by(2).map(word_at);
    for at in (16..80).step_by(8).chain(table).chain(features) {
        let mut damaged = file.clone();
        damaged[at..at + 8].copy_from_slice(&0x7fff_ffff_7fff_ffff_u64.to_le_bytes());
        let output = run_within(48, &damaged, "");
        if output.status != 0 {
            output.refusal();
        }
    }
}

#[test]
fn a_list_of_cpus_that_repeats_itself_is_read_at_once() {
    let mut recording = Recording::skylake();
    let list = "0-65535,".repeat(8000);
    let numa_topology = [14, 0, 1, 3, 0, 0, 0, 0, list.len() as u32].map(u32::to_le_bytes);
    recording.record(
        80,
        0,
        &[numa_topology.as_flattened(), list.as_bytes()].concat(),
    );
    recording.sample(&Sample::default());
    let summary = report(&recording.pipe(), "--by node");
    assert_eq!(sums(&summary, "node", "/samples"), ["3: 1"]);
}
