//! Verdicts and gates on summaries whose true difference is known.

use memlens_common::{Field, Part, PartSet, Sample};

use super::*;
use crate::summary::fixture::{HITM, L1, L3, Loads, RAM, loads, summary};
use crate::summary::{Row, SourceKind};

fn compare<T>(
    sides: [&Summary; 2],
    by: &[Key],
    force: bool,
    read: impl Fn(&Comparison) -> T,
) -> Result<T> {
    let grouped = Grouped::new(sides[0], sides[1], by)?;
    let settings = Settings {
        by: by.to_vec(),
        least_change: 0.1,
        contention: false,
        force,
        notes: Vec::new(),
    };
    Ok(read(&Comparison::new(&grouped, settings)?))
}

fn verdicts(before: &Summary, after: &Summary, by: Key) -> Vec<String> {
    let read = |comparison: &Comparison| {
        let lines = comparison.events[0].groups[1].lines.iter();
        lines
            .map(|it| format!("{} {:?}", it.key[0], it.verdict))
            .collect()
    };
    compare([before, after], &[by], false, read).unwrap()
}

/// 200 cgroups of very different weight, with heavy-tailed latency and uneven periods.
fn run(random: &mut fastrand::Rng, seconds: u64, period: u64, slowed: f64) -> Summary {
    let mut run = summary(seconds, &[loads(L3, 0, 0); 200]);
    for (index, row) in run.rows.iter_mut().enumerate() {
        row.key[2] = Value::text(format!("/{index}"));
        let (rate, mut time) = (200_000.0 / (index + 1) as f64, 0.0);
        loop {
            let mut sample = Sample::default();
            sample[Field::Period] = random.u64(period / 2..period * 3 / 2);
            time -= (1.0 - random.f64()).ln() * sample[Field::Period] as f64 / rate;
            if time > seconds as f64 {
                break;
            }
            let scale = if index == 3 { 30.0 * slowed } else { 30.0 };
            sample[Field::Weight] = (scale / (1.0 - random.f64()).sqrt()) as u64;
            (row.stats).record(&sample, PartSet::EMPTY.with(Part::Weight), Part::Weight);
        }
    }
    run.rows.retain(|row| row.stats.samples > 0);
    run
}

