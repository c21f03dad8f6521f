//! JSON lines that are also safe to print in a terminal.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::text::{is_printable, is_unprintable};
use crate::summary::Summary;
use crate::summary::json::SummaryJson;

pub fn write(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    write_line(out, &SummaryJson::from(summary))
}

pub fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, Escaping))?;
    out.write_all(b"\n")
}

/// JSON itself escapes only the controls below the space, and terminals obey others too.
struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if is_printable(text) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|it| match is_unprintable(it) {
            true => (it.encode_utf16(&mut [0; 2]).iter())
                .try_for_each(|unit| write!(out, "\\u{unit:04x}")),
            false => write!(out, "{it}"),
        })
    }
}
