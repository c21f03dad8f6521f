//! What a guest's steps printed, and the files that they left directly in /out.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Output;

pub struct Outputs {
    files: BTreeMap<String, Vec<u8>>,
}

impl Outputs {
    pub(super) fn new(files: BTreeMap<String, Vec<u8>>) -> Self {
        Self { files }
    }

    #[track_caller]
    pub fn step(&self, name: &str) -> Output {
        Output {
            command: format!("guest step {name}"),
            status: self.text(&format!("{name}.status")).trim().parse().unwrap(),
            stdout: self.text(&format!("{name}.stdout")),
            stderr: self.text(&format!("{name}.stderr")),
        }
    }

    /// /proc/testpmu/stats at the end of the step: the test PMU's own account.
    #[track_caller]
    pub fn stats(&self, step: &str) -> Value {
        self.json_lines(&format!("{step}.stats")).remove(0)
    }

    /// /proc/testpmu/events when the step's `start` returned: each event as the driver got it.
    #[track_caller]
    pub fn events(&self, step: &str) -> Vec<Value> {
        self.json_lines(&format!("{step}.events"))
    }

    #[track_caller]
    pub fn json_lines(&self, file: &str) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).expect(line);
        self.text(file).lines().map(parse).collect()
    }

    #[track_caller]
    pub fn text(&self, file: &str) -> String {
        String::from_utf8_lossy(self.bytes(file)).into_owned()
    }

    #[track_caller]
    pub fn bytes(&self, file: &str) -> &[u8] {
        match self.files.get(file) {
            Some(contents) => contents,
            None => panic!("the guest left no /out/{file}"),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(name, bytes)| (&**name, &**bytes))
    }
}
