//! Samples from the test PMU, taken by threads on known CPUs.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::{mem, thread};

use anyhow::{Context, Result};

/// In a guest, play each scenario file in a thread of its own, the Nth on the Nth allowed CPU.
#[derive(clap::Args)]
pub struct Fire {
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Play each file this many times.
    #[arg(long, default_value_t = 1)]
    rounds: u32,
    /// Sleep this long after each round.
    #[arg(long, default_value_t = 0)]
    pause_ms: u64,
}

impl Fire {
    pub fn run(&self) -> Result<()> {
        let cpus = allowed_cpus()?;
        thread::scope(|scope| {
            let threads: Vec<_> = (self.files.iter().zip(cpus.iter().cycle()))
                .map(|(file, &cpu)| scope.spawn(move || self.play(file, cpu)))
                .collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap())
        })
    }

    fn play(&self, file: &PathBuf, cpu: usize) -> Result<()> {
        pin(cpu)?;
        let scenario = fs::read(file).with_context(|| file.display().to_string())?;
        let mut pmu = open_pmu()?;
        for _ in 0..self.rounds {
            pmu.write_all(&scenario)?;
            thread::sleep(std::time::Duration::from_millis(self.pause_ms));
        }
        Ok(())
    }
}

pub fn open_pmu() -> Result<File> {
    let pmu = File::options().write(true).open("/proc/testpmu/fire");
    pmu.context("this workload needs a guest with the test PMU")
}

#[allow(unsafe_code)]
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    // SAFETY: a cpu_set_t is plain bits; the kernel gets its true size, and every index is in it.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&set), &mut set) != 0 {
            return Err(io::Error::last_os_error());
        }
        let all = 0..libc::CPU_SETSIZE as usize;
        Ok(all.filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect())
    }
}

/// Keeps the calling thread on one CPU.
#[allow(unsafe_code)]
pub fn pin(cpu: usize) -> io::Result<()> {
    // SAFETY: a cpu_set_t is plain bits, CPU_SET checks its index, and the size is the true one.
    let status = unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
