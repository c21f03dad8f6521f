//! The verbs: each ties its options to the library.

pub mod collect;
pub mod decode;
pub mod generate;
pub mod pause;
