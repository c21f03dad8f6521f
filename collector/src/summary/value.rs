//! The value of one key in one row.

use std::fmt;
use std::sync::Arc;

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
