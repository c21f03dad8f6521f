//! Each target on seeded mutations of its seeds.

use fastrand::Rng;

use crate::{TARGETS, Target};

const ROUNDS: u64 = 1000;

const NUMBERS: [u64; 9] = [
    0,
    1,
    8,
    0xffff,
    1 << 31,
    0xffff_ffff,
    1 << 63,
    u64::MAX - 7,
    u64::MAX,
];

const WORDS: &str = r#"0 1 4294967295 18446744073709551615 null [] {} "" "(other)" "event"
    340282366920938463463374607431768211455 "ins_lat" "host" "loads" "0xffffffffffffffff"
    "1970-01-01T00:00:00Z" "9999-12-31T23:59:59Z" true "\u001b[2J" ( ! é loads"#;

/// Mostly swaps one value for an extreme one, which gets further than a random byte does.
fn mutate(bytes: &mut Vec<u8>, is_text: bool, random: &mut Rng) {
    let at = random.usize(..bytes.len());
    match random.u8(..8) {
        0 => bytes.truncate(at + 1),
        1 => bytes[at] ^= 1 << random.u8(..8),
        2 => bytes[at] = random.u8(..),
        _ if is_text => {
            let after = |from: usize, set: &[u8]| {
                let mut rest = from..bytes.len();
                rest.find(|&it| set.contains(&bytes[it]))
            };
            let start = after(at, b":[,=>").map_or(bytes.len(), |it| it + 1);
            let value = start..after(start, b",]}/&|)").unwrap_or(bytes.len());
            let words: Vec<_> = WORDS.split_whitespace().collect();
            bytes.splice(value, random.choice(words).unwrap().bytes());
        }
        _ => {
            let (value, width) = (random.choice(NUMBERS).unwrap(), 2 << random.u8(..3));
            let field = bytes[at / width * width..].iter_mut().take(width);
            field
                .zip(value.to_le_bytes())
                .for_each(|(to, from)| *to = from);
        }
    }
}

fn check(target: &Target) {
    let (name, seeds) = (target.name, (target.seeds)());
    for (index, seed) in seeds.iter().enumerate() {
        assert!((target.check)(seed), "{name}: seed {index} was refused");
    }
    let accepted = (0..ROUNDS).filter(|&round| {
        let mut random = Rng::with_seed(round);
        let mut bytes = random.choice(&seeds).unwrap().clone();
        let is_text = str::from_utf8(&bytes).is_ok();
        (0..random.u8(1..4)).for_each(|_| mutate(&mut bytes, is_text, &mut random));
        let outcome = std::panic::catch_unwind(|| (target.check)(&bytes));
        outcome.unwrap_or_else(|_| panic!("{name}, round {round}: {}", bytes.escape_ascii()))
    });
    // Otherwise the mutations would be testing only the first check.
    let accepted = accepted.count() as u64;
    assert!(
        accepted > ROUNDS / 20,
        "{name}: only {accepted} were accepted"
    );
}

#[test]
fn every_target_holds_under_mutation() {
    memlens::holding_notices(|| TARGETS.iter().for_each(check));
}
