//! Random filters over random samples: the loaded kernel program against a naive reference.

use std::collections::BTreeSet;
use std::fs;

use fastrand::Rng;
use memlens_common::{Field, Sample};
use memlens_tests::expressions::{Case, Expression};
use memlens_tests::summary::{assert_accounted, counter, key, rows};
use memlens_tests::{Run, memlens};

const SAMPLES: usize = 300;
const EXPRESSIONS: u64 = 120;

/// Its tid tells it from the others.
fn sample(index: usize, case: &Case) -> Sample {
    let mut sample = Sample::default();
    for (field, value) in [
        (Field::Tid, index as u64),
        (Field::DataSrc, case.access.data_src),
        (Field::Ip, case.access.ip),
        (Field::Addr, case.access.addr),
        (Field::Period, case.access.period),
        (Field::Weight, case.access.weight),
        (Field::InstructionLatency, case.access.ins_lat),
        (Field::RetireLatency, case.access.retire_lat),
    ] {
        sample[field] = value;
    }
    sample
}

#[test]
#[ignore = "needs root"]
fn the_kernel_program_agrees_with_a_naive_reference() {
    let mut random = Rng::with_seed(1);
    let cases: Vec<_> = (0..SAMPLES).map(|_| Case::random(&mut random)).collect();
    let samples = cases
        .iter()
        .enumerate()
        .map(|(index, case)| sample(index, case));
    let bytes: Vec<_> = samples
        .flat_map(|it| it.words)
        .flat_map(u64::to_ne_bytes)
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();

    let mut telling = 0;
    for seed in 0..EXPRESSIONS {
        let mut random = Rng::with_seed(seed);
        let size = [1, 2, 3, 5, 8, 21][seed as usize % 6];
        let expression = Expression::random(&mut random, size);
        let mut command = memlens();
        command
            .arg("replay")
            .arg(file.path())
            .args(["--by", "tid", "--format", "json"]);
        let summary = [command.args(["--filter", &expression.text]).run().json()];

        let kept = rows(&summary[0])
            .iter()
            .map(|row| key(row, "tid").parse().unwrap());
        let kept: BTreeSet<usize> = kept.collect();
        for (index, case) in cases.iter().enumerate() {
            let (actual, expected) = (kept.contains(&index), expression.holds(case));
            assert_eq!(
                actual, expected,
                "seed {seed}: {} on {case:x?}",
                expression.text
            );
        }
        assert_accounted(&summary);
        assert_eq!(counter(&summary, "filtered") as usize, SAMPLES - kept.len());
        telling += u64::from((1..SAMPLES).contains(&kept.len()));
    }
    assert!(
        telling > EXPRESSIONS * 3 / 4,
        "only {telling} filters told samples apart"
    );
}
