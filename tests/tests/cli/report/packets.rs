//! The decoder against perf's dumps of real streams, and the synthesis against known words.

use std::fs;

use memlens_common::{DataSrc, Level, Locality};
use memlens_tests::perfdata::spe as written;
use memlens_tests::recordings;

use memlens::spe::clock::Clock;
use memlens::spe::data_src::Core;
use memlens::spe::decoder::{Damage, Decoder};
use memlens::spe::operation::{Kind, Operation};
use memlens::spe::packet::{Packet, WINDOW};

fn decode(pieces: &[&[u8]]) -> (Vec<Operation>, Damage) {
    let (mut decoder, mut operations) = (Decoder::default(), Vec::new());
    for piece in pieces {
        decoder.feed(piece, |operation| operations.push(*operation));
    }
    (operations, decoder.damage)
}

/// The first words of perf's line for a packet.
fn words_for(packet: Packet) -> String {
    const EVENTS: &str = "EXCEPTION-GEN RETIRED L1D-ACCESS L1D-REFILL TLB-ACCESS TLB-REFILL \
                          NOT-TAKEN MISPRED LLC-ACCESS LLC-REFILL REMOTE-ACCESS ALIGNMENT";
    match packet {
        Packet::Padding => "PAD".to_owned(),
        Packet::End => "END".to_owned(),
        Packet::Bad => "Bad packet!".to_owned(),
        Packet::Timestamp(ticks) => format!("TS {ticks}"),
        Packet::DataSource(source) => format!("DATA-SOURCE {source}"),
        Packet::Context(thread) => format!("CONTEXT {thread:#x}"),
        Packet::Operation { class: 1, detail } => ["LD", "ST"][usize::from(detail & 1)].to_owned(),
        Packet::Operation { class, .. } => ["OTHER", "", "B"][usize::from(class)].to_owned(),
        Packet::Counter { index, cycles } => {
            format!(
                "LAT {cycles} {}",
                ["TOT", "ISSUE", "XLAT"][usize::from(index)]
            )
        }
        Packet::Address { index: 2, payload } => format!("VA {payload:#x}"),
        Packet::Address { index, payload } => {
            let name = ["PC", "TGT", "", "PA"][usize::from(index)];
            format!("{name} {:#x}", payload << 8 >> 8)
        }
        Packet::Events(bits) => {
            let set = EVENTS
                .split(' ')
                .enumerate()
                .filter(|(bit, _)| bits >> bit & 1 == 1);
            set.fold("EV".to_owned(), |line, (_, name)| line + " " + name)
        }
    }
}

#[test]
#[cfg_attr(not(recordings), ignore = "needs the public recordings")]
fn real_streams_decode_as_in_perfs_dumps() {
    for (name, loads_stores_others, bad_packets) in [
        ("hiperf-29rec", [9, 6, 14], 2),
        ("hiperf-4rec", [1, 1, 2], 0),
        ("quipper-2rec", [1, 0, 1], 0),
        ("telemetry-branch-end", [0, 0, 1], 0),
        ("telemetry-branch-ts", [0, 0, 1], 0),
        // Its one record has no last packet.
        ("telemetry-load-pa", [0, 0, 0], 0),
    ] {
        let read = |suffix| fs::read(recordings::path(&format!("spe/{name}.{suffix}"))).unwrap();
        let (stream, dump) = (
            read("bin"),
            String::from_utf8(read("perf-dump.txt")).unwrap(),
        );
        let padded = [&stream[..], &[0; WINDOW]].concat();
        let mut packets = Vec::new();
        let mut offset = 0;
        while offset < stream.len() {
            let (packet, length) =
                Packet::first_of(padded[offset..].first_chunk().unwrap(), offset as u64);
            packets.extend((packet != Packet::Padding).then(|| (offset, words_for(packet))));
            offset += length;
        }
        let lines: Vec<_> = dump
            .lines()
            .skip(1)
            .filter(|it| !it.ends_with("PAD"))
            .collect();
        assert_eq!(packets.len(), lines.len(), "{name}");
        for ((offset, words), line) in packets.iter().zip(lines) {
            assert!(
                line.starts_with(&format!(".  {offset:08x}:")),
                "{name}: {line}"
            );
            assert!(
                format!("{line} ").contains(&format!(" {words} ")),
                "{words} in {line}"
            );
        }

        let (operations, damage) = decode(&[&stream]);
        let count = |kind| operations.iter().filter(|it| it.kind == Some(kind)).count();
        assert_eq!(
            [Kind::Load, Kind::Store, Kind::Other].map(count),
            loads_stores_others,
            "{name}"
        );
        assert_eq!(damage.bad_packets, bad_packets, "{name}");
    }
}

#[test]
fn a_record_gives_every_field_with_kernel_addresses_restored() {
    let record = written::Operation {
        kind: written::Kind::Store,
        pc: 0xffff_8000_0801_2340,
        address: 0xffff_0001_2345_6788,
        events: 0x31e,
        source: Some(0xe),
        cycles: [300, 7, 2],
        context: Some(4321),
        ticks: Some(99),
    };
    let expected = Operation {
        kind: Some(Kind::Store),
        pc: record.pc,
        address: record.address,
        physical_address: 0x2345_6788,
        total_cycles: 300,
        issue_cycles: 7,
        translation_cycles: 2,
        events: 0x31e,
        data_source: Some(0xe),
        context: Some(4321),
        timestamp: Some(99),
    };
    assert_eq!(decode(&[&record.packets()]).0, [expected]);
}

