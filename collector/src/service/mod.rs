//! Running unattended: the interval loop, and what keeps it going whatever else stops.

mod pause;
mod spool;

pub use pause::Switch;
pub use spool::{OnFailure, Spool};
