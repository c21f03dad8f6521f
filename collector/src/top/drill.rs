//! The way down from cgroup to data, and the rows that lie under each choice.

use anyhow::Result;

use crate::summary::{Key, Summary, Value};

/// Each step is the keys that one table is grouped by.
type Step = Vec<Key>;

/// One row of such a table.
pub type Choice = Vec<(Key, Value)>;

#[derive(Clone, Debug)]
pub struct Drill {
    steps: Vec<Step>,
    /// One for each step that has been passed.
    chosen: Vec<Choice>,
}

impl Drill {
    /// Worth a step in files that hold several hosts, or no code.
    pub const SPARE_KEYS: [Key; 3] = [Key::Host, Key::Comm, Key::Node];

    /// One step for each of the user's keys, or else cgroup, process, function and data.
    pub fn new(by: &[Key]) -> Self {
        let usual: [&[Key]; 4] = [
            &[Key::Cgroup],
            &[Key::Pid],
            &[Key::Symbol],
            &[Key::DataSymbol, Key::Mapping],
        ];
        let steps = match by {
            [] => usual.map(<[Key]>::to_vec).into(),
            by => by.iter().map(|&key| vec![key]).collect(),
        };
        Self {
            steps,
            chosen: Vec::new(),
        }
    }

    pub fn all_keys(&self) -> Vec<Key> {
        self.steps.concat()
    }

    /// The keys that a live view needs now. Code and data cost far more to collect than the
    /// rest, so they wait until their step is reached.
    pub fn needed_keys(&self) -> Vec<Key> {
        let cheap = |step: &&Step| matches!(step[..], [Key::Cgroup | Key::Pid]);
        let reached = self.chosen.len() + 1;
        let free = self.steps.iter().take_while(cheap).count();
        match reached <= free {
            true => self.steps[..free].concat(),
            false => self.all_keys(),
        }
    }

    /// Drops the keys that the files lack or know nothing of, and fills in with spare ones.
    pub fn fit_to(&mut self, summary: &Summary) {
        let known = |key: &Key| {
            let named = |value| !matches!(value, Value::Unknown | Value::Other);
            (summary.reader(*key)).is_ok_and(|read| summary.rows.iter().map(read).any(named))
        };
        let planned = self.all_keys();
        let is_spare = |key: &Key| summary.by.contains(key) && !planned.contains(key);
        if !known(&Key::Symbol) {
            let spare = Self::SPARE_KEYS[1..].iter().copied().filter(is_spare);
            self.steps.extend(spare.map(|key| vec![key]));
        }
        if let Some(host) = summary
            .reader(Key::Host)
            .ok()
            .filter(|_| is_spare(&Key::Host))
            && summary
                .rows
                .iter()
                .any(|row| host(row) != host(&summary.rows[0]))
        {
            self.steps.insert(0, vec![Key::Host]);
        }
        self.steps.iter_mut().for_each(|step| step.retain(known));
        self.steps.retain(|step| !step.is_empty());
        if self.steps.is_empty() {
            let last_resort = [Key::Level].into_iter().find(known);
            self.steps.push(vec![last_resort.unwrap_or(Key::Event)]);
        }
    }

    pub fn step(&self) -> &[Key] {
        &self.steps[self.chosen.len()]
    }

    pub fn next_step(&self) -> Option<&[Key]> {
        self.steps.get(self.chosen.len() + 1).map(Vec::as_slice)
    }

    pub fn choices(&self) -> impl Iterator<Item = &Choice> {
        self.chosen.iter()
    }

    pub fn chosen_pid(&self) -> Option<u64> {
        let mut values = self.choices().flatten();
        values.find(|(key, _)| *key == Key::Pid)?.1.as_u64()
    }

    pub fn enter(&mut self, choice: Choice) {
        self.chosen.push(choice);
    }

    /// Goes up a step, and returns what had been chosen there.
    pub fn leave(&mut self) -> Option<Choice> {
        self.chosen.pop()
    }

    /// The rows of `event` that agree with every choice.
    pub fn narrow(&self, summary: &Summary, event: &str) -> Result<Summary> {
        let tests = self.choices().flatten();
        let tests = tests.map(|(key, value)| Ok((summary.reader(*key)?, value)));
        let tests = tests.collect::<Result<Vec<_>>>()?;
        let rows = summary.rows_of(event);
        let rows = rows.filter(|row| tests.iter().all(|(read, value)| read(row) == **value));
        let mut narrowed = summary.with_rows(summary.by.clone(), rows.cloned().collect());
        narrowed.sources.retain(|source| source.event == event);
        Ok(narrowed)
    }
}

/// A row's keys as one name, without the parts that are unknown. A global needs no mapping.
pub fn label(choice: &[(Key, Value)]) -> String {
    let known = choice.iter().filter(|(_, value)| *value != Value::Unknown);
    let is_global = known.clone().any(|(key, _)| *key == Key::DataSymbol);
    let known = known.filter(|(key, _)| !is_global || *key != Key::Mapping);
    let mut words: Vec<_> = known.map(|(_, value)| value.to_string()).collect();
    words.dedup();
    match words.is_empty() {
        true => Value::Unknown.to_string(),
        false => words.join("  "),
    }
}

/// What a step's rows are, in everyday words.
pub fn noun(step: &[Key]) -> &'static str {
    match step[0] {
        Key::Pid => "process",
        Key::Symbol => "function",
        Key::DataSymbol | Key::Mapping => "data",
        key => key.name(),
    }
}
