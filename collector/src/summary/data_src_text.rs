//! The words for a data source: the values of its keys, and the line that `perf script` prints.

use memlens_common::data_src::{
    blocked, hops, lock, lvl, lvl_num, op, region, remote, reserved, snoop, snoopx, tlb,
};
use memlens_common::{DataSrc, Level, Locality, Op};

use super::{Key, Value};

pub const NOT_AVAILABLE: &str = "N/A";

/// The value of a key that follows from the data source; unknown for any other key.
pub fn value(key: Key, source: DataSrc) -> Value {
    let yes_or_no = |yes| if yes { "Yes" } else { "No" };
    match key {
        Key::DataSrc => Value::Address(source.0),
        Key::Op => Value::text(op_name(source.op())),
        Key::Level => match (source.level(), source.missed()) {
            (Level::NotAvailable, _) => Value::text(NOT_AVAILABLE),
            (level, false) => Value::text(level_name(level)),
            (level, true) => Value::text(format!("{} miss", level_name(level))),
        },
        Key::Snoop => Value::text(snoop_text(source)),
        Key::Tlb => Value::text(tlb_text(source)),
        Key::Lock => Value::text(lock_text(source)),
        Key::Blocked => Value::text(blocked_text(source)),
        Key::Remote => Value::text(match source.locality() {
            Locality::Unknown => NOT_AVAILABLE,
            locality => yes_or_no(locality == Locality::RemoteNode),
        }),
        Key::Hops => match source.get(hops::BITS) {
            0 => Value::text(NOT_AVAILABLE),
            known @ ..=hops::OTHER_BOARD => Value::Number(known - 1),
            newer => Value::text(format!("Unknown hops {newer}")),
        },
        Key::Region => Value::text(region_text(source)),
        Key::Locality => Value::text(locality_name(source.locality())),
        _ => Value::Unknown,
    }
}

pub fn op_name(op: Op) -> &'static str {
    match op {
        Op::Load => "LOAD",
        Op::Store => "STORE",
        Op::Prefetch => "PFETCH",
        Op::Exec => "EXEC",
        Op::NotAvailable => NOT_AVAILABLE,
    }
}

pub fn level_name(level: Level) -> &'static str {
    match level {
        Level::L0 => "L0",
        Level::L1 => "L1",
        Level::L2 => "L2",
        Level::L3 => "L3",
        Level::L4 => "L4",
        Level::L2MissBuffer => "L2 MHB",
        Level::MemorySideCache => "Memory-side Cache",
        Level::Uncached => "Uncached",
        Level::Cxl => "CXL",
        Level::Io => "I/O",
        Level::AnyCache => "Any cache",
        Level::FillBuffer => "LFB/MAB",
        Level::Ram => "RAM",
        Level::Pmem => "PMEM",
        Level::NotAvailable => NOT_AVAILABLE,
    }
}

pub fn locality_name(locality: Locality) -> &'static str {
    match locality {
        Locality::Own => "own",
        Locality::Peer => "peer",
        Locality::RemoteNode => "remote-node",
        Locality::Unknown => "unknown",
    }
}

/// The names of the set bits, from bit 0 up, or N/A. A bit with an empty name is passed over.
fn set_bits(bits: u64, names: &[&str], separator: &str) -> String {
    let set = (names.iter().enumerate()).filter(|(bit, it)| bits >> bit & 1 != 0 && !it.is_empty());
    match set.map(|(_, &name)| name).collect::<Vec<_>>() {
        names if names.is_empty() => NOT_AVAILABLE.to_owned(),
        names => names.join(separator),
    }
}

fn snoop_text(source: DataSrc) -> String {
    let bits = source.get(snoop::BITS) | source.get(snoopx::BITS) << snoop::BITS.width;
    let names = [NOT_AVAILABLE, "None", "Hit", "Miss", "HitM", "Fwd", "Peer"];
    set_bits(bits, &names, " or ")
}

fn tlb_text(source: DataSrc) -> String {
    let names = [NOT_AVAILABLE, "", "", "L1", "L2", "Walker", "Fault"];
    let mut text = set_bits(source.get(tlb::BITS), &names, " or ");
    for (bit, outcome) in [(tlb::HIT, " hit"), (tlb::MISS, " miss")] {
        if source.has(tlb::BITS, bit) {
            text.push_str(outcome);
        }
    }
    text
}

fn lock_text(source: DataSrc) -> &'static str {
    match source.get(lock::BITS) {
        0 => "No",
        lock::LOCKED => "Yes",
        _ => NOT_AVAILABLE,
    }
}

fn blocked_text(source: DataSrc) -> String {
    set_bits(source.get(blocked::BITS), &["", "Data", "Addr"], " ")
}

fn region_text(source: DataSrc) -> String {
    const NAMES: [&str; 8] = [
        NOT_AVAILABLE,
        "Reserved",
        "Local-shared-cache",
        "Local-non-shared-cache",
        "Other-IO",
        "Other-shared-cache",
        "Other-non-shared-cache",
        "MMIO",
    ];
    match source.get(region::BITS) {
        named @ ..8 => NAMES[named as usize].to_owned(),
        memory @ ..16 => format!("Mem-{}", memory - 8),
        newer => format!("Unknown region {newer}"),
    }
}

/// The level as perf words it: each encoding as it is, not normalised.
fn perf_level_text(source: DataSrc) -> String {
    const LEGACY: [&str; 11] = [
        "L1",
        "LFB/MAB",
        "L2",
        "L3",
        "Local RAM",
        "Remote RAM (1 hop)",
        "Remote RAM (2 hops)",
        "Remote Cache (1 hop)",
        "Remote Cache (2 hops)",
        "I/O",
        "Uncached",
    ];
    let mut words = Vec::new();
    let level = Level::from_number(source.get(lvl_num::BITS));
    if level == Level::NotAvailable {
        words.push(set_bits(source.get(lvl::BITS) / lvl::L1, &LEGACY, " or "));
        if words[0] == NOT_AVAILABLE {
            return words.concat();
        }
    } else {
        words.extend((source.get(remote::BITS) != 0).then(|| "Remote".to_owned()));
        words.extend(match source.get(hops::BITS) {
            0 => None,
            hops::SAME_NODE => Some("core, same node".to_owned()),
            hops::SAME_SOCKET => Some("node, same socket".to_owned()),
            hops::SAME_BOARD => Some("socket, same board".to_owned()),
            hops::OTHER_BOARD => Some("board".to_owned()),
            newer => Some(format!("(unknown hops {newer})")),
        });
        words.push(level_name(level).to_owned());
    }
    let outcome = match (source.has(lvl::BITS, lvl::HIT), source.missed()) {
        (true, _) => "hit",
        (_, true) => "miss",
        _ => "",
    };
    format!("{} {outcome}", words.join(" "))
}

/// The whole word as `perf script` prints it, plus the region and unknown bits where they are set.
pub fn perf_text(source: DataSrc) -> String {
    let op = match source.get(op::BITS) {
        0 => "No",
        bits if bits & op::NA != 0 => NOT_AVAILABLE,
        _ => op_name(source.op()),
    };
    let mut text = format!(
        "|OP {op}|LVL {}|SNP {}|TLB {}|LCK {}|BLK  {}",
        perf_level_text(source),
        snoop_text(source),
        tlb_text(source),
        lock_text(source),
        blocked_text(source),
    );
    if source.get(region::BITS) != 0 {
        text += &format!("|Region  {}", region_text(source));
    }
    if source.get(reserved::BITS) != 0 {
        text += &format!("|Unknown bits {:#x}", source.0 & reserved::BITS.mask());
    }
    text
}
