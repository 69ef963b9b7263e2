//! The tasks that a wait is for, so that a waiting worker can run those that are queued in its own pool.

use crate::error::Result;
use crate::task::{HomeId, Task};
use std::collections::VecDeque;

/// It keeps no task: entries go stale, and are dropped when they are met or the list has doubled.
#[derive(Default)]
pub struct Backlog {
    tasks: VecDeque<Task>,
    reserved: usize,
    after_last_sweep: usize,
    /// So many at the front are known to be of no use to a worker of the home with this index. As an
    /// `Option` it compiles to a branch on bytes that are not set, which Memcheck reports.
    passed_over: (u32, usize),
}

impl Backlog {
    /// Makes room for one [`Backlog::add`].
    pub fn reserve(&mut self) -> Result {
        if self.tasks.len() > 2 * self.after_last_sweep + 1024 {
            self.tasks.retain(|task| task.is_queued());
            (self.after_last_sweep, self.passed_over) = (self.tasks.len(), (0, 0));
        }
        self.tasks.try_reserve(self.reserved + 1)?;
        self.reserved += 1;
        Ok(())
    }

    /// For a task that its executor has accepted, or none if it refused.
    pub fn add(&mut self, task: Option<Task>) {
        self.reserved -= 1;
        self.tasks.extend(task);
    }

    /// The oldest task that is queued in `home`.
    pub fn next_in(&mut self, home: HomeId) -> Option<Task> {
        let mut skipped = if self.passed_over.0 == home.index() { self.passed_over.1 } else { 0 };
        let found = loop {
            match self.tasks.get(skipped) {
                Some(task) if !task.is_queued() => _ = self.tasks.swap_remove_front(skipped),
                Some(task) if !task.is_in(home) => skipped += 1,
                task => break task.copied(),
            }
        };
        self.passed_over = (home.index(), skipped);
        found
    }
}
