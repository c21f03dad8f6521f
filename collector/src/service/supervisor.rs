//! Keeps a collector running: retries a source that is down, obeys pauses, and counts the gaps.

use std::mem;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Error, Result};
use rustix::event::{PollFd, PollFlags, poll};

use super::{Switch, host_name};
use crate::live::{Collector, Settings};
use crate::notice;
use crate::saved::Merger;
use crate::summary::{Counters, Key, Summary};

/// How often the request for a pause is looked for.
const TICK: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(1);

pub struct Supervisor<'a> {
    settings: Settings<'a>,
    /// Otherwise the first failure is final, and nothing pauses.
    is_persistent: bool,
    switch: Option<Switch>,
    collector: Option<Collector>,
    /// Why nothing is being sampled.
    down: Option<String>,
    retry_at: Instant,
    retry_after: Duration,
    has_sampled: bool,
    /// The current interval: its start, its time without a collector, and a failed one's samples.
    start: SystemTime,
    gaps: Counters,
    counted_until: Instant,
    salvaged: Option<Summary>,
}

impl<'a> Supervisor<'a> {
    /// Makes the first attempt. With a `runtime_dir` it is persistent.
    pub fn start(settings: Settings<'a>, runtime_dir: Option<&Path>) -> Result<Self> {
        let switch = runtime_dir.and_then(|path| {
            let explain = |error: &_| {
                let path = path.display();
                notice(format_args!(
                    "`memlens pause` will not reach this process: {path}: {error}. See --runtime-dir."
                ));
            };
            Switch::create(path).inspect_err(explain).ok()
        });
        let mut supervisor = Self {
            settings,
            is_persistent: runtime_dir.is_some(),
            switch,
            collector: None,
            down: Some(String::new()),
            retry_at: Instant::now(),
            retry_after: TICK,
            has_sampled: false,
            start: SystemTime::now(),
            gaps: Counters::default(),
            counted_until: Instant::now(),
            salvaged: None,
        };
        supervisor.tend()?;
        // Starting is not a gap.
        (supervisor.gaps, supervisor.start) = (Counters::default(), SystemTime::now());
        Ok(supervisor)
    }

    /// Why memory is not being sampled.
    pub fn down(&self) -> Option<&str> {
        let fallback = || self.collector.as_ref()?.no_memory_pmu();
        self.down.as_deref().or_else(fallback)
    }

    pub fn has_sampled(&self) -> bool {
        self.has_sampled
    }

    /// Collects until `deadline`, or until something may have changed. True if the time is up.
    pub fn collect_until(&mut self, deadline: Instant, wake: BorrowedFd<'_>) -> Result<bool> {
        let until = match self.is_persistent {
            true => deadline.min(Instant::now() + TICK),
            false => deadline,
        };
        if let Some(collector) = &mut self.collector {
            if let Err(error) = collector.collect_until(until, &[wake]) {
                self.fail(error)?;
            }
        } else {
            let wait = until.saturating_duration_since(Instant::now()).try_into()?;
            // An interrupted wait is only a short one.
            poll(
                &mut [PollFd::from_borrowed_fd(wake, PollFlags::IN)],
                Some(&wait),
            )
            .ok();
        }
        self.tend()?;
        Ok(Instant::now() >= deadline)
    }

    /// Ends the interval and starts the next.
    pub fn summary(&mut self) -> Result<Summary> {
        let sampled = match self.collector.as_mut().map(Collector::summary).transpose() {
            Ok(sampled) => sampled,
            Err(error) => self.fail(error).map(|()| None)?,
        };
        self.complete(sampled)
    }

    pub fn finish(mut self) -> Result<Summary> {
        self.count_gap();
        let sampled = self.collector.take().map(Collector::finish).transpose()?;
        self.counted_until = Instant::now();
        self.complete(sampled)
    }

