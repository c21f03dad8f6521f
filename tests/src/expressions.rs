//! Random filters and samples, with a naive statement of what each filter means.
//!
//! It shares no code with memlens: bit positions are those of `perf_event.h`, and each driver's
//! encoding is listed beside what it stands for.

use fastrand::Rng;

use crate::guest::Access;

/// Nearest first.
const LEVELS: [&str; 9] = [
    "l1",
    "lfb",
    "l2",
    "l3",
    "any_cache",
    "ram",
    "cxl",
    "pmem",
    "io",
];

const fn encode(legacy: u64, number: u64, snoop: u64, remote: u64, hops: u64) -> u64 {
    legacy << 5 | number << 33 | (snoop & 31) << 19 | (snoop >> 5) << 38 | remote << 37 | hops << 43
}

/// A data source without its operation, the level that served it (if known), and its locality.
const SOURCES: [(u64, &str, &str); 16] = [
    (encode(0x00a, 1, 0x02, 0, 0), "l1", "own"),
    (encode(0x00a, 0, 0x01, 0, 0), "l1", "own"),
    (encode(0x012, 12, 0x02, 0, 0), "lfb", "own"),
    (encode(0x022, 2, 0x02, 0, 0), "l2", "own"),
    (encode(0x022, 2, 0x40, 0, 0), "l2", "peer"),
    (encode(0x022, 2, 0x10, 1, 1), "l2", "peer"),
    (encode(0x042, 3, 0x08, 0, 0), "l3", "own"),
    (encode(0x042, 3, 0x10, 0, 0), "l3", "peer"),
    (encode(0x002, 11, 0x20, 1, 0), "any_cache", "remote-node"),
    (encode(0x802, 11, 0x10, 1, 2), "any_cache", "remote-node"),
    (encode(0x082, 0, 0x00, 0, 0), "ram", "own"),
    (encode(0x102, 13, 0x04, 1, 3), "ram", "remote-node"),
    (encode(0x000, 9, 0x01, 0, 0), "cxl", "own"),
    (encode(0x002, 14, 0x08, 1, 0), "pmem", "remote-node"),
    (encode(0x1002, 15, 0x02, 0, 0), "io", "own"),
    (encode(0x001, 15, 0x01, 0, 0), "na", "unknown"),
];

const LATENCIES: [u64; 8] = [0, 1, 30, 31, 199, 200, 201, 65_535];
const ADDRESSES: [u64; 5] = [
    0x1000,
    0x103f,
    0x1040,
    0x7fff_0000_2008,
    0xffff_8880_0000_0040,
];
const PERIODS: [u64; 3] = [1, 1000, 1 << 20];

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub access: Access,
    level: &'static str,
    locality: &'static str,
}

impl Case {
    pub fn random(random: &mut Rng) -> Self {
        let (source, level, locality) = pick(random, &SOURCES);
        let op = pick(random, &[2, 2, 4]);
        let tlb = pick(random, &[0x01, 0x1a, 0x14, 0x0a, 0x12, 0x24]);
        let (lock, blocked) = (random.u64(0..3), pick(random, &[0, 1, 2, 4, 6]));
        let access = Access {
            data_src: source | op | lock << 24 | tlb << 26 | blocked << 40,
            ip: pick(random, &ADDRESSES),
            addr: pick(random, &ADDRESSES),
            weight: pick(random, &LATENCIES),
            ins_lat: pick(random, &LATENCIES),
            retire_lat: pick(random, &LATENCIES),
            period: pick(random, &PERIODS),
            ..Access::default()
        };
        Self {
            access,
            level,
            locality,
        }
    }

    fn bits(&self, shift: u32, width: u32) -> u64 {
        self.access.data_src >> shift & ((1 << width) - 1)
    }

    fn snoop(&self) -> u64 {
        self.bits(19, 5) + 32 * self.bits(38, 2)
    }
}

pub struct Expression {
    pub text: String,
    holds: Box<dyn Fn(&Case) -> bool>,
}

impl Expression {
    /// Has `size` comparisons, each with at most three values.
    pub fn random(random: &mut Rng, size: usize) -> Self {
        Self::joined(random, size, 0)
    }

    pub fn holds(&self, case: &Case) -> bool {
        (self.holds)(case)
    }

    fn new(text: String, holds: impl Fn(&Case) -> bool + 'static) -> Self {
        let holds = Box::new(holds);
        Self { text, holds }
    }

