//! The names that terms about the data source are compared with, and the tests they stand for.

use memlens_common::data_src::{blocked, lock, op, region, remote, snoop, snoopx, tlb};
use memlens_common::{DataSrc, Field, Level, Locality};

use super::condition::Condition;
use super::syntax::Operator;

/// Each value's spellings, ours first.
pub type Spellings<T> = [(&'static [&'static str], T)];

/// A field of the data source whose values have names.
pub struct Names {
    /// The field's bits in the word. perf's number for it is these bits, packed.
    pub mask: u64,
    pub values: &'static Spellings<Value>,
}

/// In the field's own, packed bits.
#[derive(Clone, Copy)]
pub enum Value {
    /// These bits are set, whatever others are.
    Has(u64),
    Is(u64),
    /// Nothing is set but, perhaps, the field's N/A bit. Drivers use both forms.
    Absent,
}

use Value::{Absent, Has, Is};

pub const NA: &[&str] = &["na", "n/a", "unknown"];
/// The lowest bit of every mask field.
pub const NA_BIT: u64 = 1;
const YES: &[&str] = &["yes", "remote", "true"];
const NO: &[&str] = &["no", "local", "false"];

pub static OP: Names = Names {
    mask: op::BITS.mask(),
    values: &[
        (&["load"], Has(op::LOAD)),
        (&["store"], Has(op::STORE)),
        (&["pfetch", "prefetch"], Has(op::PREFETCH)),
        (&["exec"], Has(op::EXEC)),
        (NA, Absent),
    ],
};

pub static SNOOP: Names = Names {
    mask: snoop::BITS.mask() | snoopx::BITS.mask(),
    values: &[
        (&["none"], Has(snoop::NONE)),
        (&["hit"], Has(snoop::HIT)),
        (&["miss"], Has(snoop::MISS)),
        (&["hitm"], Has(snoop::HITM)),
        (&["fwd"], Has(snoopx::FWD << snoop::BITS.width)),
        (&["peer"], Has(snoopx::PEER << snoop::BITS.width)),
        (NA, Absent),
    ],
};

pub static TLB: Names = Names {
    mask: tlb::BITS.mask(),
    values: &[
        (&["hit", "any_hit"], Has(tlb::HIT)),
        (&["miss", "any_miss"], Has(tlb::MISS)),
        (&["l1_hit"], Has(tlb::L1 | tlb::HIT)),
        (&["l1_miss"], Has(tlb::L1 | tlb::MISS)),
        (&["l2_hit"], Has(tlb::L2 | tlb::HIT)),
        (&["l2_miss"], Has(tlb::L2 | tlb::MISS)),
        (&["walk", "walker"], Has(tlb::WALKER)),
        (&["fault", "os"], Has(tlb::FAULT)),
        (NA, Absent),
    ],
};

pub static LOCK: Names = Names {
    mask: lock::BITS.mask(),
    values: &[
        (&["locked", "yes", "true"], Has(lock::LOCKED)),
        (&["no", "false"], Is(0)),
        (NA, Has(lock::NA)),
    ],
};

pub static BLOCKED: Names = Names {
    mask: blocked::BITS.mask(),
    values: &[
        (&["data", "by_data"], Has(blocked::DATA)),
        (&["addr", "by_addr"], Has(blocked::ADDR)),
        (NA, Absent),
    ],
};

pub static REMOTE_FLAG: Names = Names {
    mask: remote::BITS.mask(),
    values: &[(&["remote", "yes"], Is(remote::REMOTE)), (NO, Is(0))],
};

pub static REGION: Names = Names {
    mask: region::BITS.mask(),
    values: &[
        (&["local_shared_cache", "l_share"], Is(2)),
        (&["local_non_shared_cache", "l_non_share"], Is(3)),
        (&["other_io", "o_io"], Is(4)),
        (&["other_shared_cache", "o_share"], Is(5)),
        (&["other_non_shared_cache", "o_non_share"], Is(6)),
        (&["mmio"], Is(7)),
        (&["mem0", "mem_0"], Is(8)),
        (&["mem1", "mem_1"], Is(9)),
        (&["mem2", "mem_2"], Is(10)),
        (&["mem3", "mem_3"], Is(11)),
        (&["mem4", "mem_4"], Is(12)),
        (&["mem5", "mem_5"], Is(13)),
        (&["mem6", "mem_6"], Is(14)),
        (&["mem7", "mem_7"], Is(15)),
        (&["reserved", "rsvd"], Is(1)),
        (NA, Is(0)),
    ],
};

