//! `memlens report` on saved summaries: merging, time ranges, and files as users save them.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::process::Command;

use memlens_tests::programs::memlens_path;
use memlens_tests::saved::{self, Load, lines, random_loads, summary, time};
use memlens_tests::summary::{counter, key, number, rows, totals};
use memlens_tests::{Output, Run, memlens, paths};
use serde_json::{Value, json};

fn report(input: impl AsRef<[u8]>, options: &str) -> Output {
    let mut command = memlens();
    command
        .args(["report", "-", "--format=json"])
        .args(options.split_whitespace());
    command.run_with_input(input.as_ref())
}

fn three_intervals() -> Vec<Value> {
    Vec::from_iter((0..3).map(|it| summary("a", it, &random_loads(it, 10 << it, 3))))
}

#[test]
fn merging_gives_what_one_long_interval_would() {
    let loads = random_loads(1, 6000, 5);
    let piece =
        |(index, loads): (usize, &[Load])| summary(["a", "b"][index % 2], index as u64 / 2, loads);
    let pieces = Vec::from_iter(loads.chunks(1000).enumerate().map(piece));
    let merged = report(lines(&pieces), "").json();
    let whole = summary("a", 0, &loads);
    assert_eq!(rows(&merged).len(), rows(&whole).len());
    for expected in rows(&whole) {
        let row = rows(&merged)
            .iter()
            .find(|it| it["key"] == expected["key"])
            .unwrap();
        for name in ["samples", "events", "squared_periods"] {
            assert_eq!(row[name], expected[name]);
        }
        for (name, value) in expected["weight"].as_object().unwrap() {
            assert_eq!(row["weight"][name], *value, "{name}");
        }
    }
    // Two hosts side by side for 30 s.
    assert_eq!(merged["duration_ns"], 30_000_000_000_u64);
    assert_eq!(merged["samples"]["seen"], 6000);

    let by_host = report(lines(&pieces), "--by host").json();
    assert_eq!(
        totals(&[by_host], "host", "/samples"),
        [("a".into(), 3000), ("b".into(), 3000)].into()
    );
    let p99 = rows(&report(lines(&pieces), "--by event").json())[0]["weight"]["p99"]
        .as_f64()
        .unwrap();
    assert!((p99 / saved::percentile(&loads, 0.99) as f64 - 1.0).abs() < 0.04);
}

/// 100 loads of period 1,000 and 50 cycles in ten seconds, which is 10,000 events a second.
fn steady(host: &str, interval: u64) -> Value {
    let load = Load {
        cgroup: "/db".into(),
        data_src: saved::L3,
        period: 1000,
        weight: 50,
    };
    summary(host, interval, &vec![load; 100])
}

/// Each row's events and cycles a second, from the CSV.
fn rates(summaries: &[Value], options: &str) -> Vec<[f64; 2]> {
    let mut command = memlens();
    command.args(["report", "-", "--format=csv"]);
    let output = (command.args(options.split(' '))).run_with_input(lines(summaries).as_bytes());
    let mut reader = csv::Reader::from_reader(output.success().stdout.as_bytes());
    let row = |row: Result<HashMap<String, String>, _>| {
        let row = row.unwrap();
        ["events_per_second", "cycles_per_second"].map(|name| row[name].parse().unwrap())
    };
    reader.deserialize().map(row).collect()
}

#[test]
fn a_host_that_sampled_for_less_time_keeps_its_rate() {
    let mut fleet = Vec::from_iter((0..9).map(|it| steady("long", it)));
    fleet.insert(4, steady("short", 4));
    assert_eq!(rates(&fleet, "--by host"), [[1e4, 5e5]; 2]);
    assert_eq!(rates(&fleet, "--by level"), [[2e4, 1e6]]);
    assert_eq!(rates(&fleet, "--by host --top 1"), [[1e4, 5e5]; 2]);
    assert_eq!(rates(&fleet, "--by level --unweighted"), [[20.0, 1000.0]]);
    let output = report(lines(&fleet), "--by level");
    let merged = output.says("10.00 to 90.00 s").json();
    assert_eq!(rows(&merged)[0]["events"], 1_000_000);
    assert_eq!(rows(&merged)[0]["events_per_second"], 2e4);
    let filtered = report(lines(&[merged]), "--filter host==short");
    assert!(filtered.refusal().contains("--by host"));
}

#[test]
fn a_threshold_that_was_set_for_less_time_keeps_its_rate() {
    let mut day = Vec::from_iter((0..5).map(|it| steady("a", it)));
    day[4]["sources"][0]["threshold"] = json!(100);
    assert_eq!(rates(&day, "--by event"), [[1e4, 5e5]; 2]);
}

