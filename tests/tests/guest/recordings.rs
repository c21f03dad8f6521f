//! Samples from real hardware, replayed through the test PMU and the eBPF program.

use std::collections::BTreeMap;

use memlens_tests::guest::{Access, BothKernels, Guest, Kernel, lines};
use memlens_tests::recordings::{MEMORY, Recorded, samples};
use memlens_tests::summary::{assert_accounted, counter, totals};

static GUESTS: BothKernels = BothKernels::new(guest);

fn guest(kernel: Kernel) -> Guest {
    let mut guest = Guest::new(kernel);
    for name in MEMORY {
        let samples = samples(name);
        for cpu in 0..2 {
            let here = samples.iter().filter(|it| it.cpu.unwrap_or(0) % 2 == cpu);
            guest = guest.file(&format!("{name}.{cpu}"), lines(here.map(Access::from)));
        }
        let script = format!(
            "pmu skylake
            start memlens -F 1000 --ldlat 3 --by data_src -I 50ms --format json
            workload fire {name}.0 {name}.1
            finish"
        );
        guest = guest.step(name, &script);
    }
    guest
}

#[test]
#[ignore = "needs QEMU"]
fn every_data_source_has_its_recorded_count_weight_and_period() {
    for (_, outputs) in GUESTS.each() {
        for name in MEMORY {
            let samples = samples(name);
            let expected = |measure: fn(&Recorded) -> u64| {
                let mut sums = BTreeMap::new();
                for sample in &samples {
                    *sums.entry(format!("{:#x}", sample.data_src)).or_default() += measure(sample);
                }
                sums
            };
            let summaries = outputs.step(name).json_lines();
            let found = |pointer| totals(&summaries, "data_src", pointer);

            assert_accounted(&summaries);
            assert_eq!(counter(&summaries, "seen"), samples.len() as u64, "{name}");
            assert_eq!(found("/samples"), expected(|_| 1), "{name}");
            assert_eq!(found("/weight/sum"), expected(|it| it.weight), "{name}");
            if samples[0].period.is_some() {
                assert_eq!(
                    found("/events"),
                    expected(|it| it.period.unwrap()),
                    "{name}"
                );
            }
        }
    }
}
