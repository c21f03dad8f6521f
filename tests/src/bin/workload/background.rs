//! What a host does all day: steady light work, and processes and cgroups that come and go.

use std::env;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memlens_tests::cgroup::TempCgroup;
use memmap2::MmapMut;

use crate::fire::{allowed_cpus, pin};

/// Take 100 page faults a second on the Nth allowed CPU, until killed.
#[derive(clap::Args)]
pub struct Trickle {
    cpu: usize,
}

impl Trickle {
    pub fn run(&self) -> Result<()> {
        let cpus = allowed_cpus()?;
        pin(cpus[self.cpu % cpus.len()])?;
        loop {
            MmapMut::map_anon(1)?[0] = 1;
            sleep(Duration::from_millis(10));
        }
    }
}

/// As root, ten times a second, run a process that takes 10,000 page faults in a new cgroup.
/// Print how many there was time for.
#[derive(clap::Args)]
pub struct Churn {
    seconds: u64,
}

impl Churn {
    pub fn run(&self) -> Result<()> {
        let (parent, began) = (TempCgroup::create(), Instant::now());
        let mut round = 0;
        while began.elapsed().as_secs() < self.seconds {
            let due = began + Duration::from_millis(100) * round;
            sleep(due.saturating_duration_since(Instant::now()));
            let cgroup = parent.child(&format!("job-{round}.scope"));
            let mut job = cgroup.command(env::current_exe()?);
            ensure!(job.args(["faults", "10000"]).output()?.status.success());
            round += 1;
        }
        println!("{round}");
        Ok(())
    }
}