#[test]
fn long_headers_alignment_and_tags_are_understood() {
    let stream = [
        &[0x49, 0x00][..],
        // Total latency under a long header, then a counter with an index that has no meaning.
        &[0x20, 0x98, 0x2c, 0x01, 0x21, 0x98, 0x09, 0x00],
        // Alignment to 16 bytes, over bytes that would be bad packets.
        &[0x23, 0x00, 0x06, 0x06, 0x06, 0x06],
        &[0xb2, 0x10, 0x20, 0, 0, 0, 0, 0, 0x5a, 0x01],
    ]
    .concat();
    let (operations, damage) = decode(&[&stream]);
    assert_eq!(
        (operations[0].total_cycles, operations[0].address),
        (300, 0x2010)
    );
    assert_eq!(damage, Damage::default());
}

/// Pieces this small are read by the packet, and a whole stream by the shapes of its records.
#[test]
fn any_bytes_decode_alike_however_they_are_cut() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..500 {
        let mut stream = Vec::new();
        for _ in 0..20 {
            let kinds = [
                written::Kind::Load,
                written::Kind::Store,
                written::Kind::Branch,
            ];
            let operation = written::Operation {
                kind: *random.choice(&kinds).unwrap(),
                pc: random.u64(..),
                address: random.u64(..),
                events: random.u32(..),
                source: random.bool().then(|| random.u8(..)),
                cycles: [(); 3].map(|()| random.u16(..)),
                context: random.bool().then(|| random.u32(..)),
                ticks: (random.u8(..8) > 0).then(|| random.u64(..)),
            };
            let before: [&[u8]; 4] = [&[0; 30], &[0; 70], &[0x20, 0x9a, 7, 7], &[0x22, 0]];
            stream.extend(before.get(random.usize(..16)).copied().unwrap_or_default());
            stream.extend(operation.packets());
        }
        for _ in 0..random.usize(..40) {
            let long_header = random.u8(0x20..0x24);
            let bytes = [long_header, 0xb0, random.u8(..)];
            stream[random.usize(..1280)] = *random.choice(&bytes).unwrap();
        }
        let whole = decode(&[&stream]);
        for piece_bytes in [random.usize(1..20), random.usize(270..600)] {
            let pieces: Vec<_> = stream.chunks(piece_bytes).collect();
            assert_eq!(decode(&pieces), whole, "{stream:x?}");
        }
    }
}

fn served(midr: u64, kind: Kind, data_source: Option<u64>, events: u64) -> DataSrc {
    Core::new(midr, 0).data_src(&Operation {
        kind: Some(kind),
        data_source,
        events,
        ..Operation::default()
    })
}

#[test]
fn each_designers_numbers_give_level_and_locality() {
    use {Level::*, Locality::*};
    let (graviton_4, ampere_one, hip_12) = (0x410f_d4f1, 0xc00f_ac40, 0x480f_d060);
    for (midr, source, level, locality) in [
        (graviton_4, 0x0, L1, Own),
        (graviton_4, 0xc, L3, Peer),
        (graviton_4, 0xd, NotAvailable, RemoteNode),
        (graviton_4, 0x5, NotAvailable, Unknown),
        (0x4e0f_0100, 0xe, Ram, Own),
        (ampere_one, 0x0, L2, Peer),
        (ampere_one, 0x7, Ram, Own),
        (0xc00f_ac30, 0x7, NotAvailable, Unknown),
        (hip_12, 18, L1, Own),
        (hip_12, 5, L3, Peer),
        (hip_12, 7, AnyCache, RemoteNode),
        (hip_12, 9, Ram, RemoteNode),
    ] {
        let word = served(midr, Kind::Load, Some(source), 0);
        assert_eq!(
            (word.level(), word.locality()),
            (level, locality),
            "{midr:x} {source}"
        );
        assert_eq!(
            served(midr, Kind::Store, Some(source), 0).level(),
            NotAvailable
        );
    }
}

#[test]
fn event_bits_fill_in_for_other_cores() {
    let bits = |bits: &[u32]| bits.iter().map(|bit| 1 << bit).sum();
    for (kind, events, level, missed) in [
        (Kind::Load, &[2][..], Level::L1, false),
        (Kind::Load, &[2, 3], Level::L1, true),
        (Kind::Load, &[2, 3, 22], Level::FillBuffer, false),
        (Kind::Load, &[2, 3, 19], Level::L2, false),
        (Kind::Load, &[2, 3, 19, 20, 8], Level::L3, false),
        (Kind::Load, &[2, 3, 19, 20, 8, 9], Level::L3, true),
        (Kind::Store, &[2], Level::L1, false),
        (Kind::Store, &[2, 19, 20], Level::L2, true),
    ] {
        let word = served(0, kind, Some(0), bits(events));
        assert_eq!((word.level(), word.missed()), (level, missed), "{events:?}");
    }
    let word = served(0, Kind::Load, None, bits(&[4, 5, 10, 21, 23]));
    assert!(word.contended() && word.tlb_missed() && word.locality() == Locality::RemoteNode);
}

#[test]
fn a_short_counter_converts_across_its_wrap() {
    let clock = Clock {
        shift: 10,
        multiplier: 40 << 10,
        zero_ns: 500,
        base_ticks: 0xfff0,
        mask: 0xffff,
    };
    assert_eq!(clock.nanoseconds(0x0010), 500 + 40 * 0x1_0010);
}
