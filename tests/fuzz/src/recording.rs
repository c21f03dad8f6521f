//! perf.data: any bytes give an error, or summaries that account for every sample.

use memlens_tests::perfdata::spe::{Operation, packets};
use memlens_tests::perfdata::{Compression, Event, Machine, Recording, Sample, sampled};

use crate::Target;
use crate::report::{Queries, check_recording, choose, query};

pub const TARGET: Target = Target {
    name: "recording",
    seeds,
    check,
};

static QUERIES: Queries<5> = Queries::new(|| {
    [
        "--filter=weight>0",
        "--by=comm,stack,mapping,node,mem_node,page",
        "--contention",
        "-I 1ms --by=symbol,cgroup,data_symbol",
        "-I 1ms --pid=100 --cpu=0 --unweighted",
    ]
    .map(query)
});

fn check(input: &[u8]) -> bool {
    input.starts_with(b"PERFILE2") && check_recording(input, choose(&*QUERIES, input))
}

fn seeds() -> Vec<Vec<u8>> {
    let everything = Event {
        read_format: 0x1f,
        ..Event::loads().sampling((1 << 25) - 1 - sampled::WEIGHT)
    };
    let mut plain = Recording::new(Machine::skylake(), [everything.clone(), everything]);
    let mut spe = Recording::spe(&[0x410f_d0c0; 2]);
    for recording in [&mut plain, &mut spe] {
        recording.cgroup(0, 1, "/a").fork(1, 1, 100, 100);
        recording.exec(2, 100, "a").lost(3, 4);
        recording.mmap(3, 100, 0x40_0000, 0x2000, "/none/bin/a");
        recording.switch(4, 0, 0, 100, 100);
    }
    for (time, cpu) in [(5, 0), (2_000_000, 1), (9_000_000, 0)] {
        let sample = Sample {
            time,
            cpu,
            ..Sample::default()
        };
        plain.sample(&sample).round();
        let trace = packets(&[Operation::default(); 2]);
        spe.aux(time, cpu, [0, 24, 5]).trace(cpu, 0, &trace).round();
    }
    let mut seeds = Vec::new();
    for form in [plain.compressed(Compression::Padded, 400), plain, spe] {
        seeds.push(form.pipe());
        // Bytes after the end of a file choose the query.
        seeds.extend((0..QUERIES.len()).map(|more| [form.file(), vec![0; more]].concat()));
    }
    seeds
}
