//! Each vendor's samples are counted exactly, from four CPUs at once and across many intervals.

use std::collections::BTreeMap;

use memlens_tests::guest::source::{LOAD, STORE, amd, intel, power};
use memlens_tests::guest::{Access, BothKernels, Guest, Kernel, lines};
use memlens_tests::summary::{assert_accounted, counter, rows, totals};

const CPUS: u64 = 4;
const ROUNDS: u64 = 12;
const PASSES: u64 = 2;
/// Their loads and stores are multiplexed, so the estimates of events are scaled up.
const TAKING_TURNS: [&str; 2] = ["power9", "power10"];

/// A model, and what its driver really measures.
struct Vendor {
    model: &'static str,
    sources: fn(Kernel) -> Vec<u64>,
    /// Whether a sample of this source has a latency.
    timed: fn(u64) -> bool,
    /// How many weight parts are valid on Linux 6.1 and on 6.12.
    parts: [usize; 2],
}

const fn vendor(
    model: &'static str,
    sources: fn(Kernel) -> Vec<u64>,
    timed: fn(u64) -> bool,
    parts: [usize; 2],
) -> Vendor {
    Vendor {
        model,
        sources,
        timed,
        parts,
    }
}

const VENDORS: [Vendor; 10] = [
    vendor("skylake", older_intel, is_load, [1, 1]),
    vendor("icelake", older_intel, is_load, [1, 1]),
    vendor("sapphirerapids", newer_intel, |_| true, [2, 2]),
    vendor("graniterapids", newer_intel, |_| true, [2, 3]),
    vendor("alderlake", newer_intel, |_| true, [2, 2]),
    vendor("zen4", ibs, is_load_beyond_l1, [2, 2]),
    vendor("zen5", ibs, is_load_beyond_l1, [2, 2]),
    vendor("power8", older_power, |_| true, [1, 1]),
    vendor("power9", older_power, |_| true, [1, 1]),
    vendor("power10", newer_power, |_| true, [3, 3]),
];

fn is_load(source: u64) -> bool {
    source & LOAD != 0
}

fn is_load_beyond_l1(source: u64) -> bool {
    is_load(source) && source as u32 != (LOAD | amd::L1_HIT) as u32
}

fn intel_loads() -> Vec<u64> {
    use intel::*;
    let levels = [FILL_BUFFER, L2_HIT, L3_HIT, L3_HITM, LOCAL_RAM, REMOTE_RAM];
    levels.map(|level| level | PLAIN_LOAD).to_vec()
}

fn older_intel(_: Kernel) -> Vec<u64> {
    [intel_loads(), vec![intel::OLD_STORE]].concat()
}

fn newer_intel(_: Kernel) -> Vec<u64> {
    use intel::*;
    let blocked = LOAD | L1_HIT | TLB_MISS | BLOCKED_BY_DATA | BLOCKED_BY_ADDRESS;
    [intel_loads(), vec![blocked, STORE | L2_HIT | TLB_HIT]].concat()
}

/// The last source is an instruction that neither loads nor stores.
fn ibs(kernel: Kernel) -> Vec<u64> {
    use amd::*;
    let loads = [L1_HIT, L2_HIT, L3_HIT, LOCAL_RAM, REMOTE_RAM, REMOTE_HITM];
    let sources = loads.map(|level| level | LOAD).into_iter();
    let sources = sources.chain([STORE | L1_HIT]).map(|source| match kernel {
        Kernel::Linux6_1 => on_linux_6_1(source),
        _ => source,
    });
    sources.chain([0]).collect()
}

fn power_with(memory: [u64; 2]) -> Vec<u64> {
    use power::*;
    let levels = [L1_HIT, L2_HIT, L3_HIT, OTHER_CORE_HITM].into_iter();
    let loads = levels.chain(memory).map(|level| level | LOAD);
    loads.chain([STORE | L2_HIT]).collect()
}

fn older_power(_: Kernel) -> Vec<u64> {
    use power::*;
    power_with([LOCAL_RAM_BEFORE_POWER10, REMOTE_RAM_BEFORE_POWER10])
}

fn newer_power(_: Kernel) -> Vec<u64> {
    power_with([power::LOCAL_RAM, power::REMOTE_RAM])
}

/// One CPU's round. Loads come first, since on POWER each change of op waits for a counter.
fn scenario(vendor: &Vendor, kernel: Kernel, cpu: u64) -> Vec<Access> {
    let mut random = fastrand::Rng::with_seed(cpu);
    let sources = (vendor.sources)(kernel);
    let mut accesses: Vec<_> = (0..60)
        .map(|_| Access {
            data_src: *random.choice(&sources).unwrap(),
            addr: 0x7000 + random.u64(..0x1000),
            weight: random.u64(31..60_000),
            ins_lat: random.u64(1..2048),
            retire_lat: random.u64(1..2048),
            period: random.u64(10..100_000) * 16,
            ..Access::default()
        })
        .collect();
    accesses.sort_by_key(|access| !is_load(access.data_src));
    accesses
}