#[test]
fn runs_of_one_workload_show_no_finding_and_a_slowed_cgroup_does() {
    let mut random = fastrand::Rng::with_seed(7);
    let findings = |before: &Summary, after: &Summary| {
        let mut verdicts = verdicts(before, after, Key::Cgroup);
        verdicts.retain(|it| it.contains("Finding"));
        verdicts
    };
    for round in 0..20 {
        let before = run(&mut random, 10, 2000, 1.0);
        let after = run(&mut random, 1 + round % 3, 300 << (round % 5), 1.0);
        assert_eq!(findings(&before, &after), [""; 0], "round {round}");
    }
    let (before, after) = (
        run(&mut random, 10, 500, 1.0),
        run(&mut random, 4, 200, 3.0),
    );
    assert_eq!(findings(&before, &after), [r#"/3 Finding("up, slower")"#]);
}

#[test]
fn rates_are_judged_before_shares_and_latency() {
    let before = [
        loads(HITM, 9000, 100),
        loads(L1, 4000, 10),
        loads(RAM, 4000, 200),
    ];
    let after = [loads(L1, 8000, 10), loads(RAM, 2000, 800)];
    let (before, mut after) = (summary(10, &before), summary(20, &after));
    assert_eq!(
        verdicts(&before, &after, Key::Level),
        [
            r#"L3 Finding("gone")"#,
            r#"RAM Finding("share up, slower")"#,
            r#"L1 Finding("share up")"#,
        ]
    );
    // L3 may be in "(other)".
    let other = summary(20, &[loads(HITM, 18_000, 100)]).rows.remove(0);
    let key = Row::other_key(&other.key[0], 3).into();
    after.rows.push(Row { key, ..other });
    assert!(verdicts(&before, &after, Key::Level).contains(&"L3 Unknown".to_owned()));
}

#[test]
fn a_real_but_small_change_is_no_finding() {
    let [before, after] = [100, 105].map(|weight| summary(1, &[loads(L3, 50_000, weight)]));
    assert_eq!(verdicts(&before, &after, Key::Level), ["L3 Small"]);
}

#[test]
fn a_command_that_only_took_longer_has_not_changed() {
    let run = |seconds, samples| {
        let mut run = summary(seconds, &[loads(L3, samples, 100)]);
        run.sources[0].scope = Some(Source::COMMAND.to_owned());
        run
    };
    assert_eq!(
        verdicts(&run(2, 9000), &run(3, 9000), Key::Level),
        ["L3 Noise"]
    );
    assert_eq!(
        verdicts(&run(2, 9000), &run(3, 900), Key::Level),
        [r#"L3 Finding("down")"#]
    );
}

#[test]
fn unlike_sources_are_refused_unless_forced() {
    let before = summary(1, &[loads(L3, 100, 50)]);
    let changes: [fn(&mut Summary); 5] = [
        |it| it.sources[0].kind = SourceKind::AmdIbs,
        |it| it.sources[0].threshold = Some(3),
        |it| it.sources[0].filter = Some("weight > 9".to_owned()),
        |it| it.sources[0].simulated = true,
        |it| it.latency = Part::Instruction,
    ];
    for change in changes {
        let mut after = before.clone();
        change(&mut after);
        let notes = |force| compare([&before, &after], &[], force, |it| it.notes.concat());
        assert!(notes(false).unwrap_err().to_string().contains("--force"));
        assert!(notes(true).unwrap().starts_with("Forced"));
    }
}

#[test]
fn gates_trip_on_real_changes_past_their_limit() {
    let trips = |gate: &str, by: &[Key], before: &[Loads], after: &[Loads]| {
        let sides = [&summary(1, before), &summary(1, after)];
        let failures = |it: &Comparison| it.failures(&gate.parse().unwrap()).unwrap();
        !compare(sides, by, false, failures).unwrap().is_empty()
    };
    let before = [loads(L3, 5000, 100), loads(HITM, 30, 100)];
    let after = [loads(L3, 5000, 120), loads(HITM, 300, 400)];
    for gate in [
        "latency > +40%",
        "mean>30%",
        "p99>3x",
        "p50>10%",
        "contended>20x",
    ] {
        assert!(trips(gate, &[], &before, &after), "{gate}");
        assert!(!trips(gate, &[], &after, &before), "{gate}");
    }
    for gate in [
        "latency>50%",
        "p99>5x",
        "events>20%",
        "remote>1%",
        "mean<10%",
    ] {
        assert!(!trips(gate, &[], &before, &after), "{gate}");
    }
    assert!(trips("cycles_per_second<-20%", &[], &after, &before));
    assert!(trips("events>2x", &[Key::Snoop], &before, &after));
    assert!(!trips(
        "events>10%",
        &[],
        &[loads(L3, 5, 9)],
        &[loads(L3, 10, 9)]
    ));
    for nonsense in [
        "",
        "mean",
        "mean>10",
        "mean>-5%",
        "mean>nan%",
        "p98>1%",
        "mean<2x",
    ] {
        assert!(nonsense.parse::<Gate>().is_err(), "{nonsense}");
    }
}

#[test]
fn a_gate_that_nothing_could_trip_is_an_error() {
    let (timed, untimed) = (
        summary(1, &[loads(L3, 99, 9)]),
        summary(1, &[loads(L3, 99, 0)]),
    );
    for sides in [[&untimed, &untimed], [&timed, &summary(1, &[])]] {
        let failures = |it: &Comparison| it.failures(&"mean>1%".parse().unwrap());
        assert!(compare(sides, &[], false, failures).unwrap().is_err());
    }
}
