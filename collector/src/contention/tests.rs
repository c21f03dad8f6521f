//! Known patterns of sharing, through the aggregator.

use std::time::{Duration, UNIX_EPOCH};

use memlens_common::{Field, Part, PartSet, Sample};

use super::{Contention, Sharing};
use crate::recording::sideband::{Change, Mmap, Sideband, Task};
use crate::saved::Merger;
use crate::summary::json::SummaryJson;
use crate::summary::{Aggregator, Counters, Facet, Names, Source, Summary};

// As Intel reports them, and a peer snoop as perf makes it of Arm SPE.
const HITM: u64 = 0x106_6880_0842;
const REMOTE_HITM: u64 = 0x136_6880_0042;
const LOCKED_HITM: u64 = HITM | 2 << 24;
const LOAD: u64 = 0x102_6810_0142;
const STORE: u64 = 0x1e_0508_0144;
const PEER: u64 = 0x84_0000_0442;

const LINE: u64 = 0x7000;

struct Run {
    aggregator: Aggregator,
    names: Names,
    pid: u64,
    physical: u64,
}

impl Run {
    fn new() -> Self {
        let aggregator = Aggregator::new(&[], Part::Weight, 100).with_contention(true);
        Self {
            aggregator,
            names: Names::default(),
            pid: 1,
            physical: 0,
        }
    }

    fn add(&mut self, tid: u64, data_src: u64, address: u64, count: u64) {
        let mut sample = Sample::default();
        (sample[Field::Pid], sample[Field::Tid], sample[Field::Cpu]) = (self.pid, tid, tid);
        (sample[Field::Addr], sample[Field::PhysAddr]) = (address, self.physical);
        (
            sample[Field::DataSrc],
            sample[Field::Ip],
            sample[Field::Time],
        ) = (data_src, 0x40_1000, 9);
        (sample[Field::Period], sample[Field::Weight]) = (10 * tid, 100);
        for _ in 0..count {
            self.aggregator
                .add_sample(0, &sample, PartSet::EMPTY.with(Part::Weight), &[]);
        }
        if self.aggregator.is_full() {
            self.aggregator.flush(&mut self.names);
        }
    }

    fn summary_of(&mut self, reports: &[Facet]) -> Summary {
        let source = Source {
            event: "all".into(),
            reports: reports.into(),
            ..Source::default()
        };
        let (counters, names) = (Counters::default(), &mut self.names);
        self.aggregator
            .finish(names, vec![source], counters, UNIX_EPOCH, Duration::ZERO)
    }

    fn summary(&mut self) -> Summary {
        self.summary_of(&[Facet::Snoop, Facet::Address])
    }

    fn finish(&mut self) -> Contention {
        Contention::clone(&self.summary().contention.unwrap())
    }
}

/// Each access is a thread, a data source, an offset and a count.
#[track_caller]
fn check(accesses: &[(u64, u64, u64, u64)], expected: Sharing) {
    let mut run = Run::new();
    for &(tid, data_src, offset, count) in accesses {
        run.add(tid, data_src, LINE + offset, count);
    }
    assert_eq!(run.finish().lines[0].sharing(), expected);
}

#[test]
fn counters_side_by_side_share_falsely() {
    for snoop in [HITM, REMOTE_HITM, PEER] {
        check(
            &[
                (1, STORE, 0, 20),
                (1, snoop, 0, 20),
                (2, STORE, 8, 20),
                (2, snoop, 8, 20),
            ],
            Sharing::False,
        );
    }
}

#[test]
fn a_constant_beside_a_counter_shares_falsely() {
    check(
        &[
            (1, STORE, 0, 20),
            (1, LOAD, 8, 5),
            (2, HITM, 8, 20),
            (3, HITM, 8, 20),
        ],
        Sharing::False,
    );
}

#[test]
fn a_message_or_a_lock_is_truly_shared() {
    check(&[(1, STORE, 0, 20), (2, HITM, 0, 20)], Sharing::True);
    check(
        &[(1, LOCKED_HITM, 0, 20), (2, LOCKED_HITM, 0, 20)],
        Sharing::True,
    );
    // A rarely sampled field that the lock protects does not change that.
    check(
        &[
            (1, LOCKED_HITM, 0, 90),
            (2, LOCKED_HITM, 0, 90),
            (1, HITM, 8, 5),
        ],
        Sharing::True,
    );
}

#[test]
fn a_lock_beside_private_data_is_both() {
    check(
        &[
            (1, LOCKED_HITM, 0, 20),
            (2, LOCKED_HITM, 0, 20),
            (3, HITM, 8, 20),
        ],
        Sharing::Mixed,
    );
}

#[test]
fn too_little_evidence_gives_no_verdict() {
    check(&[(1, STORE, 0, 50), (2, HITM, 0, 3)], Sharing::Unknown);
    // No writer was sampled.
    check(&[(1, HITM, 0, 50), (2, HITM, 8, 50)], Sharing::Unknown);
    // One thread that moves between CPUs.
    check(&[(1, STORE, 0, 50), (1, HITM, 8, 50)], Sharing::Unknown);
    // With one sample at each offset, every offset looks private.
    let scattered: Vec<_> = (0..16).map(|at| (1 + at % 2, HITM, 4 * at, 1)).collect();
    check(
        &[&scattered[..], &[(3, STORE, 1, 9)]].concat(),
        Sharing::Unknown,
    );
}

