//! One planned event opened on one CPU, and what the kernel did to it besides sampling.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_RECORD_SAMPLE, PERF_RECORD_THROTTLE,
    PERF_TYPE_SOFTWARE,
};

use crate::summary::{Counters, Rate};
use crate::sys::perf::{self, Attributes, Event, Ring, Tasks, control};

pub struct Counter {
    /// The group's leader first; the sampling event is the last.
    group: Vec<Event>,
    /// No sample should arrive here. Throttling is reported only here, and by new kernels only
    /// for the leader.
    rings: Vec<Ring>,
    /// A cgroup event's clock also stops while the cgroup is idle; this one's only with the CPU.
    heartbeat: Option<Event>,
    tasks: Tasks,
    checked: Instant,
    last: Reading,
    /// The time without a counter according to the control page, when it was last looked at.
    hint_ns: u64,
    was_throttled: bool,
}

#[derive(Clone, Copy, Default)]
struct Reading {
    enabled_ns: u64,
    waited_ns: u64,
    lost: u64,
}

impl Counter {
    /// Opens it disabled.
    pub fn open(
        (leader, attributes): (Option<Attributes>, Attributes),
        tasks: Tasks,
        cpu: u32,
        program: BorrowedFd<'_>,
    ) -> io::Result<Self> {
        let leader = leader
            .map(|it| Event::open(it, tasks, cpu, None))
            .transpose()?;
        let sampling = Event::open(attributes, tasks, cpu, leader.as_ref())?;
        sampling.attach(program)?;
        let group: Vec<_> = leader.into_iter().chain([sampling]).collect();
        Ok(Self {
            rings: group
                .iter()
                .map(|it| Ring::map(it, 1))
                .collect::<io::Result<_>>()?,
            group,
            heartbeat: matches!(tasks, Tasks::Cgroup(_))
                .then(|| heartbeat(cpu))
                .transpose()?,
            tasks,
            checked: Instant::now(),
            last: Reading::default(),
            hint_ns: 0,
            was_throttled: false,
        })
    }

    /// An event that follows a command is enabled by the command's `exec`.
    pub fn enable(&mut self) -> io::Result<()> {
        self.checked = Instant::now();
        match self.tasks {
            Tasks::All | Tasks::Cgroup(_) => self.group[0].enable(),
            Tasks::ThisThread => Ok(()),
        }
    }

    pub fn disable(&self) -> io::Result<()> {
        self.group[0].disable()
    }

    pub fn set_rate(&self, rate: Rate) -> io::Result<()> {
        let (Rate::Period(number) | Rate::Frequency(number)) = rate;
        self.group[self.group.len() - 1].restart(number)
    }

    pub fn has_run(&self) -> bool {
        self.read().is_some_and(|it| it.enabled_ns > it.waited_ns)
    }

    /// Interrupts the event's CPU.
    fn read(&self) -> Option<Reading> {
        let [_, enabled_ns, running_ns, lost] = self.group.last()?.read().ok()?;
        Some(Reading {
            enabled_ns,
            waited_ns: enabled_ns.saturating_sub(running_ns),
            lost,
        })
    }

    pub fn is_dead(&self) -> bool {
        let clock = self.heartbeat.as_ref().or(self.group.last());
        self.tasks != Tasks::ThisThread && clock.is_some_and(Event::has_lost_its_cpu)
    }

    /// Counts the losses since the last call, and gives the factor that makes up for time spent
    /// without a counter. Unless `exactly`, a CPU that shows no such time is left in peace.
    pub fn check(&mut self, exactly: bool, counters: &mut Counters) -> f64 {
        for ring in &mut self.rings {
            ring.drain(|kind, _| match kind {
                PERF_RECORD_SAMPLE => counters.bypassed += 1,
                PERF_RECORD_THROTTLE => {
                    counters.throttled += 1;
                    self.was_throttled = true;
                }
                _ => {}
            });
        }
        let elapsed_ns = std::mem::replace(&mut self.checked, Instant::now())
            .elapsed()
            .as_nanos();
        let clock = |word: usize| {
            self.rings
                .last()
                .map_or(0, |it| it.control()[word].load(Relaxed))
        };
        let hint_ns = clock(control::TIME_ENABLED).saturating_sub(clock(control::TIME_RUNNING));
        let hinted = std::mem::replace(&mut self.hint_ns, hint_ns) != hint_ns;
        let shared = self.tasks != Tasks::ThisThread;
        let Some(now) = (exactly || (hinted && shared))
            .then(|| self.read())
            .flatten()
        else {
            return 1.0;
        };
        let before = std::mem::replace(&mut self.last, now);
        // Throttling records that overflow the ring are counted as lost too, but are not samples.
        if !std::mem::take(&mut self.was_throttled) {
            counters.lost += now.lost.saturating_sub(before.lost);
        }
        let waited_ns = if shared {
            now.waited_ns.saturating_sub(before.waited_ns)
        } else {
            0
        };
        counters.multiplexed_ns += waited_ns;
        let elapsed_ns = match self.tasks {
            Tasks::Cgroup(_) => now.enabled_ns.saturating_sub(before.enabled_ns).into(),
            _ => elapsed_ns,
        };
        match elapsed_ns.checked_sub(waited_ns.into()) {
            Some(running_ns @ 1..) => elapsed_ns as f64 / running_ns as f64,
            _ => 1.0,
        }
    }
}

fn heartbeat(cpu: u32) -> io::Result<Event> {
    let mut attributes =
        perf::attributes(PERF_TYPE_SOFTWARE, [PERF_COUNT_SW_DUMMY.into(), 0, 0, 0]);
    attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED.into();
    attributes.set_disabled(0);
    Event::open(attributes, Tasks::All, cpu, None)
}
