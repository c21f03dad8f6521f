//! Running unattended: saved intervals and metrics.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::commands::pause::RuntimeDirectory;
use crate::metrics::{Limits, parse_address};
use crate::saved::Policy;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Always on")]
pub struct ServiceOptions {
    /// Save each interval here, compressed, rotated and within a retention limit
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    #[command(flatten)]
    pub policy: Policy,
    /// Serve /metrics and /healthz; without an address, on loopback [default: 9477]
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = parse_address)]
    #[arg(num_args = 0..=1, default_missing_value = "9477")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub limits: Limits,
    /// Sample page faults on a host without a memory PMU; its source still shows as down
    #[arg(long)]
    pub fall_back: bool,
    #[command(flatten)]
    pub runtime: RuntimeDirectory,
}

impl ServiceOptions {
    pub fn has_outputs(&self) -> bool {
        self.output_dir.is_some() || self.listen.is_some()
    }
}