#[test]
fn a_line_counts_each_kind_and_what_came_before_its_first_hitm() {
    let mut run = Run::new();
    for (tid, data_src, count) in [
        (1, STORE, 7),
        (1, LOAD, 5),
        (2, HITM, 3),
        (2, REMOTE_HITM, 2),
        (2, PEER, 1),
    ] {
        run.add(tid, data_src, LINE + 8, count);
    }
    run.add(1, LOAD, LINE + 64, 17);
    let contention = run.finish();
    let [line] = &contention.lines[..] else {
        panic!("{contention:?}")
    };
    let it = line.counts;
    assert_eq!(
        [
            it.hitm,
            it.local_hitm,
            it.remote_hitm,
            it.peer,
            it.loads,
            it.stores
        ],
        [5, 3, 2, 1, 11, 7]
    );
    assert_eq!(
        (
            line.offsets[0].offset,
            &line.offsets[0].cpus[..],
            line.partial
        ),
        (8, &[1, 2][..], false)
    );
    // The second thread's samples have twice the period.
    assert_eq!(contention.latency_share(&it, false), Some(0.5));
    assert_eq!(contention.latency_share(&it, true), Some(11.0 / 28.0));
}

/// One process writes and another reads, at these addresses and in mappings of this name.
fn between_processes(addresses: [u64; 2], physical: [u64; 2], mapping: &str) -> Vec<Sharing> {
    let mut run = Run::new();
    for (index, data_src) in [STORE, HITM].into_iter().enumerate() {
        let (pid, start) = (index as u32 + 1, addresses[index]);
        let (task, path) = (Task { pid, tid: pid }, mapping.into());
        let change = Change::Mmap(
            Mmap {
                task,
                start,
                length: 64,
                path,
                ..Mmap::default()
            }
            .into(),
        );
        run.names.code.apply(&Sideband {
            time: 1,
            cpu: None,
            current: None,
            change,
        });
        (run.pid, run.physical) = (pid.into(), physical[index]);
        run.add(pid.into(), data_src, start, 20);
    }
    run.finish()
        .lines
        .iter()
        .map(|line| line.sharing())
        .collect()
}

#[test]
fn processes_share_a_line_only_by_its_physical_address() {
    let shm = "/dev/shm/queue";
    assert_eq!(
        between_processes([LINE, 0x9000], [0x1000; 2], shm),
        [Sharing::True]
    );
    assert_eq!(
        between_processes([LINE; 2], [0x1000, 0x2000], shm),
        [Sharing::Unknown]
    );
    assert_eq!(
        between_processes([LINE; 2], [0; 2], shm),
        [Sharing::Unknown]
    );
    // A private page that one process freed and the other was given.
    assert_eq!(
        between_processes([LINE; 2], [0x1000; 2], "//anon"),
        [Sharing::Unknown]
    );
    assert_eq!(between_processes([!63; 2], [0; 2], ""), [Sharing::True]);
}

#[test]
fn a_late_line_is_found_among_many_and_the_totals_stay_exact() {
    let mut run = Run::new();
    for line in 1..=150_000 {
        run.add(
            1,
            if line % 2 == 0 { HITM } else { STORE },
            LINE + 64 * line,
            2,
        );
        if line > 110_000 && line % 100 == 0 {
            run.add(1, STORE, LINE, 1);
            run.add(2, HITM, LINE, 1);
        }
    }
    let contention = run.finish();
    let first = &contention.lines[0];
    assert_eq!(
        (first.address, first.counts.hitm, first.sharing()),
        (LINE, 400, Sharing::True)
    );
    assert!(first.partial && contention.lines.len() == Contention::MAX_LINES);
    assert_eq!(
        (contention.totals.hitm, contention.totals.stores),
        (150_400, 150_400)
    );
}

fn saved(summary: &Summary) -> Summary {
    let text = serde_json::to_string(&SummaryJson::from(summary)).unwrap();
    serde_json::from_str::<SummaryJson>(&text)
        .unwrap()
        .try_into()
        .unwrap()
}

#[test]
fn saved_intervals_merge_to_what_one_long_interval_gives() {
    let (mut whole, mut part, mut merger) = (Run::new(), Run::new(), Merger::default());
    for tid in 1..=3 {
        for run in [&mut whole, &mut part] {
            run.add(tid, HITM, LINE + 8 * tid, 6);
            run.add(tid, STORE, LINE + 8 * tid, 4);
            run.add(tid, PEER, LINE + 64, tid);
        }
        let summary = part.summary();
        assert_eq!(
            summary.contention.as_ref().unwrap().lines[0].sharing(),
            Sharing::Unknown
        );
        merger.add(saved(&summary)).unwrap();
    }
    let merged = merger.finish().unwrap().contention.unwrap();
    assert_eq!(*merged, whole.finish());
    assert_eq!(merged.lines[0].sharing(), Sharing::False);
}

#[test]
fn lines_of_different_hosts_stay_apart() {
    let of_host = |host: &str| {
        let mut run = Run::new();
        (run.names.host, run.physical) = (host.into(), 0x1000);
        run.add(1, HITM, LINE, 1);
        run.finish()
    };
    let mut merged = of_host("a");
    merged.merge(&of_host("b"));
    assert_eq!(merged.lines.len(), 2);
}

#[test]
fn unsupported_is_not_zero() {
    let mut run = Run::new();
    for (reports, lines, note) in [
        (&[Facet::Address][..], "null", "Contention is unsupported"),
        (
            &[Facet::Address, Facet::Snoop],
            "[]",
            "No contended cache line",
        ),
    ] {
        run.add(1, LOAD, LINE, 1);
        let summary = saved(&run.summary_of(reports));
        let json = serde_json::to_string(&SummaryJson::from(&summary)).unwrap();
        assert!(json.contains(&format!("\"contention\":{lines},")), "{json}");
        assert!(
            crate::view::notes(&summary)
                .iter()
                .any(|it| it.starts_with(note))
        );
    }
}