    fn complete(&mut self, sampled: Option<Summary>) -> Result<Summary> {
        if sampled.is_none() {
            self.count_gap();
        }
        let mut summary = match (self.salvaged.take(), sampled) {
            (Some(salvaged), sampled) => {
                Merger::join(salvaged, sampled.unwrap_or_else(|| self.blank()))?
            }
            (None, sampled) => sampled.unwrap_or_else(|| self.blank()),
        };
        let start = mem::replace(&mut self.start, summary.end);
        let gaps = mem::take(&mut self.gaps);
        if gaps != Counters::default() {
            summary.start = summary.start.min(start);
            summary.samples.merge(&gaps);
        }
        summary.down = self.down.clone().or(summary.down);
        Ok(summary)
    }

    fn blank(&self) -> Summary {
        let grouping = &self.settings.options.grouping;
        let end = SystemTime::now();
        Summary {
            host: host_name(),
            start: end,
            end,
            duration: Duration::ZERO,
            stints: Vec::new(),
            by: Key::complete(&grouping.keys(self.settings.view, &[])),
            latency: grouping.latency(&[]),
            unweighted: grouping.unweighted,
            sources: Vec::new(),
            samples: Counters::default(),
            down: None,
            rows: Vec::new(),
            contention: None,
        }
    }

    /// A collector counts its own pauses.
    fn count_gap(&mut self) {
        let elapsed = mem::replace(&mut self.counted_until, Instant::now()).elapsed();
        match (&self.collector, self.down.as_deref()) {
            (Some(_), _) => {}
            (None, Some(Summary::PAUSED)) => self.gaps.paused_ns += elapsed.as_nanos() as u64,
            (None, _) => self.gaps.down_ns += elapsed.as_nanos() as u64,
        }
    }

    fn tend(&mut self) -> Result<()> {
        self.count_gap();
        let is_paused = self.down.as_deref() == Some(Summary::PAUSED);
        if let Some(until) = self.switch.as_ref().and_then(Switch::paused_until) {
            if !is_paused {
                self.pause(until)?;
            }
        } else if self.down.is_some()
            && (is_paused || Instant::now() >= self.retry_at)
            && self.switch.as_ref().is_none_or(Switch::claim)
        {
            self.sample().or_else(|error| self.fail(error))?;
        }
        Ok(())
    }

    fn pause(&mut self, until: SystemTime) -> Result<()> {
        let paused = self.collector.as_mut().map_or(Ok(()), Collector::pause);
        paused.or_else(|error| self.fail(error))?;
        self.switch.iter().for_each(Switch::release);
        self.down = Some(Summary::PAUSED.to_owned());
        let until = humantime::format_rfc3339_seconds(until);
        notice(format_args!("The PMU is released until {until}."));
        Ok(())
    }

    fn sample(&mut self) -> Result<()> {
        if let Some(collector) = &mut self.collector {
            collector.resume()?;
        } else {
            let mut collector = Collector::start(self.settings)?;
            collector.take_notices().iter().for_each(notice);
            self.count_gap();
            self.collector = Some(collector);
        }
        if self.down.take().is_some_and(|reason| !reason.is_empty()) {
            notice("Sampling has resumed.");
        }
        (self.has_sampled, self.retry_after) = (true, TICK);
        Ok(())
    }

    fn fail(&mut self, error: Error) -> Result<()> {
        if !self.is_persistent {
            return Err(error);
        }
        self.count_gap();
        if let Some(Ok(rest)) = self.collector.take().map(Collector::finish) {
            self.salvaged = Some(match self.salvaged.take() {
                Some(earlier) => Merger::join(earlier, rest)?,
                None => rest,
            });
        }
        self.switch.iter().for_each(Switch::release);
        self.retry_at = Instant::now() + self.retry_after;
        self.retry_after = LONGEST_RETRY.min(self.retry_after * 2);
        let reason = format!("{error:#}");
        if self.down.as_ref() != Some(&reason) {
            notice(format_args!(
                "The source is down, and will be tried again: {reason}"
            ));
        }
        self.down = Some(reason);
        Ok(())
    }
}