#[test]
fn runs_side_by_side_on_one_host_add_their_rates() {
    let run = |scope: &str, interval| {
        let mut run = steady("a", interval);
        run["sources"][0]["scope"] = json!(scope);
        run
    };
    let together = [run("CPU 0", 0), run("CPU 1", 0)];
    assert_eq!(rates(&together, "--by event"), [[2e4, 1e6]]);
    let in_turn = [run("CPUs 0-1", 0), run("CPUs 0-2", 1)];
    assert_eq!(rates(&in_turn, "--by event"), [[1e4, 5e5]]);
}

#[test]
fn merging_in_stages_gives_what_merging_at_once_does() {
    let mut random = fastrand::Rng::with_seed(3);
    let piece = |interval| {
        let host = ["a", "b", "c", "c"][random.usize(..4)];
        summary(host, interval, &random_loads(interval, 40, 2))
    };
    let mut pieces = Vec::from_iter((0..12).map(piece));
    let at_once = report(lines(&pieces), "").json();
    assert_eq!(at_once["host"], "3 hosts");
    for size in [2, 5] {
        random.shuffle(&mut pieces);
        let stages = pieces.chunks(size).map(|it| report(lines(it), "").json());
        assert_eq!(report(lines(&Vec::from_iter(stages)), "").json(), at_once);
    }
}

#[test]
fn diff_sees_no_change_in_a_host_that_only_sampled_for_less_time() {
    let directory = tempfile::tempdir().unwrap();
    let side = |name: &str, intervals_of_b| {
        let a = (0..20).map(|it| steady("a", it));
        let both = Vec::from_iter(a.chain((0..intervals_of_b).map(|it| steady("b", it))));
        fs::write(directory.path().join(name), lines(&both)).unwrap();
        directory.path().join(name)
    };
    let mut diff = memlens();
    diff.arg("diff")
        .args([side("before", 2), side("after", 20)]);
    let output = diff.args(["--fail-if", "rate>1%"]).run();
    assert!(output.success().stdout.contains("No finding"), "{output}");
}

#[test]
fn unlike_sources_keep_their_own_rows_however_often_they_are_merged() {
    let mut summaries =
        Vec::from_iter((0..5).map(|it| summary("a", it, &random_loads(it, 1 << it, 1))));
    summaries[1]["sources"][0]["threshold"] = json!(100);
    summaries[2]["sources"][0]["kind"] = json!("amd-ibs");
    summaries[3]["sources"][0]["filter"] = json!("mem_lvl == l3");
    let first = report(lines(&summaries[..4]), "").json();
    let merged = report(lines(&[first, summaries[4].clone()]), "--by event").json();
    let samples = |trait_: &str| {
        let row = rows(&merged)
            .iter()
            .find(|row| key(row, "event").contains(trait_));
        number(row.unwrap(), "/samples")
    };
    assert_eq!(rows(&merged).len(), 4);
    assert_eq!(
        ["PEBS, over 30 cycles only]", "100 cycles", "IBS", "filter"].map(samples),
        [17, 2, 4, 8]
    );
}

#[test]
fn a_range_of_time_selects_intervals() {
    let input = lines(&three_intervals());
    let seen = |options: String| counter(&[report(&input, &options).json()], "seen");
    assert_eq!(seen(format!("--since {}", time(1))), 20 + 40);
    assert_eq!(seen(format!("--since {} --until {}", time(1), time(2))), 20);
    assert_eq!(seen("--until 2026-03-01T01:00:10+01:00".into()), 10);
    assert!(
        report(&input, &format!("--since {}", time(9)))
            .refusal()
            .contains("range")
    );
    assert!(
        report(&input, "--since 2026-03-01T00:00:00")
            .refusal()
            .contains("zone")
    );
}

#[test]
fn a_key_that_is_not_held_is_refused_with_those_that_are() {
    let output = report(lines(&three_intervals()), "--by symbol");
    assert!(
        output.refusal().contains("event, data_src, cgroup"),
        "{output}"
    );
}

#[test]
fn summaries_with_different_keys_merge_by_those_that_they_share() {
    let intervals = three_intervals();
    let by_level = report(lines(&intervals[..1]), "--by level").json();
    let merged = report(
        lines(&[intervals[1].clone(), by_level, intervals[2].clone()]),
        "",
    )
    .json();
    assert_eq!(
        merged["rows"],
        report(lines(&intervals), "--by level").json()["rows"]
    );
}

