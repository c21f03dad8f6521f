//! Seeded mutation of whole recordings: any bytes give a result or an error, and soon.

use std::io::{Seek, Write};

use clap::Parser;
use fastrand::Rng;
use memlens_tests::perfdata::spe::{Operation, packets};
use memlens_tests::perfdata::{self, Compression, Event, Machine, Sample, sampled};

use memlens::cli::{FilterOptions, GroupingOptions, TaskOptions};
use memlens::input::Query;
use memlens::recording::{LEAD_BYTES, Recording};
use memlens::view::{Report, View};

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    grouping: GroupingOptions,
    #[command(flatten)]
    filtering: FilterOptions,
}

fn seeds() -> Vec<Vec<u8>> {
    let everything = Event {
        read_format: 0x1f,
        ..Event::loads().sampling((1 << 25) - 1 - sampled::WEIGHT)
    };
    let mut plain = perfdata::Recording::new(Machine::skylake(), [everything.clone(), everything]);
    let mut spe = perfdata::Recording::spe(&[0x410f_d0c0; 2]);
    for recording in [&mut plain, &mut spe] {
        recording
            .cgroup(0, 1, "/a")
            .fork(1, 1, 100, 100)
            .exec(2, 100, "a")
            .lost(3, 4);
        recording
            .mmap(3, 100, 0x40_0000, 0x2000, "/none/bin/a")
            .switch(4, 0, 0, 100, 100);
    }
    for (time, cpu) in [(5, 0), (2_000_000, 1), (9_000_000, 0)] {
        plain
            .sample(&Sample {
                time,
                cpu,
                ..Sample::default()
            })
            .round();
        spe.aux(time, cpu, [0, 24, 5])
            .trace(cpu, 0, &packets(&[Operation::default(); 2]))
            .round();
    }
    let forms = [plain.compressed(Compression::Padded, 400), plain, spe];
    forms.iter().flat_map(|it| [it.file(), it.pipe()]).collect()
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(LEAD_BYTES..bytes.len());
    let extremes = [
        0,
        1,
        8,
        0xffff,
        1 << 31,
        u32::MAX.into(),
        1 << 63,
        u64::MAX - 7,
        u64::MAX,
    ];
    match random.u8(..8) {
        0 => bytes.truncate(at + 1),
        1 | 2 => bytes[at] ^= 1 << random.u8(..8),
        3 => bytes[at] = random.u8(..),
        _ => {
            let (value, width) = (random.choice(extremes).unwrap(), 2 << random.u8(..3));
            let field = bytes[at / width * width..].iter_mut().take(width);
            field
                .zip(value.to_le_bytes())
                .for_each(|(to, from)| *to = from);
        }
    }
}

#[test]
fn mutated_recordings_give_a_result_or_an_error() {
    let rounds = std::env::var("MEMLENS_MUTATIONS").map_or(3000, |it| it.parse().unwrap());
    let view = View {
        overview: false,
        top: None,
    };
    let queries = [
        "--filter=weight>0",
        "--by=comm,stack,mapping,node,mem_node,page",
        "--contention",
    ];
    let queries = queries.map(|option| {
        let options = Options::parse_from(["", option]);
        Query::new(
            &options.grouping,
            &options.filtering,
            &TaskOptions::default(),
            view,
        )
        .unwrap()
    });
    let (seeds, mut file) = (seeds(), tempfile::tempfile().unwrap());
    let mut read = 0;
    for round in 0..rounds {
        let mut random = Rng::with_seed(round);
        let mut bytes = random.choice(&seeds).unwrap().clone();
        (0..random.u8(1..5)).for_each(|_| mutate(&mut bytes, &mut random));
        file.rewind().and_then(|()| file.set_len(0)).unwrap();
        file.write_all(&bytes).unwrap();
        let query = Query {
            interval: random.bool().then_some(std::time::Duration::from_millis(1)),
            ..random.choice(&queries).unwrap().clone()
        };
        let recording = Recording::open(file.try_clone().unwrap(), &bytes[..LEAD_BYTES], None);
        let outcome = recording.and_then(|recording| {
            recording.summarize(&query, &mut |summary| {
                let it = summary.samples;
                assert_eq!(
                    it.seen,
                    it.not_memory + it.filtered + it.aggregated + it.overflowed
                );
                memlens::output::text::write(&mut std::io::sink(), &Report::new(&summary, view))?;
                Ok(memlens::output::write_json(&mut std::io::sink(), &summary)?)
            })
        });
        read += u64::from(outcome.is_ok());
    }
    // Otherwise the mutations would be testing only the first check.
    assert!(
        (rounds / 2..rounds).contains(&read),
        "{read} of {rounds} were read"
    );
}
