//! memlens: where a machine's memory time goes. docs/architecture.md has the map.

pub mod cgroup;
pub mod cli;
pub mod code;
pub mod commands;
pub mod contention;
pub mod diff;
pub mod doctor;
pub mod filter;
pub mod hardware;
pub mod input;
pub mod live;
pub mod metrics;
pub mod output;
pub mod recording;
pub mod saved;
pub mod service;
pub mod spe;
pub mod summary;
pub mod sys;
pub mod top;
pub mod view;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

/// Notices that wait while something else has the screen.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

/// Tells the user something on standard error, with untrusted names made harmless.
pub fn notice(message: impl Display) {
    let message = message.to_string();
    if let Some(held) = &mut *HELD.lock().unwrap_or_else(PoisonError::into_inner) {
        return held.extend((!held.contains(&message)).then_some(message));
    }
    let lines: Vec<_> = message.lines().map(output::text::printable).collect();
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "memlens: {}", lines.join("\n"));
}

/// Runs `work`, and returns the notices that came meanwhile, each once, in place of giving them.
pub fn holding_notices<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    let held = || HELD.lock().unwrap_or_else(PoisonError::into_inner);
    *held() = Some(Vec::new());
    let outcome = work();
    let notices = held().take();
    (outcome, notices.unwrap_or_default())
}
