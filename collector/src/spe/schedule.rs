//! Which thread ran on a CPU at a given time, for records that have no context packet.

use std::collections::VecDeque;

use crate::recording::sideband::Task;

#[derive(Debug, Default)]
pub struct Schedule {
    /// Each thread, or `None` for an unknown one, with the time from which it ran.
    turns: VecDeque<(u64, Option<Task>)>,
    /// Whether earlier turns were dropped that may yet be asked for.
    is_cut: bool,
    /// Whether one was.
    pub has_missed: bool,
}

impl Schedule {
    pub fn switch(&mut self, time: u64, task: Task) {
        self.push(time, Some(task));
    }

    /// Switches were lost between the last that is known and `time`.
    pub fn lose_track(&mut self, time: u64) {
        let last = self.turns.back();
        self.push(
            last.map_or(time, |(since, _)| since.saturating_add(1)),
            None,
        );
    }

    fn push(&mut self, time: u64, task: Option<Task>) {
        if self.turns.back().is_none_or(|&(_, last)| last != task) {
            self.turns.push_back((time, task));
        }
    }

    pub fn switches(&self) -> usize {
        self.turns.len()
    }

    pub fn keep_latest(&mut self, switches: usize) {
        let excess = self.turns.len().saturating_sub(switches);
        self.is_cut |= excess > 0;
        self.turns.drain(..excess);
        self.turns.shrink_to_fit();
    }

    /// One CPU's records are in order, so asking about a time forgets what came before it.
    #[inline]
    pub fn running_at(&mut self, time: u64) -> Option<Task> {
        while self.turns.get(1).is_some_and(|&(since, _)| since <= time) {
            self.turns.pop_front();
        }
        let &(since, task) = self.turns.front()?;
        if since > time {
            self.has_missed |= std::mem::take(&mut self.is_cut);
            return None;
        }
        task
    }
}
