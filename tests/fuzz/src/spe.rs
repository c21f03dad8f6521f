//! Arm SPE packets: any bytes decode, and to the same records wherever the buffer wraps.

use memlens::spe::decoder::Decoder;
use memlens_tests::perfdata::Recording;
use memlens_tests::perfdata::spe::{Kind, Operation, packets};

use crate::Target;
use crate::report::{Queries, check_recording, choose, query};

pub const TARGET: Target = Target {
    name: "spe",
    seeds,
    check,
};

/// Neoverse N1, AmpereOne, HiSilicon's HIP09, and a core whose data sources are unknown.
const CORES: [u64; 4] = [0x410f_d0c0, 0xc00f_ac30, 0x480f_d020, 0x410f_0000];

static QUERIES: Queries<3> = Queries::new(|| {
    [
        "--latency=issue_lat",
        "--contention",
        "-I 1s --by=data_src,pid,ip,page",
    ]
    .map(query)
});

fn check(input: &[u8]) -> bool {
    let decode = |piece_bytes: usize| {
        let (mut decoder, mut operations) = (Decoder::default(), Vec::new());
        for piece in input.chunks(piece_bytes) {
            decoder.feed(piece, |operation| operations.push(*operation));
        }
        (operations, decoder.damage)
    };
    let whole = decode(usize::MAX);
    for piece_bytes in [1, 7, 64] {
        assert_eq!(decode(piece_bytes), whole, "in pieces of {piece_bytes}");
    }
    let mut recording = Recording::spe(&[*choose(&CORES, input); 2]);
    recording.switch(4, 0, 0, 100, 100).trace(0, 0, input);
    check_recording(&recording.file(), choose(&*QUERIES, input))
}

fn seeds() -> Vec<Vec<u8>> {
    let store = Operation {
        kind: Kind::Store,
        context: Some(100),
        ..Operation::default()
    };
    let trace = packets(&[Operation::default(), store, Operation::default()]);
    // Padding chooses the core and the query.
    let choices = CORES.len() * QUERIES.len();
    let padded = |padding| [trace.clone(), vec![0; padding]].concat();
    (0..choices).map(padded).collect()
}
