//! The value of one key in one row.

use std::cell::RefCell;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Value {
    Number(u64),
    /// Shown in hexadecimal.
    Address(u64),
    /// Chosen by untrusted users, so each writer escapes it for its medium.
    Text(Arc<str>),
    Unknown,
    /// Stands for every key that was left out to bound memory or output.
    Other,
}

impl Value {
    pub const OTHER: &str = "(other)";

    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(text.as_ref().into())
    }

    /// As [`Self::text`], but sharing its memory with a recent equal one. Most names recur in
    /// many rows, and comparing their copies would miss the cache each time.
    pub fn shared_text(text: &str) -> Self {
        const SLOTS: usize = 2048;
        thread_local! {
            static RECENT: RefCell<Vec<Value>> = RefCell::new(vec![Value::Unknown; SLOTS]);
        }
        RECENT.with_borrow_mut(|recent| {
            let slot = &mut recent[FixedState::default().hash_one(text) as usize % SLOTS];
            if slot.as_str() != Some(text) {
                *slot = Self::text(text);
            }
            slot.clone()
        })
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Number(number) | Self::Address(number) => Some(number),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(formatter, "{number}"),
            Self::Address(address) => write!(formatter, "{address:#x}"),
            Self::Text(text) => formatter.write_str(text),
            Self::Unknown => formatter.write_str("(unknown)"),
            Self::Other => formatter.write_str(Self::OTHER),
        }
    }
}
