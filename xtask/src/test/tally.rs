//! Counting what passed, failed and did not run, from libtest's reports and from single checks.

use std::fmt;
use std::io::{self, BufRead, BufReader};
use std::process::Command;

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Tally {
    passed: u32,
    failed: u32,
    skipped: u32,
    /// One line for each failure and each reason to skip, repeated at the end.
    notes: Vec<String>,
}

impl Tally {
    pub fn is_success(&self) -> bool {
        self.failed == 0
    }

    pub fn check(&mut self, name: &str, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.passed += 1,
            Err(error) => self.fail(name, &error),
        }
    }

    pub fn fail(&mut self, name: &str, error: &anyhow::Error) {
        self.failed += 1;
        self.notes.push(format!("FAILED {name}: {error:#}"));
    }

    pub fn skip(&mut self, name: &str, reason: &str) {
        self.skipped += 1;
        self.notes.push(format!("SKIPPED {name}: {reason}"));
    }

    /// Runs `cargo test`, echoing its output. The binaries in `elsewhere` are other tiers', which
    /// count their own tests.
    pub fn cargo_test(&mut self, mut command: Command, elsewhere: &[&str]) -> Result<()> {
        let (reader, writer) = io::pipe()?;
        let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
        drop(command);
        let failed_before = self.failed;
        let mut counted = true;
        for line in BufReader::new(reader).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if let Some("Running" | "Doc-tests") = line.split_whitespace().next() {
                let is_tier = |tier| line.contains(&format!(" tests/{tier}/main.rs "));
                counted = !elsewhere.iter().any(is_tier);
            }
            if counted || line.contains("FAILED") {
                println!("{line}");
                self.read(&line);
            }
        }
        let status = child.wait()?;
        // A build error or a crash reports no failed test.
        ensure!(
            status.success() || self.failed > failed_before,
            "cargo test ended with {status}"
        );
        Ok(())
    }

    fn read(&mut self, line: &str) {
        if let Some(result) = line.strip_prefix("test result: ") {
            let words: Vec<_> = result.split([' ', ';']).collect();
            for pair in words.windows(2) {
                match (pair[0].parse::<u32>(), pair[1]) {
                    (Ok(count), "passed") => self.passed += count,
                    (Ok(count), "failed") => self.failed += count,
                    (Ok(count), "ignored" | "filtered") => self.skipped += count,
                    _ => {}
                }
            }
        } else if let Some((name, outcome)) = line.split_once(" ... ")
            && let Some(name) = name.strip_prefix("test ")
        {
            if outcome == "FAILED" {
                self.notes.push(format!("FAILED {name}"));
            } else if let Some(reason) = outcome.strip_prefix("ignored, ") {
                self.notes.push(format!("SKIPPED {name}: {reason}"));
            }
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for note in &self.notes {
            writeln!(formatter, "{note}")?;
        }
        write!(
            formatter,
            "{} passed, {} failed, {} skipped",
            self.passed, self.failed, self.skipped
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_that_did_not_run_are_skipped() {
        let mut tally = Tally::default();
        tally.read("test a::b ... ignored, needs root");
        tally.read("test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured; 2 filtered out;");
        let expected = "SKIPPED a::b: needs root\n3 passed, 0 failed, 3 skipped";
        assert_eq!(tally.to_string(), expected);
    }

    #[test]
    fn a_crash_without_a_report_is_an_error() {
        let outcome = Tally::default().cargo_test(Command::new("false"), &[]);
        assert!(outcome.is_err());
    }
}
