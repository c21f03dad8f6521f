//! The directory and the reader together: rotation, retention, crashes and damaged input.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::*;
use crate::summary::{Summary, example};

const ROOMY: Policy = Policy {
    rotate_every: Duration::from_hours(1),
    rotate_size: 1 << 20,
    keep_for: Duration::from_hours(24),
    keep_size: 1 << 30,
};

/// Interval `n` has `n + 1` samples.
fn interval(number: u64) -> Summary {
    example(number, [("/a".to_owned(), number + 1)])
}

/// One run of a collector.
fn save(path: &Path, policy: Policy, numbers: std::ops::Range<u64>) {
    let mut directory = Directory::open(path, "a", policy).unwrap();
    numbers.for_each(|number| directory.append(&interval(number)).unwrap());
}

fn files(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// The samples of each summary that is read, and the notices.
fn read(path: &Path, reader: Reader) -> (Vec<u64>, Vec<String>) {
    let mut samples = Vec::new();
    let notices = reader.read_path(path, &mut |summary| {
        samples.push(summary.total("loads").samples);
        Ok(())
    });
    (samples, notices.unwrap())
}

fn totals(range: TimeRange) -> Reader {
    let detail = Detail::Totals;
    Reader { range, detail }
}

#[test]
fn files_rotate_by_size_or_time_and_stay_private() {
    let by_size = Policy {
        rotate_size: 1500,
        ..ROOMY
    };
    let by_time = Policy {
        rotate_every: Duration::ZERO,
        ..ROOMY
    };
    for (policy, expected) in [(ROOMY, 1..2), (by_size, 3..7), (by_time, 12..13)] {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("new");
        save(&path, policy, 0..12);
        assert!(expected.contains(&files(&path).len()));
        assert_eq!(
            read(&path, Reader::default()),
            (Vec::from_iter(1..=12), vec![])
        );
        for path in files(&path).iter().chain([&path]) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        }
    }
}

