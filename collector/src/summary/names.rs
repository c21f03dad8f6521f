//! Gives each key its value from a sample's raw fields.

use std::sync::Arc;

use memlens_common::{Field, Sample};

use super::{Key, Observed, Value, data_src_text};
use crate::cgroup::Cgroups;
use crate::code::Code;

/// What is known about the machine that the samples came from.
#[derive(Default)]
pub struct Names {
    pub host: Arc<str>,
    pub cgroups: Cgroups,
    pub cgroup_depth: Option<usize>,
    pub code: Code,
}

impl Names {
    pub fn value(&mut self, key: Key, observed: Observed<'_>) -> Value {
        let sample = observed.sample;
        let number = |field| match sample[field] {
            Sample::UNKNOWN => Value::Unknown,
            number => Value::Number(number),
        };
        let task_name = |field| match sample.name(field) {
            [] => Value::Unknown,
            name => Value::text(String::from_utf8_lossy(name)),
        };
        match key {
            Key::Host => Value::Text(self.host.clone()),
            Key::Cgroup | Key::Unit | Key::Namespace | Key::Pod | Key::Container => {
                (self.cgroups).value(key, sample[Field::Cgroup], self.cgroup_depth)
            }
            Key::Pid => number(Field::Pid),
            Key::Tid => number(Field::Tid),
            Key::Cpu => number(Field::Cpu),
            Key::Node => number(Field::Node),
            Key::Process => task_name(Field::Process),
            Key::Comm => task_name(Field::Comm),
            Key::Ip => Value::Address(sample[Field::Ip]),
            _ if key.is_attribution() => self.code.value(key, observed),
            _ => data_src_text::value(key, sample.data_src()),
        }
    }
}
