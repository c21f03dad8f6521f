//! The verbs: each ties its options to the library.

pub mod collect;
pub mod decode;