#[test]
fn edited_files_read_the_same() {
    let intervals = three_intervals();
    let clean = lines(&intervals);
    let pretty: String = intervals.iter().map(|it| format!("{it:#}\n")).collect();
    let expected = report(&clean, "").json();
    for (name, text) in [
        ("CRLF", clean.replace('\n', "\r\n")),
        ("BOM", format!("\u{feff}{clean}")),
        ("joined with BOMs", clean.replace("\n{", "\n\u{feff}{")),
        (
            "blank lines",
            format!("\n \n{}", clean.replace('\n', "\n\n")),
        ),
        ("no final newline", clean.trim_end().to_owned()),
        ("one line", clean.replace('\n', "")),
        ("pretty", pretty.clone()),
        (
            "pretty on Windows",
            format!("\u{feff}{}", pretty.replace('\n', "\r\n")),
        ),
        ("not indented", pretty.replace("  ", "")),
        ("time zones", clean.replace("Z\"", "+00:00\"")),
        (
            "more members",
            clean.replace("\"samples\":", "\"note\":[{}],\"samples\":"),
        ),
    ] {
        assert_eq!(report(text, "").json(), expected, "{name}");
    }
    assert_eq!(
        report(zstd::encode_all(clean.as_bytes(), 0).unwrap(), "").json(),
        expected
    );
}

#[test]
fn files_that_cannot_be_read_say_why() {
    let intervals = three_intervals();
    let clean = lines(&intervals);
    let utf16 = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let edited = |from: &str, to: &str| clean.replacen(from, to, 1).into_bytes();
    let mut latin1 = edited("app", "\u{7f}pp");
    latin1
        .iter_mut()
        .filter(|it| **it == 0x7f)
        .for_each(|it| *it = 0xe4);
    for (text, cause) in [
        (utf16, "UTF-16"),
        (latin1, "not UTF-8"),
        (json!(intervals).to_string().into_bytes(), "JSON array"),
        (b"{\"name\": \"other\"}".to_vec(), "not a summary"),
        (b"{\"format\": 2, \"rows\": {}}".to_vec(), "upgrade memlens"),
        (edited("}\n", "\n"), "line 2"),
        (
            edited("\"squared_periods\":", "\"squared_periods\":1e+"),
            "floating point",
        ),
        (
            edited("\"event\":\"loads\"", "\"event\":\"stores\""),
            "not among the `sources`",
        ),
        (
            clean.as_bytes()[..100].to_vec(),
            "middle of its only summary",
        ),
    ] {
        let output = report(text, "");
        assert!(output.refusal().contains(cause), "{cause}: {output}");
    }
}

#[test]
fn a_file_that_is_cut_short_gives_its_finished_summaries() {
    let clean = lines(&three_intervals());
    let output = report(&clean[..clean.len() - 50], "");
    assert_eq!(
        output.says("line 3 is cut short").json()["samples"]["seen"],
        30
    );
}

#[test]
fn input_without_end_is_refused_under_a_memory_cap() {
    let directory = tempfile::tempdir().unwrap();
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 0).unwrap();
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let capped = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("ulimit -d 150000; {script}")]);
        shell.arg(memlens_path()).current_dir(&directory).run()
    };
    let row = r#"{"key":{},"samples":0,"events":0,"squared_periods":0},"#;
    for (start, filler, mebibytes, cause) in [
        ("{\"host\":\"", "a", 1024, "-fold"),
        ("{\"rows\":[", row, 1024, "-fold"),
        ("{\"sources\":[", "{},", 8, "limit of 1024"),
    ] {
        for compress in [zstd, gzip] {
            let filler = compress(&filler.repeat((1 << 20) / filler.len())).repeat(mebibytes);
            fs::write(
                directory.path().join("bomb"),
                [compress(start), filler].concat(),
            )
            .unwrap();
            let output = capped(r#""$0" report bomb"#);
            assert!(output.refusal().contains(cause), "{output}");
        }
    }
    let output = capped(r#"{ printf '{"host":"'; cat /dev/zero; } | "$0" report -"#);
    assert!(output.refusal().contains("limit on memory"), "{output}");
}

/// The sample must never be regenerated. It was saved in a guest, in two intervals, from the
/// scenario in tests/tests/guest/service.rs, and the numbers here follow from that.
#[test]
fn the_kept_sample_of_format_1_is_still_read() {
    let sample = fs::read(paths::workspace().join("tests/data/saved-format-1.jsonl")).unwrap();
    let by_level = report(&sample, "--by level").json();
    let level = |name: &str| {
        let is_it = |row: &&Value| key(row, "event") == "loads" && key(row, "level") == name;
        rows(&by_level).iter().find(is_it).unwrap()
    };
    let (l3, ram) = (level("L3"), level("RAM"));
    assert_eq!(
        (number(l3, "/samples"), number(l3, "/events")),
        (2 * 30, 2 * 30 * 1000)
    );
    assert_eq!(number(l3, "/ins_lat/sum"), 2 * 30 * 90);
    assert_eq!(l3["weight"]["buckets"], json!([[68, 60, 60_000]]));
    assert_eq!(number(ram, "/weight/weighted_sum"), 2 * 10 * 5000 * 400);
    let by_unit = [report(&sample, "--by unit").json()];
    assert_eq!(
        totals(&by_unit, "unit", "/samples"),
        [("db.service".into(), 2 * 45)].into()
    );
}
