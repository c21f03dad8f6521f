//! Which thread ran on a CPU at a given time, for records that have no context packet.

use std::collections::VecDeque;

use crate::recording::sideband::Task;

#[derive(Debug, Default)]
pub struct Schedule(VecDeque<(u64, Task)>);

impl Schedule {
    /// Some minutes of a busy CPU.
    const MOST_SWITCHES: usize = 1 << 20;

    pub fn switch(&mut self, time: u64, task: Task) {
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
        (since <= time).then_some(task)
    }
}
