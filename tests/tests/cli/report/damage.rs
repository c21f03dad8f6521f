//! Truncated, foreign and hostile input.

use memlens_tests::perfdata::{Compression, Recording, Sample};
use memlens_tests::{Run, memlens};

use super::{run, run_piped};

/// A hundred samples, and the size of each.
fn hundred() -> (Recording, usize) {
    let mut recording = Recording::skylake();
    (0..100).for_each(|_| _ = recording.sample(&Sample::default()));
    let sample_bytes = recording.data.len() / 100;
    (recording, sample_bytes)
}

#[test]
fn a_truncated_recording_gives_what_it_has_and_says_what_is_missing() {
    let (recording, size) = hundred();
    let (file, pipe, killed) = (
        recording.file(),
        recording.pipe(),
        recording.unfinished_file(),
    );
    let data_end = killed.len();
    for (contents, samples, missing) in [
        (
            &file[..data_end - 30 * size],
            70,
            "truncated: 2640 of 8800 bytes",
        ),
        (&file[..data_end - 30 * size - 1], 69, "event names"),
        (&file[..data_end + 20], 100, "after its last sample"),
        (&file[..file.len() - 1], 100, "after its last sample"),
        (
            &pipe[..pipe.len() - 3],
            99,
            "truncated: it ends inside a record",
        ),
        (&killed[..], 100, "perf record was killed"),
        (&killed[..data_end - 3], 99, "perf record was killed"),
    ] {
        for run in [run, run_piped] {
            let summary = run(contents, "").says(missing).json();
            assert_eq!(summary["samples"]["aggregated"], samples, "{missing}");
        }
    }
    for length in [5, 12, 50, 200] {
        assert!(
            run(&file[..length], "")
                .refusal()
                .contains("within its header"),
            "{length}"
        );
    }
}

#[test]
fn reading_stops_at_damage_and_says_where() {
    let (mut zeroed, size) = hundred();
    zeroed.data[60 * size..].fill(0);
    let byte = zeroed.unfinished_file().len() - 40 * size;
    let output = run(&zeroed.file(), "");
    assert_eq!(
        output.says(&format!("near byte {byte}")).json()["samples"]["seen"],
        60
    );

    let mut garbled = hundred().0.compressed(Compression::Padded, 1000);
    garbled.record(83, 0, &[0xff; 16]);
    assert_eq!(
        run(&garbled.file(), "").says("cannot be expanded").json()["samples"]["seen"],
        100
    );

    let mut short = hundred().0;
    short.record(9, 2, &[0; 16]);
    assert_eq!(
        run(&short.file(), "").says("1 samples do not fit").json()["samples"]["seen"],
        100
    );
}

#[test]
fn a_file_of_another_kind_is_named_for_what_it_is() {
    let packed = zstd::encode_all(&hundred().0.file()[..], 1).unwrap();
    for (contents, words) in [
        (&b""[..], "it is empty"),
        (b"\x7fELF\x02\x01\x01", "a program"),
        (b"2ELIFREP\0\0\0\0\0\0\0\x68", "big-endian"),
        (b"version https://git-lfs", "Git LFS"),
        (b"event\tpid\ttid\n", "not a perf.data"),
        (&packed, "zstdcat"),
    ] {
        assert!(run(contents, "").refusal().contains(words), "{words}");
    }
    assert!(
        memlens()
            .args(["report", "/no/such"])
            .run()
            .refusal()
            .contains("/no/such")
    );
}

#[test]
fn the_output_cannot_replace_the_input() {
    let (file, contents) = (tempfile::NamedTempFile::new().unwrap(), hundred().0.file());
    std::fs::write(&file, &contents).unwrap();
    memlens()
        .arg("report")
        .arg(file.path())
        .arg("-o")
        .arg(file.path())
        .run()
        .refusal();
    assert_eq!(std::fs::read(&file).unwrap(), contents);
}
