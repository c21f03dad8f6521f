//! What must hold in every format: losses show, names stay text, and nothing asked for is dropped.

use std::fs;
use std::io::Read;
use std::process::Command;

use memlens_tests::perfdata::{RAM_LOAD, Recording, Sample};
use memlens_tests::programs::memlens_path;
use memlens_tests::saved::{lines, random_loads, summary};
use memlens_tests::{Output, Run, memlens, paths};
use serde_json::{Value, json};

const FORMATS: [&str; 7] = [
    "table",
    "json",
    "csv",
    "prometheus",
    "pprof",
    "folded",
    "html",
];

fn report(summaries: &[Value], options: &str) -> Output {
    let mut command = memlens();
    command
        .args(["report", "-"])
        .args(options.split_whitespace());
    command.run_with_input(lines(summaries).as_bytes())
}

/// The file that `format` makes, as text.
fn written(summaries: &[Value], format: &str, options: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out");
    let options = format!("--format {format} -o {} {options}", path.display());
    report(summaries, &options).success();
    let mut bytes = fs::read(path).unwrap();
    if format == "pprof" {
        let packed = std::mem::take(&mut bytes);
        let mut decoder = flate2::read::GzDecoder::new(&packed[..]);
        decoder.read_to_end(&mut bytes).unwrap();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn records(csv: &str) -> Vec<csv::StringRecord> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    reader.records().map(Result::unwrap).collect()
}

fn in_cgroups(names: &[&str]) -> Value {
    let mut loads = random_loads(1, names.len(), 1);
    for (load, name) in loads.iter_mut().zip(names) {
        load.cgroup = (*name).to_owned();
    }
    summary("a", 0, &loads)
}

#[test]
fn lost_records_are_reported_in_every_format() {
    let help = memlens().args(["report", "-h"]).run().stdout;
    let help = Vec::from_iter(help.split_whitespace()).join(" ");
    assert!(
        help.contains(&format!(": {}]", FORMATS.join(", "))),
        "{help}"
    );
    for kept in [50, 0] {
        let mut lossy = summary("a", 0, &random_loads(1, kept, 2));
        lossy["samples"]["lost"] = json!(4321);
        let lossy = [lossy];
        let expected = [
            "4,321 samples were lost",
            "\"lost\":4321",
            ",4321,",
            "memlens_collector_lost_total 4321",
            "lost=4321",
            "(losses);lost=4321 0\n",
            "4,321 samples were lost",
        ];
        for (format, text) in FORMATS.into_iter().zip(expected) {
            let file = written(&lossy, format, "");
            assert!(file.contains(text), "{format} with {kept} samples: {file}");
        }
        for format in ["table", "json"] {
            let mut diff = memlens();
            diff.args(["diff", "-"]).arg(paths::simulated());
            let output = (diff.args(["--force", "--format", format]))
                .run_with_input(lines(&lossy).as_bytes());
            assert!(
                output.stdout.contains("BEFORE: 4,321 samples were lost"),
                "{output}"
            );
        }
    }
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let name = "\u{1b}[2J\u{9b}1m\u{202e}<script>x\r\nforged 1\n\"\\";
    let mut hostile = in_cgroups(&[name]);
    hostile["host"] = json!(name);
    hostile["down"] = json!(name);
    hostile["sources"][0]["event"] = json!(name);
    hostile["sources"][0]["scope"] = json!(name);
    hostile["rows"][0]["key"]["event"] = json!(name);
    let hostile = [hostile];
    for format in FORMATS {
        for options in ["", "--by host,cgroup"] {
            let file = written(&hostile, format, options);
            assert!(file.contains("[2J"), "{format}: {file}");
            for raw in ["\u{1b}[", "\u{9b}", "\u{202e}", "\nforged"] {
                assert!(!file.contains(raw), "{raw:?} in {format}: {file:?}");
            }
            assert!(format != "html" || !file.contains("<script>x"));
        }
    }
    let saved = report(&hostile, "--format json");
    assert!(!saved.stderr.contains(['\u{1b}', '\u{9b}']), "{saved}");
    assert_eq!(saved.json()["rows"][0]["key"]["cgroup"], name);
}

#[test]
fn a_name_that_is_not_utf8_leaves_every_format_valid() {
    let mut recording = Recording::skylake();
    recording.exec(1, 7, "bad~~name").sample(&Sample {
        time: 2,
        pid: 7,
        tid: 7,
        data_src: RAM_LOAD,
        weight: 200,
        period: 100,
        ..Sample::default()
    });
    let mut bytes = recording.file();
    let at = bytes.windows(5).position(|it| it == b"bad~~").unwrap();
    bytes[at + 3..at + 5].copy_from_slice(b"\xff\x9b");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    for format in FORMATS.into_iter().filter(|&it| it != "pprof") {
        let mut command = memlens();
        command
            .args(["report", "--by=comm", "--format", format])
            .arg(file.path());
        let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(
            text.contains("bad") && !text.contains('\u{9b}'),
            "{format}: {text}"
        );
    }
}

#[test]
fn no_csv_cell_is_a_formula_with_either_separator() {
    let names = ["=1+1", " @A1", "＝2", "/a;-3", "/b;\"+4", "/c,=5"];
    let csv = written(&[in_cgroups(&names)], "csv", "--by cgroup");
    let mut cells = Vec::from_iter(records(&csv).iter().map(|it| it[4].to_owned()));
    cells.sort();
    assert_eq!(
        cells,
        ["' @A1", "'=1+1", "'＝2", "/a;'-3", "/b;'\"+4", "/c,=5"]
    );
    assert_eq!(csv.matches("\r\n").count(), 1 + names.len());
}

#[test]
fn csv_refuses_intervals_that_do_not_fit_its_header() {
    let [first, second] = [0, 1].map(|it| summary("a", it, &random_loads(it, 20, 1)));
    let both = [first, report(&[second], "--by level --format json").json()];
    assert!(
        report(&both, "-I 10s --format csv")
            .refusal()
            .contains("one header")
    );
    assert!(records(&written(&both, "csv", "-I 10s --by level")).len() > 2);
}

#[test]
fn saved_intervals_make_one_prometheus_page() {
    let both = [0, 1].map(|it| summary("a", it, &random_loads(it, 20, 1)));
    let page = report(&both, "-I 10s --format prometheus").stdout;
    assert_eq!(page.matches("# TYPE memlens_samples_total").count(), 1);
    assert!(page.contains("memlens_collector_seen_total 40"));
}

#[test]
fn no_folded_stack_looks_differential() {
    let folded = written(
        &[in_cgroups(&["/job 7", "/a;b 1.5 "])],
        "folded",
        "--by cgroup",
    );
    let mut stacks = Vec::from_iter(folded.lines().map(|it| it.rsplit_once(' ').unwrap().0));
    stacks.sort_unstable();
    assert_eq!(stacks, ["loads;/a:b_1.5", "loads;/job_7"]);
}

#[test]
fn contention_is_shown_or_refused() {
    let run = |words: &str| {
        let path = paths::simulated();
        let words = words.replace("FILE", path.to_str().unwrap());
        memlens().args(words.split(' ')).arg("--contention").run()
    };
    for format in ["table", "json", "html"] {
        let output = run(&format!("report FILE --format {format}"));
        assert!(output.success().stdout.contains("per_thread_counts+0x8"));
    }
    assert!(
        run("diff FILE FILE")
            .success()
            .stdout
            .contains("contended line")
    );
    let formats = ["csv", "prometheus", "pprof", "folded"];
    let formats = formats.iter().flat_map(|it| {
        [
            format!("report FILE --format {it}"),
            format!("--format {it}"),
        ]
    });
    let others = ["--listen=0", "top FILE", "report FILE --filter level==l3"];
    for words in formats.chain(others.map(String::from)) {
        assert!(run(&words).refusal().contains("--contention"), "{words}");
    }
}

#[test]
fn the_overview_has_no_table_in_which_everything_is_unsupported() {
    let output = memlens().arg("report").arg(paths::simulated()).run();
    let (loads, rest) = output.success().stdout.split_once("\nstores").unwrap();
    assert!(
        loads.contains("of which") && !rest.contains("unsupported"),
        "{output}"
    );
}

#[test]
fn output_to_dev_stdout_keeps_what_the_shell_has_put_there() {
    let directory = tempfile::tempdir().unwrap();
    let script = r#"echo earlier >log; "$0" report "$1" -o /dev/stdout >>log; cat log"#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script])
        .arg(memlens_path())
        .arg(paths::simulated());
    let output = shell.current_dir(&directory).run();
    assert!(output.stdout.starts_with("earlier\n") && output.stdout.contains("samples"));
}
