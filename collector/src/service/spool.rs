//! Hands summaries to a writer on a thread of its own, so that a disk never holds up collection.
//!
//! While the writer is stalled or failing, summaries wait. Past a bound they are merged, which
//! costs resolution in time, but neither samples nor more memory.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};

use crate::notice;
use crate::saved::Merger;
use crate::summary::{Counters, Summary};

const MAX_WAITING: usize = 64;
const MAX_WAITING_ROWS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    /// For a writer that leaves no trace when it fails.
    Retry,
    Stop,
}

pub struct Spool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Arc<Summary>>,
    /// There is something to write, or a reason to try again.
    is_due: bool,
    is_writing: bool,
    /// Of the last attempt.
    error: Option<Error>,
    has_stopped: bool,
    troubles: Counters,
}

impl Spool {
    pub fn start(
        on_failure: OnFailure,
        mut write: impl FnMut(&Summary) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let spool = Self(shared.clone());
        let thread = thread::Builder::new().name("memlens-write".into());
        thread.spawn(move || {
            loop {
                let summary = shared.next();
                let outcome = write(&summary);
                shared.settle(summary, outcome, on_failure);
            }
        })?;
        Ok(spool)
    }

    /// Fails only if the writer has stopped.
    pub fn push(&self, mut summary: Arc<Summary>) -> Result<()> {
        let mut state = self.0.lock();
        if state.has_stopped {
            return state.error.take().map_or(Ok(()), Err);
        }
        let rows: usize = state.waiting.iter().map(|it| it.rows.len()).sum();
        if (state.waiting.len() >= MAX_WAITING || rows >= MAX_WAITING_ROWS)
            && let Some(last) = state.waiting.pop_back()
        {
            summary = coalesce(last, summary)?;
            state.troubles.coalesced += 1;
        }
        state.waiting.push_back(summary);
        state.is_due = true;
        self.0.changed.notify_all();
        Ok(())
    }

    /// What went wrong since the last call.
    pub fn take_troubles(&self) -> Counters {
        mem::take(&mut self.0.lock().troubles)
    }

    /// Waits until all is written, or an attempt fails.
    pub fn finish(self, patience: Duration) -> Result<()> {
        let is_busy = |state: &mut State| !state.has_stopped && (state.is_due || state.is_writing);
        let waited = self
            .0
            .changed
            .wait_timeout_while(self.0.lock(), patience, is_busy);
        let (mut state, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
        let unwritten = state.waiting.len() + usize::from(state.is_writing);
        let error = match state.error.take() {
            _ if timeout.timed_out() => anyhow!("the output is stalled"),
            Some(error) if state.has_stopped => return Err(error),
            Some(error) => error,
            None => return Ok(()),
        };
        Err(error.context(format!("summaries were left unwritten ({unwritten})")))
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next(&self) -> Arc<Summary> {
        let mut state = self.lock();
        loop {
            if mem::take(&mut state.is_due)
                && !state.has_stopped
                && let Some(summary) = state.waiting.pop_front()
            {
                state.is_writing = true;
                return summary;
            }
            state = self
                .changed
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn settle(&self, summary: Arc<Summary>, outcome: Result<()>, on_failure: OnFailure) {
        let mut state = self.lock();
        let news = match (&state.error, &outcome) {
            (None, Err(error)) if on_failure == OnFailure::Retry => Some(format!(
                "{error:#}. Summaries wait in memory until that is mended."
            )),
            (Some(_), Ok(())) => Some("Writing works again.".to_owned()),
            _ => None,
        };
        if outcome.is_ok() {
            state.is_due = !state.waiting.is_empty();
        } else {
            state.waiting.push_front(summary);
            state.troubles.failed_writes += 1;
            state.has_stopped = on_failure == OnFailure::Stop;
        }
        (state.error, state.is_writing) = (outcome.err(), false);
        self.changed.notify_all();
        // Standard error may be on the same disk.
        drop(state);
        news.into_iter().for_each(notice);
    }
}

fn coalesce(earlier: Arc<Summary>, later: Arc<Summary>) -> Result<Arc<Summary>> {
    let max_rows = later.rows.len().max(MAX_WAITING_ROWS);
    let mut merged = Merger::join(Arc::unwrap_or_clone(earlier), Arc::unwrap_or_clone(later))?;
    if merged.rows.len() > 2 * max_rows {
        merged.keep_top(max_rows / merged.sources.len());
    }
    Ok(merged.into())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use anyhow::bail;

    use super::*;
    use crate::summary::example;

    const FOREVER: Duration = Duration::from_hours(1);

    fn samples(summary: &Summary) -> u64 {
        summary.rows.iter().map(|row| row.stats.samples).sum()
    }

    #[test]
    fn a_stalled_writer_costs_no_samples_and_bounded_memory() {
        let (release, stall) = mpsc::channel::<()>();
        let (written, results) = mpsc::channel();
        let write = move |summary: &Summary| {
            stall.recv().ok();
            Ok(written.send(samples(summary))?)
        };
        let spool = Spool::start(OnFailure::Retry, write).unwrap();
        for interval in 0..300 {
            let cgroups = (0..100).map(|number| (format!("/{interval}/{number}"), 2));
            spool.push(example(interval, cgroups).into()).unwrap();
            let rows: usize = spool.0.lock().waiting.iter().map(|it| it.rows.len()).sum();
            assert!(rows <= 3 * MAX_WAITING_ROWS);
        }
        assert!(spool.take_troubles().coalesced > 200);
        drop(release);
        spool.finish(FOREVER).unwrap();
        assert_eq!(results.try_iter().sum::<u64>(), 300 * 100 * 2);
    }

    #[test]
    fn what_failed_is_written_later_in_order() {
        let (written, results) = mpsc::channel();
        let mut attempts = 0;
        let write = move |summary: &Summary| {
            attempts += 1;
            written.send((attempts > 2).then(|| samples(summary)))?;
            if attempts > 2 {
                Ok(())
            } else {
                bail!("no space")
            }
        };
        let spool = Spool::start(OnFailure::Retry, write).unwrap();
        for count in 1..=2 {
            spool
                .push(example(count, [("/a".into(), count)]).into())
                .unwrap();
            assert_eq!(results.recv().unwrap(), None);
        }
        spool.push(example(3, [("/a".into(), 3)]).into()).unwrap();
        spool.finish(FOREVER).unwrap();
        assert_eq!(Vec::from_iter(results.try_iter().flatten()), [1, 2, 3]);
    }

    #[test]
    fn an_unwritten_summary_is_an_error_at_the_end() {
        let spool = Spool::start(OnFailure::Retry, |_| bail!("no space")).unwrap();
        spool.push(example(0, []).into()).unwrap();
        let error = format!("{:#}", spool.finish(FOREVER).unwrap_err());
        assert_eq!(error, "summaries were left unwritten (1): no space");
    }
}
