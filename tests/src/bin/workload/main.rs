//! Workloads whose memory behaviour is known exactly.

mod faults;
mod fire;
mod gate;

use clap::Parser;

#[derive(Parser)]
enum Workload {
    Faults(faults::Faults),
    Fire(fire::Fire),
}

fn main() -> anyhow::Result<()> {
    match Workload::parse() {
        Workload::Faults(faults) => faults.run(),
        Workload::Fire(fire) => fire.run(),
    }
}
