//! What may appear in a label. Anyone who can scrape sees it, so no address does.

use memlens_common::Part;

use crate::summary::{Key, Source, Value};

pub type Labels = Vec<(&'static str, String)>;

/// The keys that name a workload. Numbers such as pids would make a new series at every restart.
pub const WORKLOAD_KEYS: [Key; 8] = [
    Key::Host,
    Key::Cgroup,
    Key::Unit,
    Key::Namespace,
    Key::Pod,
    Key::Container,
    Key::Process,
    Key::Comm,
];

/// The labels that keep unlike sources from being added together.
pub fn of_source(source: &Source, part: Part) -> Labels {
    let threshold = source.threshold.map_or("none".into(), |it| it.to_string());
    let mut labels = vec![
        ("event", text(&source.event)),
        ("source", <&str>::from(source.kind).to_owned()),
        ("threshold", threshold),
    ];
    if part != Part::Weight {
        labels.push(("latency", part.name().to_owned()));
    }
    if let Some(filter) = &source.filter {
        // A filter can hold addresses.
        let mut checksum = flate2::Crc::new();
        checksum.update(filter.as_bytes());
        labels.push(("filter", format!("{:08x}", checksum.sum())));
    }
    if source.simulated {
        labels.push(("simulated", "true".to_owned()));
    }
    labels
}

pub fn value(value: &Value) -> String {
    text(&value.to_string())
}

/// The start of a message. Later lines can be the verifier's log.
pub fn reason(message: &str) -> String {
    text(&format!(
        "{:.300}",
        message.lines().next().unwrap_or_default()
    ))
}

/// The encoder escapes what the format needs; this is for the terminals that labels end up in.
fn text(text: &str) -> String {
    crate::output::text::printable(text).into_owned()
}
