//! The verbs: each ties its options to the library.

pub mod child;
pub mod collect;
pub mod decode;
pub mod diff;
pub mod doctor;
pub mod generate;
pub mod pause;
pub mod replay;
pub mod report;
pub mod top;
