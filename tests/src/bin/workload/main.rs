//! Workloads whose memory behaviour is known exactly.

mod background;
mod bursts;
mod faults;
mod fire;
mod gate;
mod simulate;

use clap::Parser;

#[derive(Parser)]
enum Workload {
    Bursts(bursts::Bursts),
    Churn(background::Churn),
    Trickle(background::Trickle),
    Faults(faults::Faults),
    Fire(fire::Fire),
    Simulate(simulate::Simulate),
}

fn main() -> anyhow::Result<()> {
    match Workload::parse() {
        Workload::Bursts(bursts) => bursts.run(),
        Workload::Churn(churn) => churn.run(),
        Workload::Trickle(trickle) => trickle.run(),
        Workload::Faults(faults) => faults.run(),
        Workload::Fire(fire) => fire.run(),
        Workload::Simulate(simulate) => simulate.run(),
    }
}
