//! What is to happen when. A task here is queued, with the timetable as its home, so a cancel frees it at once
//! and leaves a dead entry, as in a pool.

use crate::error::Result;
use crate::sync::table::Token;
use crate::task::Task;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repeat {
    Never,
    AtRate(u64),
    WithDelay(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Run(Repeat),
    Cancel,
}

/// Ordered by time, and then by when it was first set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub due: u64,
    pub number: u64,
    pub task: Token,
    pub action: Action,
}

impl Timer {
    pub fn task(&self) -> Task {
        Task::issued(self.task)
    }

    fn is_alive(&self) -> bool {
        let Some(task) = Task::remembered(self.task) else { return false };
        if self.action == Action::Cancel { task.is_new() } else { task.is_queued() }
    }
}

#[derive(Default)]
pub struct Timetable {
    timers: BinaryHeap<Reverse<Timer>>,
    /// Tasks that may come back to be set again, for which there is room.
    pub away: usize,
    /// Tasks that are queued here, or are on their way to the pool.
    pub pending: usize,
    deadlines_after_sweep: usize,
}

impl Timetable {
    pub fn reserve(&mut self) -> Result {
        self.tidy();
        Ok(self.timers.try_reserve(self.away + 1)?)
    }

    /// True if it is now the first to be due.
    pub fn add(&mut self, timer: Timer) -> bool {
        self.timers.push(Reverse(timer));
        self.next_due() == timer.due
    }

    /// `u64::MAX` if there is none. Comparing two `Option`s compiles to a branch that Memcheck reports.
    pub fn next_due(&self) -> u64 {
        self.timers.peek().map_or(u64::MAX, |first| first.0.due)
    }

    /// The first timer, if it is due by `time`. It may be dead.
    pub fn pop(&mut self, time: u64) -> Option<Timer> {
        (self.next_due() <= time).then(|| Some(self.timers.pop()?.0)).flatten()
    }

    /// Makes the timers that `is_chosen` due at once.
    pub fn bring_forward(&mut self, is_chosen: impl Fn(&Timer) -> bool) {
        let mut timers = std::mem::take(&mut self.timers).into_vec();
        timers.iter_mut().filter(|timer| is_chosen(&timer.0)).for_each(|timer| timer.0.due = 0);
        self.timers = timers.into();
    }

    /// Sweeps once most entries may be dead. Nothing reports the end of a future that has a deadline.
    #[inline]
    pub fn tidy(&mut self) {
        if self.timers.len() > 3 * (self.pending + self.deadlines_after_sweep) + 256 {
            self.sweep();
        }
    }

    #[cold]
    fn sweep(&mut self) {
        let mut timers = std::mem::take(&mut self.timers).into_vec();
        let mut kept = 0;
        for place in 0..timers.len() {
            // A heap's order is not that of the cells, so each is a cache miss.
            timers
                .get(place + 16)
                .and_then(|ahead| Task::remembered(ahead.0.task))
                .inspect(|task| task.prefetch(0));
            let timer = timers[place];
            timers[kept] = timer;
            kept += usize::from(timer.0.is_alive());
        }
        timers.truncate(kept);
        self.deadlines_after_sweep = timers.iter().filter(|timer| timer.0.action == Action::Cancel).count();
        if kept > 0 || self.away > 0 || timers.capacity() <= 1 << 14 {
            self.timers = timers.into();
        }
    }
}