/// The raw values of the field.
pub static HOPS: &Spellings<u64> = &[
    (&["hops0"], 1),
    (&["hops1"], 2),
    (&["hops2"], 3),
    (&["hops3"], 4),
    (NA, 0),
];

pub static LOCALITIES: &Spellings<&[Locality]> = &[
    (&["own"], &[Locality::Own]),
    (&["peer"], &[Locality::Peer]),
    (&["remote-node", "remote_node"], &[Locality::RemoteNode]),
    (&["unknown", "na", "n/a"], &[Locality::Unknown]),
];

pub static REMOTE: &Spellings<&[Locality]> = &[
    (YES, &[Locality::RemoteNode]),
    (&["1"], &[Locality::RemoteNode]),
    (NO, &[Locality::Own, Locality::Peer]),
    (&["0"], &[Locality::Own, Locality::Peer]),
    (NA, &[Locality::Unknown]),
];

pub static LEVELS: &Spellings<Level> = &[
    (&["l0"], Level::L0),
    (&["l1"], Level::L1),
    (&["lfb", "mab", "lfb/mab"], Level::FillBuffer),
    (&["l2"], Level::L2),
    (&["l2_mhb"], Level::L2MissBuffer),
    (&["l3", "llc"], Level::L3),
    (&["l4"], Level::L4),
    (&["any_cache"], Level::AnyCache),
    (&["msc", "memory_side_cache"], Level::MemorySideCache),
    (&["ram", "dram"], Level::Ram),
    (&["cxl"], Level::Cxl),
    (&["pmem"], Level::Pmem),
    (&["io", "i/o"], Level::Io),
    (&["uncached", "unc"], Level::Uncached),
    (NA, Level::NotAvailable),
];

pub fn in_localities(localities: &[Locality]) -> Condition {
    let bits = localities.iter().map(|locality| locality.class_bit());
    Condition::any_bit(Field::Class, bits.sum())
}

/// Any of the levels that `wanted` picks either served the access or, if `missed`, failed to.
pub fn at_levels(missed: bool, wanted: impl Fn(Level) -> bool) -> Condition {
    let levels = Level::ALL.into_iter().filter(|&level| wanted(level));
    let bits: u64 = levels.map(Level::class_bit).sum();
    // The miss bit lies just above the levels' bits.
    let base = if missed { DataSrc::CLASS_MISS } else { 0 };
    let range = base + 1..=base + (DataSrc::CLASS_MISS - 1);
    match bits {
        0 => Condition::constant(false),
        bits => Condition::within(Field::Class, bits | DataSrc::CLASS_MISS, range),
    }
}

/// Compares by distance from the core. A miss at a level was served somewhere beyond it.
pub fn compare_level(operator: Operator, level: Level) -> Condition {
    let distance = |level| Level::ALL.iter().take_while(|&&it| it != level).count();
    let here = distance(level);
    let known = |missed, test: &dyn Fn(usize) -> bool| {
        at_levels(missed, |it| it != Level::NotAvailable && test(distance(it)))
    };
    let from = |nearest: usize| {
        let hit = known(false, &|it| it >= nearest);
        Condition::Any(vec![hit, known(true, &|it| it + 1 >= nearest)])
    };
    match operator {
        Operator::Equal | Operator::SharesBits if level == Level::NotAvailable => {
            Condition::any_bit(Field::Class, level.class_bit())
        }
        Operator::Equal | Operator::SharesBits => known(false, &|it| it == here),
        // N/A has no distance, so beside it every known level counts as greater.
        Operator::Greater if level == Level::NotAvailable => from(0),
        Operator::GreaterOrEqual if level == Level::NotAvailable => Condition::constant(true),
        Operator::Less if level == Level::NotAvailable => Condition::constant(false),
        Operator::LessOrEqual if level == Level::NotAvailable => !from(0),
        Operator::Less => known(false, &|it| it < here),
        Operator::LessOrEqual => known(false, &|it| it <= here),
        Operator::Greater => from(here + 1),
        Operator::GreaterOrEqual => from(here),
    }
}
