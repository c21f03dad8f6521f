//! `--pid` and a command: tells the kernel which processes count. Its tracepoints add their children.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use memlens_common::config::process;
use procfs::process::{Process, all_processes};

use super::kernel::Kernel;

pub fn select(kernel: &mut Kernel, pids: &[u32], launches_command: bool) -> Result<()> {
    kernel.trace(["sched_process_fork", "sched_process_exec"])?;
    let memory = kernel.share("PROCESSES")?;
    let state = |pid: i32| &memory.bytes()[pid as usize];
    let own = std::process::id() as i32;
    for &pid in pids {
        // A thread's id stands for its process.
        let status = Process::new(pid as i32).and_then(|process| process.status());
        let status = status
            .ok()
            .with_context(|| format!("--pid {pid}: there is no such process"))?;
        state(status.tgid).store(process::SELECTED, SeqCst);
    }
    // A child that is born before its parent is marked is found by the next pass.
    let mut grew = !pids.is_empty();
    while std::mem::take(&mut grew) {
        let processes = all_processes().context("cannot list processes")?;
        for stat in processes.filter_map(|process| process.ok()?.stat().ok()) {
            if state(stat.ppid).load(SeqCst) == process::SELECTED {
                grew |= state(stat.pid).swap(process::SELECTED, SeqCst) != process::SELECTED;
            }
        }
    }
    if launches_command {
        state(own).store(process::LAUNCHER, SeqCst);
    }
    Ok(())
}
