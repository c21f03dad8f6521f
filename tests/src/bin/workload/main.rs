//! Workloads whose memory behaviour is known exactly.

mod faults;
mod gate;

use clap::Parser;

#[derive(Parser)]
enum Workload {
    Faults(faults::Faults),
}

fn main() -> anyhow::Result<()> {
    match Workload::parse() {
        Workload::Faults(faults) => faults.run(),
    }
}
