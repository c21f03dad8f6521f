//! The binary against outside tools. Every test is `#[ignore]`d; run `cargo xtask test tools`.

mod html;
mod oracle;
mod packaging;
mod readers;
mod report;
mod top;
