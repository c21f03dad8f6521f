//! Attribution of made-up records, and of this test program's own code.

mod compiled;
mod files;
mod history;
mod tables;

use memlens_common::{Field, Sample};

use super::{Code, Machine};
use crate::recording::sideband::{Change, Mmap, Sideband, Task};
use crate::summary::{Key, Observed};

const PID: u32 = 7;

fn task(pid: u32) -> Task {
    Task { pid, tid: pid }
}

fn mmap(pid: u32, start: u64, length: u64, path: &str) -> Mmap {
    Mmap {
        task: task(pid),
        start,
        length,
        executable: path.ends_with(".so"),
        path: path.into(),
        ..Mmap::default()
    }
}

impl Code {
    fn tell(&mut self, time: u64, change: Change) {
        let (cpu, current) = (None, None);
        self.apply(&Sideband {
            time,
            cpu,
            current,
            change,
        });
    }

    fn map(&mut self, time: u64, mmap: Mmap) {
        self.tell(time, Change::Mmap(mmap.into()));
    }

    /// With `address` as both the instruction's and the data's.
    fn show(&mut self, key: Key, pid: u32, address: u64, first: u64, last_ns: u64) -> String {
        self.show_stack(key, pid, address, (first, last_ns), &[])
    }

    fn show_stack(
        &mut self,
        key: Key,
        pid: u32,
        address: u64,
        times: (u64, u64),
        stack: &[u64],
    ) -> String {
        let mut sample = Sample::default();
        (sample[Field::Pid], sample[Field::Time]) = (pid.into(), times.0);
        (
            sample[Field::Ip],
            sample[Field::Addr],
            sample[Field::PhysAddr],
        ) = (address, address, address);
        let observed = Observed {
            sample: &sample,
            last_ns: times.1,
            stack,
        };
        self.value(key, observed).to_string()
    }
}

fn elsewhere() -> Code {
    Code::recorded(Machine::default())
}
