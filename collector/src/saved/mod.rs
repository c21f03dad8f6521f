//! Saved summaries: keeping them in a directory, reading them back, and merging them.

mod digest;
mod directory;
mod documents;
mod ledger;
mod merge;
mod parse;
mod read;
mod retention;
#[cfg(test)]
mod tests;
mod time;

pub use directory::{Directory, Policy};
pub use documents::recognises;
pub use merge::Merger;
pub use read::{Detail, Reader, Visit};
pub use time::{TimeRange, parse_rfc3339, parse_time};
