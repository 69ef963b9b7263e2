//! What is to happen when. A task here is queued, with the timers as its owner, so a cancel frees it at once and leaves a
//! tombstone, as in a pool.

use crate::error::Result;
use crate::sweep;
use crate::sync::table::Token;
use crate::task::RawTask;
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
    pub fn task(&self) -> Option<RawTask> {
        RawTask::remembered(self.task)
    }

    fn is_alive(&self) -> bool {
        self.task().is_some_and(if self.action == Action::Cancel {
            RawTask::is_new
        } else {
            RawTask::is_queued
        })
    }
}

#[derive(Default)]
pub struct DelayQueue {
    timers: BinaryHeap<Reverse<Timer>>,
    /// Tasks that may come back to be set again, for which there is room.
    pub away: usize,
    /// Tasks that are queued here, or are on their way to the pool.
    pub pending: usize,
    deadlines_after_sweep: usize,
}

impl DelayQueue {
    pub fn reserve(&mut self) -> Result {
        self.sweep_if_due();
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

    /// The first timer, if it is due by `time`. It may be a tombstone.
    pub fn pop(&mut self, time: u64) -> Option<Timer> {
        if self.next_due() > time {
            return None;
        }
        let Reverse(timer) = self.timers.pop()?;
        if sweep::is_oversized(self.timers.capacity(), self.timers.len() + self.away + 1) {
            self.edit(|_| ());
        }
        Some(timer)
    }

    /// Changes the timers as a list, and gives back memory that is left over.
    fn edit(&mut self, edit: impl FnOnce(&mut Vec<Reverse<Timer>>)) {
        let mut timers = std::mem::take(&mut self.timers).into_vec();
        edit(&mut timers);
        // There stays room for the timer that the caller may have just popped.
        sweep::shrink(&mut timers, self.away + 1);
        self.timers = timers.into();
    }

    /// Makes the timers that `is_chosen` due at once.
    pub fn bring_forward(&mut self, is_chosen: impl Fn(&Timer) -> bool) {
        self.edit(|timers| {
            for Reverse(timer) in timers.iter_mut().filter(|timer| is_chosen(&timer.0)) {
                timer.due = 0;
            }
        });
    }

    /// Nothing reports the end of a future that has a deadline, so those count as alive from one sweep to the next.
    #[inline]
    pub fn sweep_if_due(&mut self) {
        if sweep::is_due(self.timers.len(), self.pending + self.deadlines_after_sweep) {
            self.sweep();
        }
    }

    #[cold]
    fn sweep(&mut self) {
        self.edit(|timers| {
            let mut kept = 0;
            for place in 0..timers.len() {
                // A heap's order is not that of the cells, so each is a cache miss.
                if let Some(ahead) = timers.get(place + 16).and_then(|ahead| ahead.0.task()) {
                    ahead.prefetch(0);
                }
                let timer = timers[place];
                timers[kept] = timer;
                kept += usize::from(timer.0.is_alive());
            }
            timers.truncate(kept);
        });
        self.deadlines_after_sweep =
            self.timers.iter().filter(|timer| timer.0.action == Action::Cancel).count();
    }
}
