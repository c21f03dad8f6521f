//! Workloads whose memory behaviour is known exactly.

mod faults;
mod fire;
mod gate;
mod simulate;

use clap::Parser;

#[derive(Parser)]
enum Workload {
    Faults(faults::Faults),
    Fire(fire::Fire),
    Simulate(simulate::Simulate),
}

fn main() -> anyhow::Result<()> {
    match Workload::parse() {
        Workload::Faults(faults) => faults.run(),
        Workload::Fire(fire) => fire.run(),
        Workload::Simulate(simulate) => simulate.run(),
    }
}
