//! Which thread ran on a CPU at a given time, for records that have no context packet.

use std::collections::VecDeque;

use crate::recording::sideband::Task;

#[derive(Debug, Default)]
pub struct Schedule(VecDeque<(u64, Option<Task>)>);

impl Schedule {
    /// Some minutes of a busy CPU.
    const MOST_SWITCHES: usize = 1 << 20;

    pub fn switch(&mut self, time: u64, task: Task) {
        self.push(time, Some(task));
    }

    /// Switches were lost between the last that is known and `time`.
    pub fn lose_track(&mut self, time: u64) {
        let known_until = self
            .0
            .back()
            .map_or(time, |(since, _)| since.saturating_add(1));
        self.push(known_until, None);
    }

    fn push(&mut self, time: u64, task: Option<Task>) {
        if self.0.back().is_none_or(|&(_, last)| last != task) {
            if self.0.len() == Self::MOST_SWITCHES {
                self.0.pop_front();
            }
            self.0.push_back((time, task));
        }
    }

    /// One CPU's records are in order, so asking about a time forgets what came before it.
    #[inline]
    pub fn running_at(&mut self, time: u64) -> Option<Task> {
        while self.0.get(1).is_some_and(|&(since, _)| since <= time) {
            self.0.pop_front();
        }
        let &(since, task) = self.0.front()?;
        task.filter(|_| since <= time)
    }
}
