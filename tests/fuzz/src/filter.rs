//! Filters and cgroup patterns: any text gives an error, or a program whose negation is its
//! complement.

use memlens::cgroup::Selection;
use memlens::filter::Filter;
use memlens::summary::Source;
use memlens_common::{Field, PartSet, Sample};
use memlens_tests::perfdata::{L1_LOAD, L1_STORE, NO_SOURCE, RAM_LOAD};

use crate::{Target, text_seeds};

pub const TARGET: Target = Target {
    name: "filter",
    seeds,
    check,
};

fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input).into_owned();
    let names = [text.clone()];
    Selection::new(&names, &[], &[], None).ok();
    Selection::new(&[], &[], &names, None).ok();
    let Ok(filter) = Filter::parse(&text) else {
        return false;
    };
    let source = Source {
        latencies: PartSet(0b111),
        ..Source::default()
    };
    let program = filter.program(&[&source], "db1");
    // One more level of nesting can be past the limit.
    if let Ok(negated) = Filter::parse(&format!("!({text})")) {
        let negated = negated.program(&[&source], "db1");
        for data_src in [L1_LOAD, RAM_LOAD, L1_STORE, NO_SOURCE] {
            let mut sample = Sample::default();
            sample.words.fill(data_src % 300);
            sample[Field::DataSrc] = data_src;
            assert_ne!(program.accepts(&sample), negated.accepts(&sample));
        }
    }
    true
}

fn seeds() -> Vec<Vec<u8>> {
    text_seeds(&[
        "weight > 200 && level in (ram, cxl) && locality == remote-node",
        "op == load, snoop == hitm || snoop == peer",
        "unit == nginx.service && !(comm == \"java\")",
        "mem_lvl == l3, mem_dtlb != l1_hit, ip >= 0xffff0000",
        "ins_lat >= 10 || (pid != 7 && cpu < 3)",
        "cgroup == '/a/b' || host == db1 || event == loads",
        "weight>1",
    ])
}