    /// Puts in parentheses only where the precedence calls for them.
    fn joined(random: &mut Rng, size: usize, loosest: usize) -> Self {
        if random.u8(..6) == 0 {
            let inner = Self::joined(random, size, 3);
            return Self::new(format!("!{}", inner.text), move |case| !inner.holds(case));
        }
        if size == 1 {
            return comparison(random);
        }
        let rank = pick(random, &[0, 1, 1, 2]);
        let left_size = random.usize(1..size);
        let left = Self::joined(random, left_size, rank);
        let right = Self::joined(random, size - left_size, rank);
        let text = [&*left.text, &right.text].join([", ", " || ", " && "][rank]);
        let text = if rank < loosest {
            format!("({text})")
        } else {
            text
        };
        match rank {
            1 => Self::new(text, move |case| left.holds(case) || right.holds(case)),
            _ => Self::new(text, move |case| left.holds(case) && right.holds(case)),
        }
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    *random.choice(choices).unwrap()
}

fn comparison(random: &mut Rng) -> Expression {
    match random.u8(..8) {
        0..3 => number(random),
        3 => distance(random),
        _ => name(random),
    }
}

fn relates(left: u64, operator: &str, right: u64) -> bool {
    match operator {
        "==" => left == right,
        "!=" => left != right,
        "<" => left < right,
        "<=" => left <= right,
        ">" => left > right,
        ">=" => left >= right,
        _ => left & right != 0,
    }
}

fn number(random: &mut Rng) -> Expression {
    type Term = (&'static str, &'static [u64], fn(&Case) -> u64);
    let terms: [Term; 11] = [
        ("weight", &LATENCIES, |case| case.access.weight),
        ("weight1", &LATENCIES, |case| case.access.weight),
        ("ins_lat", &LATENCIES, |case| case.access.ins_lat),
        ("retire_lat", &LATENCIES, |case| case.access.retire_lat),
        ("ip", &ADDRESSES, |case| case.access.ip),
        ("addr", &ADDRESSES, |case| case.access.addr),
        ("period", &PERIODS, |case| case.access.period),
        ("mem_op", &[2, 4, 6, 99], |case| case.bits(0, 5)),
        ("mem_snoop", &[2, 16, 31, 32, 64, 128], Case::snoop),
        ("mem_dtlb", &[4, 0x14, 0x1a], |case| case.bits(26, 7)),
        ("mem_hops", &[0, 1, 2, 8], |case| case.bits(43, 3)),
    ];
    let (term, values, read) = pick(random, &terms);
    let operator = pick(random, &["==", "!=", "<", "<=", ">", ">=", "&"]);
    let value = pick(random, values);
    let text = match random.bool() {
        true => format!("{term} {operator} {value}"),
        false => format!("{term}{operator}{value:#x}"),
    };
    let needs_measurement =
        operator.contains(['<', '>']) && term.starts_with(['w', 'i']) && term != "ip";
    Expression::new(text, move |case| {
        relates(read(case), operator, value) && !(needs_measurement && read(case) == 0)
    })
}

fn distance(random: &mut Rng) -> Expression {
    let operator = pick(random, &["<", "<=", ">", ">="]);
    if random.u8(..3) == 0 {
        let hops = random.u64(0..4);
        return Expression::new(format!("hops {operator} {hops}"), move |case| {
            case.bits(43, 3) != 0 && relates(case.bits(43, 3) - 1, operator, hops)
        });
    }
    let rank = random.usize(..LEVELS.len());
    Expression::new(
        format!("mem_lvl {operator} {}", LEVELS[rank]),
        move |case| {
            let served = LEVELS.iter().position(|&level| level == case.level);
            served.is_some_and(|served| relates(served as u64, operator, rank as u64))
        },
    )
}

fn name(random: &mut Rng) -> Expression {
    let terms: [(&str, &[&str]); 10] = [
        ("level", &LEVELS),
        ("mem_lvl", &["na", "l1", "ram"]),
        ("locality", &["own", "peer", "remote-node", "unknown"]),
        ("op", &["load", "store", "na"]),
        (
            "snoop",
            &["na", "none", "hit", "miss", "hitm", "fwd", "peer"],
        ),
        (
            "tlb",
            &["na", "l1_hit", "l2_hit", "l2_miss", "any_miss", "walk"],
        ),
        ("mem_lock", &["na", "locked"]),
        ("blocked", &["na", "by_data", "addr"]),
        ("mem_remote", &["remote"]),
        ("mem_hops", &["hops0", "hops1", "hops2"]),
    ];
    let (term, names) = pick(random, &terms);
    let names: Vec<_> = (0..random.usize(1..4))
        .map(|_| pick(random, names))
        .collect();
    let negated = names.len() == 1 && random.bool();
    let text = match names[..] {
        [name] => format!("{term} {} {name}", if negated { "!=" } else { "==" }),
        _ => format!("{term} in ({})", names.join(", ")),
    };
    let text = if random.u8(..4) == 0 {
        text.to_uppercase()
    } else {
        text
    };
    Expression::new(text, move |case| {
        names.iter().any(|name| is(case, term, name)) != negated
    })
}

fn is(case: &Case, term: &str, name: &str) -> bool {
    let tlb = |bits| case.bits(26, 7) & bits == bits;
    match (term, name) {
        ("level" | "mem_lvl", _) => case.level == name,
        ("locality", _) => case.locality == name,
        ("op", "load") => case.bits(1, 1) == 1,
        ("op", "store") => case.bits(2, 1) == 1,
        ("op", "na") => case.bits(1, 4) == 0,
        ("snoop", "na") => case.snoop() < 2,
        ("snoop", "none") => case.snoop() == 0x02,
        ("snoop", "hit") => case.snoop() == 0x04,
        ("snoop", "miss") => case.snoop() == 0x08,
        ("snoop", "hitm") => case.snoop() == 0x10,
        ("snoop", "fwd") => case.snoop() == 0x20,
        ("snoop", "peer") => case.snoop() == 0x40,
        ("tlb", "na") => tlb(0x01),
        ("tlb", "l1_hit") => tlb(0x0a),
        ("tlb", "l2_hit") => tlb(0x12),
        ("tlb", "l2_miss") => tlb(0x14),
        ("tlb", "any_miss") => tlb(0x04),
        ("tlb", "walk") => tlb(0x20),
        ("mem_lock", "na") => case.bits(24, 2) == 1,
        ("mem_lock", "locked") => case.bits(24, 2) == 2,
        ("blocked", "na") => case.bits(40, 3) < 2,
        ("blocked", "by_data") => case.bits(41, 1) == 1,
        ("blocked", "addr") => case.bits(42, 1) == 1,
        ("mem_remote", _) => case.bits(37, 1) == 1,
        ("mem_hops", _) => format!("hops{}", case.bits(43, 3).wrapping_sub(1)) == name,
        _ => unreachable!("{term} has no value {name}"),
    }
}