#[test]
fn retention_deletes_the_oldest_of_its_own_files_and_nothing_else() {
    let root = tempfile::tempdir().unwrap();
    let time = "20010101T000000.000000Z";
    let foreign = [
        "notes.jsonl.zst".to_owned(),
        "memlens-a-incident.jsonl.zst".to_owned(),
        format!("memlens-a-{time}.jsonl.zst.keep"),
        format!("memlens-a-b-{time}.jsonl.zst"),
        format!("memlens-b-{time}.jsonl.zst"),
    ];
    let foreign = foreign.map(|name| root.path().join(name));
    for path in &foreign {
        File::create(path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
    }
    let link = root.path().join(format!("memlens-a-{time}.jsonl.zst"));
    symlink(&foreign[0], &link).unwrap();

    save(
        root.path(),
        Policy {
            keep_size: 8000,
            ..ROOMY
        },
        0..60,
    );
    assert!(link.is_symlink() && foreign.iter().all(|path| path.exists()));
    let sizes = files(root.path())
        .into_iter()
        .map(|it| it.metadata().unwrap().len());
    assert!((4000..=8000).contains(&sizes.sum::<u64>()));
    let (samples, _) = read(root.path(), Reader::default());
    assert_eq!(samples, Vec::from_iter(samples[0]..=60));
}

#[test]
fn old_files_go_unless_another_collector_still_writes_them() {
    let root = tempfile::tempdir().unwrap();
    save(root.path(), ROOMY, 0..1);
    let mut other = Directory::open(root.path(), "a", ROOMY).unwrap();
    other.append(&interval(1)).unwrap();
    for path in files(root.path()) {
        File::open(path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
    }
    save(root.path(), ROOMY, 2..3);
    other.append(&interval(3)).unwrap();
    assert_eq!(read(root.path(), Reader::default()).0, [2, 4, 3]);
}

#[test]
fn a_crash_at_any_byte_loses_only_the_interval_being_written() {
    let [first, second] = [0, 1].map(|number| directory::frame(&interval(number)).unwrap());
    let torn = (1..second.len() - 4)
        .step_by(7)
        .map(|length| second[..length].to_vec());
    for tail in torn {
        let root = tempfile::tempdir().unwrap();
        let path = root
            .path()
            .join("memlens-a-20010101T000000.000000Z.jsonl.zst");
        fs::write(&path, [&first[..], &tail].concat()).unwrap();
        let (samples, notices) = read(root.path(), Reader::default());
        assert_eq!((samples, notices.len()), (vec![1], 1), "{}", tail.len());

        save(root.path(), ROOMY, 2..3);
        assert_eq!(read(root.path(), Reader::default()), (vec![1, 3], vec![]));
        zstd::decode_all(File::open(path).unwrap()).unwrap();
    }
}

#[test]
fn zeros_from_a_power_cut_are_passed_over_and_removed_at_the_next_start() {
    let root = tempfile::tempdir().unwrap();
    save(root.path(), ROOMY, 0..2);
    let file = File::options()
        .write(true)
        .open(&files(root.path())[0])
        .unwrap();
    file.set_len(file.metadata().unwrap().len() + 10_000)
        .unwrap();
    let only_zeros = "memlens-a-20010101T000000.000000Z.jsonl.zst";
    fs::write(root.path().join(only_zeros), [0; 100]).unwrap();
    let (samples, notices) = read(root.path(), Reader::default());
    assert_eq!((samples, notices.len()), (vec![1, 2], 2));
    save(root.path(), ROOMY, 2..3);
    assert_eq!(
        read(root.path(), Reader::default()),
        (vec![1, 2, 3], vec![])
    );
}

#[test]
fn a_frame_that_ends_in_zeros_costs_only_its_own_interval() {
    let [first, second] = [0, 1].map(|number| directory::frame(&interval(number)).unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    for written in 0..second.len() - 8 {
        let mut bytes = [&first[..], &second[..written]].concat();
        bytes.resize(first.len() + second.len(), 0);
        fs::write(&file, bytes).unwrap();
        let (samples, notices) = read(file.path(), Reader::default());
        assert_eq!((samples, notices.len()), (vec![1], 1), "{written}");
    }
}

#[test]
fn a_digest_stands_in_only_for_a_whole_file() {
    let root = tempfile::tempdir().unwrap();
    save(root.path(), ROOMY, 0..4);
    save(root.path(), ROOMY, 4..5);
    let sealed = &files(root.path())[0];
    assert!(digest::is_present(&File::open(sealed).unwrap()));
    assert_eq!(
        read(sealed, totals(TimeRange::default())).0,
        [1 + 2 + 3 + 4]
    );

    let (since, until) = (Some(interval(2).start), None);
    assert_eq!(read(sealed, totals(TimeRange { since, until })).0, [3 + 4]);

    let joined = root.path().join("joined");
    fs::write(&joined, fs::read(sealed).unwrap().repeat(2)).unwrap();
    assert_eq!(read(&joined, totals(TimeRange::default())).0, [20]);
}

#[test]
fn keys_that_never_repeat_get_an_empty_digest_and_are_read_in_full() {
    let root = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let cgroups = (0..1000).map(|_| (format!("/{}", random.u64(..)), 1));
    let mut directory = Directory::open(root.path(), "a", ROOMY).unwrap();
    directory.append(&example(0, cgroups)).unwrap();
    drop(directory);
    let path = &files(root.path())[0];
    let length = path.metadata().unwrap().len();
    save(root.path(), ROOMY, 1..2);
    assert_eq!(path.metadata().unwrap().len(), length + 16);
    assert_eq!(read(path, totals(TimeRange::default())).0, [1000]);
}

#[test]
fn many_batches_come_back_in_order() {
    let mut text = Vec::new();
    for number in 0..2000 {
        crate::output::write_json(&mut text, &example(number, [("/a".into(), 1)])).unwrap();
    }
    let mut starts = Vec::new();
    let outcome = Reader::default().read_with(text.as_slice(), 0, 3, &mut |summary| {
        starts.push(summary.start);
        Ok(())
    });
    assert_eq!(outcome.unwrap(), None);
    assert!(starts.len() == 2000 && starts.is_sorted());
}
