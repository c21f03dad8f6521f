//! A row as a call stack, for the formats that flame graphs are drawn from.

use std::borrow::Cow;

use memlens_common::DataSrc;

use super::text::printable;
use crate::summary::{Key, Row, Summary, Value, data_src_text};

/// The row's keys after the event, outermost first.
pub fn of(summary: &Summary, row: &Row) -> Vec<String> {
    let mut keys: Vec<_> = summary.by.iter().zip(&row.key).skip(1).collect();
    // The user's order stands, but the default reads best with the data source innermost.
    if summary.by == Key::MACHINE_DEFAULT {
        keys.rotate_left(1);
    }
    let mut frames = Vec::new();
    for (&key, value) in keys {
        match (key, value) {
            (Key::Stack, Value::Text(stack)) => frames.extend(stack.split(';').map(str::to_owned)),
            (Key::DataSrc, &Value::Address(raw)) => {
                let level = data_src_text::value(Key::Level, DataSrc(raw));
                frames.extend([level.to_string(), value.to_string()]);
            }
            (_, Value::Number(_)) => frames.push(format!("{key} {value}")),
            _ => frames.push(value.to_string()),
        }
    }
    if row.is_other() {
        frames.truncate(1);
    }
    for frame in &mut frames {
        if let Cow::Owned(escaped) = printable(frame) {
            *frame = escaped;
        }
    }
    frames
}
