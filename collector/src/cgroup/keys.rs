//! The values of the keys `cgroup`, `unit`, `namespace`, `pod` and `container`.

use super::{Cgroup, Cgroups, roll_up};
use crate::summary::{Key, Rows, Summary, Value};

impl Cgroup {
    pub fn value(&self, key: Key) -> Value {
        let name = match key {
            Key::Cgroup => Some(&self.path),
            Key::Unit => self.unit.as_ref(),
            Key::Namespace => self.namespace.as_ref(),
            Key::Pod => self.pod.as_ref(),
            Key::Container => self.container.as_ref(),
            _ => None,
        };
        name.cloned().map_or(Value::Unknown, Value::Text)
    }
}

impl Cgroups {
    /// `depth` is that of `--cgroup-depth`. It shortens the path and leaves the other keys alone.
    pub fn value(&self, key: Key, id: u64, depth: Option<usize>) -> Value {
        match (self.get(id), key, depth) {
            (Some(cgroup), Key::Cgroup, Some(depth)) => Value::text(roll_up(&cgroup.path, depth)),
            (Some(cgroup), ..) => cgroup.value(key),
            // It lies outside a container's mount, or a recording does not name it.
            (None, Key::Cgroup, _) if id != 0 => Value::text(format!("(cgroup {id})")),
            (None, ..) => Value::Unknown,
        }
    }
}

impl Summary {
    /// `--cgroup-depth` for rows that already have their names.
    pub fn roll_up_cgroups(&mut self, depth: usize) {
        let Some(column) = self.by.iter().position(|&key| key == Key::Cgroup) else {
            return;
        };
        let mut rows = Rows::unbounded(self.latency);
        for row in &mut self.rows {
            if let Some(path) = row.key[column].as_str() {
                row.key[column] = Value::text(roll_up(path, depth));
            }
            rows.add(&row.key, &row.stats);
        }
        self.rows = rows.take();
        self.sort();
    }
}
