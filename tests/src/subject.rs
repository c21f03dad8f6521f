//! Builds `tests/subject`, a C program that faults in known functions and mappings, in the many
//! forms that programs come in.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::summary::{key, number, rows};
use crate::{Run, paths};

/// How many faults each action takes.
pub const PAGES: u64 = 48;

/// A directory of builds.
pub struct Subjects(TempDir);

impl Default for Subjects {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl Subjects {
    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn program(&self, name: &str, flags: &[&str]) -> String {
        self.build("subject.c", name, flags)
    }

    /// `FUNCTION.so`, which faults in `FUNCTION`.
    pub fn library(&self, function: &str) -> String {
        let flags = ["-shared", "-fPIC", &format!("-DNAME={function}")];
        self.build("library.c", &format!("{function}.so"), &flags)
    }

    fn build(&self, source: &str, name: &str, flags: &[&str]) -> String {
        let mut compiler = Command::new("cc");
        compiler.args(["-O0", "-Wall", "-Wextra", "-Werror", "-Wl,--build-id"]);
        compiler.arg(paths::workspace().join("tests/subject").join(source));
        compiler
            .args(flags)
            .args(["-o", &self.path(name)])
            .run()
            .success();
        self.path(name)
    }

    /// Runs a shell script in the directory, and returns what it printed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.0)
            .run();
        output.success().stdout.trim().to_owned()
    }

    pub fn build_id(&self, name: &str) -> String {
        self.shell(&format!("readelf -n {name} | sed -n 's/.*Build ID: //p'"))
    }
}

/// As `subject.c:12`.
pub fn source_line(function: &str) -> String {
    let source = fs::read_to_string(paths::workspace().join("tests/subject/subject.c")).unwrap();
    let line = source
        .lines()
        .position(|line| line == format!("TOUCH({function})"));
    format!("subject.c:{}", line.unwrap() + 1)
}

/// Samples by their values of some keys, joined with spaces.
#[derive(Debug)]
pub struct Tally(pub BTreeMap<String, u64>);

impl Tally {
    pub fn of(summaries: &[Value], keys: &str) -> Self {
        let mut tally = BTreeMap::new();
        for row in summaries.iter().flat_map(rows) {
            let values: Vec<_> = keys.split(',').map(|name| key(row, name)).collect();
            *tally.entry(values.join(" ")).or_default() += number(row, "/samples");
        }
        Self(tally)
    }

    /// Expects exactly the faults of that many actions.
    #[track_caller]
    pub fn has(&self, values: &str, actions: u64) -> &Self {
        let found = self.0.get(values).copied().unwrap_or(0);
        assert_eq!(found, actions * PAGES, "{values} in {:#?}", self.0);
        self
    }

    pub fn sum(&self, wanted: impl Fn(&str) -> bool) -> u64 {
        self.0
            .iter()
            .filter(|(values, _)| wanted(values))
            .map(|(_, count)| count)
            .sum()
    }
}
