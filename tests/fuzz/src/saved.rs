//! Saved summaries: any bytes give an error, or summaries that merge, show and save again.

use crate::Target;
use crate::report::{Queries, assert_saves, choose, query, read, show};

pub const TARGET: Target = Target {
    name: "saved",
    seeds,
    check,
};

const SAMPLE: &[u8] = include_bytes!("../../data/saved-format-1.jsonl");

static QUERIES: Queries<5> = Queries::new(|| {
    [
        "",
        "--by=level,host --unweighted",
        "-I 1m",
        "--filter=level!=l2 --cgroup-depth=1",
        "--by=unit",
    ]
    .map(query)
});

fn check(input: &[u8]) -> bool {
    let query = choose(&*QUERIES, input);
    let outcomes = [1, 2].map(|copies| read(input, copies, query));
    for summary in outcomes.iter().flatten().flatten() {
        show(summary, query.view, input);
        assert_saves(summary);
    }
    outcomes[0].is_ok()
}

fn seeds() -> Vec<Vec<u8>> {
    // Blank lines choose the query.
    let padded = |lines| [SAMPLE, &b"\n".repeat(lines)].concat();
    let compressed = zstd::encode_all(SAMPLE, 3).unwrap();
    (0..QUERIES.len()).map(padded).chain([compressed]).collect()
}
