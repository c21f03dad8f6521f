//! What must hold for any input to memlens's own parsers. `cargo xtask fuzz` searches for a
//! counterexample with libFuzzer, and `cargo test` with a few thousand seeded mutations.

mod event;
mod filter;
#[cfg(test)]
mod mutation;
mod recording;
mod report;
mod saved;
mod spe;

pub struct Target {
    pub name: &'static str,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics on a fault. Otherwise says whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 5] = [
    recording::TARGET,
    spe::TARGET,
    filter::TARGET,
    event::TARGET,
    saved::TARGET,
];

fn text_seeds(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}