static GUESTS: BothKernels = BothKernels::new(guest);

fn guest(kernel: Kernel) -> Guest {
    let mut guest = Guest::new(kernel).cpus(CPUS);
    for vendor in &VENDORS {
        let model = vendor.model;
        for cpu in 0..CPUS {
            let accesses = scenario(vendor, kernel, cpu);
            guest = guest.file(&format!("{model}.{cpu}"), lines(accesses));
        }
        let start =
            format!("pmu {model}; start memlens -F 1000 --by data_src -I 20ms --format json");
        // However slow the guest is, an interval ends between one pass and the next.
        let rounds = ROUNDS / PASSES;
        let script = format!(
            r#"{start} >intervals
            grown() {{ [ "$(wc -l <intervals)" -gt "$1" ]; }}
            for pass in $(seq {PASSES}); do
                workload fire {model}.* --rounds {rounds} --pause-ms 25
                await grown $(($(wc -l <intervals) + 1))
            done
            finish; cat intervals"#
        );
        guest = guest.step(model, &script);
        if TIMED_MODELS.contains(&model) {
            let timer = format!("timer 400 {model}.0; sleep 1.5; stop_timer");
            guest = guest.step(
                &format!("{model}-timer"),
                &format!("{start}; {timer}; finish"),
            );
        }
    }
    guest
}

fn check(model: &str) {
    let vendor = VENDORS.iter().find(|it| it.model == model).unwrap();
    for (kernel, outputs) in GUESTS.each() {
        let accesses = (0..CPUS).flat_map(|cpu| scenario(vendor, kernel, cpu));
        let (memory, others): (Vec<_>, Vec<_>) = accesses.partition(|it| it.data_src != 0);
        let expected = |measure: &dyn Fn(&Access) -> u64| {
            let mut sums = BTreeMap::new();
            for access in &memory {
                let sum: &mut u64 = sums.entry(format!("{:#x}", access.data_src)).or_default();
                *sum += ROUNDS * measure(access);
            }
            sums
        };
        let summaries = outputs.step(model).json_lines();
        let found = |pointer: &str| totals(&summaries, "data_src", pointer);

        assert_accounted(&summaries);
        let busy = summaries.iter().filter(|it| !rows(it).is_empty());
        assert!(
            busy.count() as u64 >= PASSES,
            "no interval boundary was crossed"
        );
        assert_eq!(
            counter(&summaries, "not_memory"),
            ROUNDS * others.len() as u64
        );
        assert_eq!(found("/samples"), expected(&|_| 1));
        let periods = expected(&|it| it.period);
        if TAKING_TURNS.contains(&model) {
            let scaled: u64 = found("/events").values().sum();
            assert!(
                scaled > periods.values().sum(),
                "waiting was not made up for"
            );
        } else {
            assert_eq!(found("/events"), periods);
        }

        let valid_parts = vendor.parts[usize::from(kernel == Kernel::Linux6_12)];
        for (index, part) in ["weight", "ins_lat", "retire_lat"].iter().enumerate() {
            let count = |it: &Access| u64::from(index < valid_parts && (vendor.timed)(it.data_src));
            let sum = |it: &Access| count(it) * [it.weight, it.ins_lat, it.retire_lat][index];
            assert_eq!(found(&format!("/{part}/count")), expected(&count), "{part}");
            assert_eq!(found(&format!("/{part}/sum")), expected(&sum), "{part}");
        }
    }
}

macro_rules! exact_on {
    ($($model:ident)*) => {$(
        #[test]
        #[ignore = "needs QEMU"]
        fn $model() {
            check(stringify!($model));
        }
    )*};
}

exact_on!(skylake icelake sapphirerapids graniterapids alderlake zen4 zen5 power8 power9 power10);

const TIMED_MODELS: [&str; 3] = ["sapphirerapids", "zen4", "power8"];

#[test]
#[ignore = "needs QEMU"]
fn interrupts_in_the_middle_of_drains_are_counted_once() {
    for (_, outputs) in GUESTS.each() {
        for step in TIMED_MODELS.map(|model| format!("{model}-timer")) {
            let summaries = outputs.step(&step).json_lines();
            let delivered = [outputs.stats(&step)];
            assert_accounted(&summaries);
            assert!(counter(&summaries, "seen") > 100, "{step} barely ran");
            assert_eq!(
                counter(&summaries, "seen"),
                delivered[0]["delivered"],
                "{step}"
            );
            assert_eq!(delivered[0]["blinded"], 0, "{step}");
            for measure in ["/samples", "/events"] {
                let mut expected = totals(&delivered, "data_src", measure);
                expected.remove("0x0");
                assert_eq!(totals(&summaries, "data_src", measure), expected, "{step}");
            }
        }
    }
}
