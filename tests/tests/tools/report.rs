//! `memlens report` against perf 6.12, on the same files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use memlens_tests::perfdata::varied::{self, Hardware};
use memlens_tests::perfdata::{Recording, Sample};
use memlens_tests::summary::{key, number, rows};
use memlens_tests::terminal::Terminal;
use memlens_tests::{Run, memlens, perf};
use serde_json::Value;

fn report(path: &Path, options: &[&str]) -> Value {
    let mut command = memlens();
    command.arg("report").arg(path).arg("--format=json");
    command.args(options).run().json()
}

/// Compares the count and the weight of each thread, name, instruction and data source.
fn assert_same_as_perf_script(path: &Path, options: &[&str]) {
    let mut command = perf();
    command.args(["script", "-F", "comm,tid,addr,data_src,weight,ip", "-i"]);
    let script = command.arg(path).args(options).run();
    let mut expected = BTreeMap::<[String; 4], [u64; 2]>::new();
    for line in script.success().stdout.lines() {
        let (before, after) = line.split_once('|').unwrap();
        let words: Vec<_> = before.split_whitespace().collect();
        let [comm @ .., tid, _address, data_src] = &words[..] else {
            panic!("{line}");
        };
        let mut last = after.split_whitespace().rev();
        let (ip, weight) = (last.next().unwrap(), last.next().unwrap());
        let key = [
            comm.join(" "),
            tid.to_string(),
            format!("0x{ip}"),
            format!("0x{data_src}"),
        ];
        let [samples, sum] = expected.entry(key).or_default();
        *samples += 1;
        *sum += weight.parse::<u64>().unwrap();
    }
    let summary = report(path, &["--by=comm,tid,ip,data_src"]);
    let found = rows(&summary).iter().map(|row| {
        let key = ["comm", "tid", "ip", "data_src"].map(|name| key(row, name));
        (key, ["/samples", "/weight/sum"].map(|it| number(row, it)))
    });
    let found: BTreeMap<_, _> = found.collect();
    assert!(!expected.is_empty());
    let difference = found
        .iter()
        .zip(&expected)
        .find(|(ours, theirs)| ours != theirs);
    assert_eq!(
        (difference, found.len()),
        (None, expected.len()),
        "{}",
        path.display()
    );
}

#[test]
#[ignore = "needs perf"]
fn perf_reads_the_same_from_the_benchmarks_recordings() {
    // The second has misses, peer snoops and stores, and threads known only from switches.
    for (hardware, options) in [(Hardware::Pebs, &[][..]), (Hardware::Spe, &["--itrace=M"])] {
        let file = tempfile::NamedTempFile::new().unwrap();
        varied::write(hardware, 25_000, &mut File::create(&file).unwrap()).unwrap();
        assert_same_as_perf_script(file.path(), options);
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_long_read_shows_progress_on_a_terminal() {
    let mut recording = Recording::skylake();
    recording.sample(&Sample::default()).round();
    recording.data = recording.data.repeat(40_000);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, recording.pipe()).unwrap();
    let (terminal, path) = (Terminal::open(), file.path().display());
    // The pipe stalls halfway, and stays open until a line is typed.
    terminal.enter(&format!(
        "{{ head -c 2000000 {path}; sleep 1; tail -c +2000001 {path}; read -r _; }} | \
         memlens report - --by op"
    ));
    terminal.wait_for("memlens: read ");
    terminal.enter("");
    terminal.wait_for("40,000 samples");
}

mod recordings {
    use memlens_tests::recordings::{self, MEMORY};

    use super::*;

    /// perf wants a file of the user's own.
    fn copy(name: &str) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        let original = recordings::path(&format!("memory/{name}.perf.data"));
        fs::write(&file, fs::read(original).unwrap()).unwrap();
        file
    }

    #[test]
    #[ignore = "needs perf"]
    fn threads_have_the_names_that_perf_gives_them() {
        MEMORY
            .iter()
            .for_each(|name| assert_same_as_perf_script(copy(name).path(), &[]));
    }

    #[test]
    #[ignore = "needs perf"]
    fn unweighted_shares_are_those_of_perf_mem_report() {
        for name in MEMORY {
            let file = copy(name);
            let mut command = perf();
            command.args(["mem", "report", "--stdio", "--sort=tlb,locked,snoop", "-i"]);
            let theirs = command.arg(file.path()).run();
            let shares = theirs.success().stdout.lines().filter_map(|line| {
                let (share, _) = line
                    .trim()
                    .split_once('%')
                    .filter(|_| !line.starts_with('#'))?;
                Some(share.to_owned())
            });
            let mut expected: Vec<_> = shares.collect();

            let mut command = memlens();
            command.args(["report", "--unweighted", "--by=tlb,lock,snoop"]);
            let ours = command.arg(file.path()).run();
            // The last share in a row is that of latency, or without latency that of accesses.
            let shares = ours.success().stdout.lines().filter_map(|line| {
                let share = line
                    .split_whitespace()
                    .filter_map(|word| word.strip_suffix('%'))
                    .next_back();
                // perf counts a latency that was not measured as one cycle.
                share.map(|share| if line.contains(" - ") { "0.00" } else { share }.to_owned())
            });
            let mut found: Vec<_> = shares.collect();
            expected.sort();
            found.sort();
            assert_eq!(found, expected, "{ours}\n{theirs}");
        }
    }
}
