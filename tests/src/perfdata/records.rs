//! Records other than samples.

use super::event::{id_of, sampled::*};
use super::{Fields, Recording, frame};

const USER: u16 = 2;
/// Data in a mapping's record, exec in a name's, out in a switch's.
const BIT_13: u16 = 1 << 13;

impl Recording {
    /// Any record, with no trailer.
    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        frame(&mut self.data, kind, misc, body);
        self
    }

    /// Ends one pass of perf over the buffers of all CPUs.
    pub fn round(&mut self) -> &mut Self {
        self.record(68, 0, &[])
    }

    pub(super) fn sideband(
        &mut self,
        (kind, misc): (u32, u16),
        (time, cpu, tid): (u64, u32, u32),
        mut body: Fields,
    ) -> &mut Self {
        let event = self.events.len() - 1;
        let (task, id) = (u64::from(tid) * 0x1_0000_0001, id_of(event));
        let trailer = [task, time, id, id, cpu.into(), id];
        for (bit, value) in [TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER]
            .iter()
            .zip(trailer)
        {
            if self.events[event].sample_type & bit != 0 {
                body = body.u64s(&[value]);
            }
        }
        self.record(kind, misc, &body.0)
    }

    pub fn comm(&mut self, time: u64, pid: u32, tid: u32, name: &str) -> &mut Self {
        let body = Fields::default().u32s(&[pid, tid]).padded(name);
        self.sideband((3, USER), (time, 0, tid), body)
    }

    pub fn exec(&mut self, time: u64, pid: u32, name: &str) -> &mut Self {
        let body = Fields::default().u32s(&[pid, pid]).padded(name);
        self.sideband((3, USER | BIT_13), (time, 0, pid), body)
    }

    /// The main thread of `parent` starts a thread or a process.
    pub fn fork(&mut self, time: u64, parent: u32, pid: u32, tid: u32) -> &mut Self {
        let body = Fields::default().u32s(&[pid, parent, tid, parent]);
        self.sideband((7, 0), (time, 0, parent), body.u64s(&[time]))
    }

    pub fn exit(&mut self, time: u64, pid: u32, tid: u32) -> &mut Self {
        let body = Fields::default().u32s(&[pid, 1, tid, 1]);
        self.sideband((4, 0), (time, 0, tid), body.u64s(&[time]))
    }

    /// Maps a file from its start. Paths of code end in `.so` or have a `bin` directory.
    pub fn mmap(&mut self, time: u64, pid: u32, start: u64, bytes: u64, path: &str) -> &mut Self {
        let code = path.ends_with(".so") || path.contains("/bin/");
        let body = Fields::default()
            .u32s(&[pid, pid])
            .u64s(&[start, bytes, 0, 0, 0, 0])
            .u32s(&[if code { 5 } else { 3 }, 2])
            .padded(path);
        let misc = if code { USER } else { USER | BIT_13 };
        self.sideband((10, misc), (time, 0, pid), body)
    }

    /// The kernel's image or a module, as perf describes it at the start.
    pub fn kernel_mmap(&mut self, start: u64, bytes: u64, path: &str) -> &mut Self {
        let body = Fields::default()
            .u32s(&[u32::MAX, 0])
            .u64s(&[start, bytes, 0]);
        self.sideband((1, 1), (0, 0, 0), body.padded(path))
    }

    /// The user's frames for the samples that hold `cookie`.
    pub fn deferred_callers(&mut self, time: u64, cookie: u64, frames: &[u64]) -> &mut Self {
        let body = Fields::default().u64s(&[cookie, frames.len() as u64]);
        self.sideband((22, USER), (time, 0, 100), body.u64s(frames))
    }

    pub fn cgroup(&mut self, time: u64, id: u64, path: &str) -> &mut Self {
        let body = Fields::default().u64s(&[id]).padded(path);
        self.sideband((19, 0), (time, 0, 1), body)
    }

    /// `cpu` leaves the thread `from` for the thread `tid`.
    pub fn switch(&mut self, time: u64, cpu: u32, from: u32, pid: u32, tid: u32) -> &mut Self {
        let body = Fields::default().u32s(&[pid, tid]);
        self.sideband((15, BIT_13), (time, cpu, from), body)
    }

    pub fn lost(&mut self, time: u64, count: u64) -> &mut Self {
        let body = Fields::default().u64s(&[id_of(0), count]);
        self.sideband((2, 0), (time, 0, 1), body)
    }

    /// At time 0 it is perf's own total of what was lost, written at the end.
    pub fn lost_samples(&mut self, time: u64, count: u64) -> &mut Self {
        self.sideband((13, 0), (time, 0, 1), Fields::default().u64s(&[count]))
    }

    pub fn throttle(&mut self, time: u64) -> &mut Self {
        let body = Fields::default().u64s(&[time, id_of(0), id_of(0)]);
        self.sideband((5, 0), (time, 0, 1), body)
    }
}
