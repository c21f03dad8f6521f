//! `memlens decode`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use memlens_common::DataSrc;

use crate::summary::data_src_text::perf_text;

/// Print raw data_src values in the words of perf script
#[derive(clap::Args)]
pub struct Decode {
    /// In hexadecimal as perf prints it, with or without 0x
    #[arg(required = true, value_name = "VALUE", value_parser = parse_hexadecimal)]
    values: Vec<u64>,
}

impl Decode {
    pub fn run(self) -> Result<ExitCode> {
        for value in self.values {
            writeln!(io::stdout(), "{value:#x} {}", perf_text(DataSrc(value)))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn parse_hexadecimal(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(&text), 16).or(Err(
        "it must be up to 16 hexadecimal digits, such as 0x10268100142",
    ))
}
