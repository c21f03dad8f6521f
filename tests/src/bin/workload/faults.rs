//! A known number of page faults, all in `workload::faults::touch_pages` on anonymous memory.

use std::process::{self, Command};
use std::sync::{Barrier, Mutex};
use std::{env, thread};

use anyhow::{Result, ensure};
use memlens_tests::workload::Gated;
use memmap2::{Advice, MmapMut};
use serde_json::json;

use crate::gate;

/// Take COUNT page faults in each thread of each process.
#[derive(clap::Args)]
pub struct Faults {
    count: usize,
    /// Threads in each process, the main one included.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    threads: u16,
    /// Child processes that do the same.
    #[arg(long, default_value_t = 0)]
    children: usize,
    /// Start on a line of input, and take no other fault until the input closes.
    #[arg(long)]
    gate: bool,
}

impl Faults {
    pub fn run(&self) -> Result<()> {
        if self.gate {
            return self.run_gated();
        }
        let children: Vec<_> = (0..self.children)
            .map(|_| self.child().spawn())
            .collect::<Result<_, _>>()?;
        thread::scope(|scope| {
            let work = || touch_pages(&mut self.map(), page_size());
            for _ in 1..self.threads {
                scope.spawn(work);
            }
            work();
        });
        for mut child in children {
            ensure!(child.wait()?.success(), "a child failed");
        }
        Ok(())
    }

    fn run_gated(&self) -> Result<()> {
        let mut children: Vec<_> = (0..self.children)
            .map(|_| Gated::start(&mut self.child()))
            .collect();
        let threads = usize::from(self.threads);
        let barrier = &*Box::leak(Box::new(Barrier::new(threads)));
        static MAPPINGS: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());
        // Each thread keeps its mapping, and the process ends without joining them.
        let work = move || {
            barrier.wait();
            let mut memory = MAPPINGS.lock().unwrap().pop().unwrap();
            touch_pages(&mut memory, page_size());
            barrier.wait();
            memory
        };
        for _ in 1..threads {
            thread::spawn(move || {
                barrier.wait();
                let _memory = work();
                barrier.wait();
            });
        }
        barrier.wait();
        gate::settle()?;

        let mappings: Vec<_> = (0..threads).map(|_| self.map()).collect();
        let description = json!({
            "pid": process::id(),
            "children": children.iter().map(Gated::pid).collect::<Vec<_>>(),
            "addresses": mappings.iter().map(|memory| memory.as_ptr().addr()).collect::<Vec<_>>(),
            "length": self.count * page_size(),
        });
        *MAPPINGS.lock().unwrap() = mappings;
        if gate::ready(&description)? {
            children.iter_mut().for_each(Gated::release);
            let _memory = work();
            children.iter_mut().for_each(Gated::wait);
            gate::done()?;
        }
        Ok(())
    }

    fn child(&self) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["faults", &self.count.to_string()]);
        command.args(["--threads", &self.threads.to_string()]);
        command
    }

    fn map(&self) -> MmapMut {
        let memory = MmapMut::map_anon(self.count * page_size()).expect("memory is available");
        // This fails only on a kernel that has no huge pages to avoid.
        memory.advise(Advice::NoHugePage).ok();
        memory
    }
}

#[allow(unsafe_code)]
pub fn page_size() -> usize {
    // SAFETY: sysconf only returns a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Calls nothing, so that the faulting instruction is in this function even without optimisation.
#[inline(never)]
pub fn touch_pages(memory: &mut [u8], page_size: usize) {
    let mut offset = 0;
    while offset < memory.len() {
        memory[offset] = 1;
        offset += page_size;
    }
}
