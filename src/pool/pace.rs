//! Taking tasks one after another, at the least cost to the threads that share the queue.

use super::Pool;
use super::worker::Worker;
use crate::sync::spin::{Spinner, pause};
use crate::sync::{Relaxed, now};
use crate::task::Ready;
use std::cell::Cell;

/// A worker looks how far ahead the submitters are once in a stride of tasks, and at the clock once in a lap.
const STRIDE: u64 = 64;
const LAP: u64 = 8 * STRIDE;
/// Reading right behind a submitter takes each cache line from it several times. So in a stream of tasks, a
/// worker that is this close pauses for about a microsecond.
const TOO_CLOSE: u64 = 128;
const CATCH_UP_PAUSE: u32 = 40;
/// Tasks that go faster than this, in nanoseconds each, go slower if another worker joins in: passing the queue
/// between cores costs more than they do.
pub const BRISK: u64 = 150;

/// How many tasks workers had taken at some moment.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub time: u64,
    pub tasks: u64,
}

impl Mark {
    pub fn of(pool: &Pool) -> Mark {
        Mark { time: now(), tasks: pool.front.popped() }
    }

    /// Whether tasks have been taken at less than `pace` nanoseconds each since `earlier`.
    pub fn beats(self, earlier: Mark, pace: u64) -> bool {
        self.tasks.saturating_sub(earlier.tasks) * pace > self.time - earlier.time
    }
}

/// What a worker has learnt about the load.
#[derive(Default)]
pub struct Habits {
    pub spinner: Spinner,
    pub is_in_the_way: Cell<bool>,
    /// The mark from its last wait, and when that ended.
    pub last_lull: Cell<Option<(Mark, u64)>>,
    taken: Cell<u64>,
    /// Tasks taken in a row, with no other worker and no empty ring between them.
    streak: Cell<u64>,
    /// Where in the ring the next of those would be.
    pub position: Cell<u64>,
    lap: Cell<Mark>,
}

impl Worker {
    /// The next task, if taking it needs only the outlet's lock.
    #[inline(always)]
    pub fn take_quickly<const IS_OBSERVED: bool>(&self) -> Option<Ready> {
        let (front, habits) = (&self.pool.front, &self.habits);
        habits.spinner.note_progress();
        habits.taken.set(habits.taken.get() + 1);
        if habits.taken.get() % STRIDE == 0 && self.take_stock() {
            return None;
        }
        loop {
            let mut outlet = front.outlet.lock_noting_delay(|| self.notes.forget_time());
            if outlet.needs_both_locks {
                return None;
            }
            let position = outlet.position();
            let streak =
                if habits.position.replace(position + 1) == position { habits.streak.get() + 1 } else { 1 };
            if let Some(ready) = front.pop(&mut outlet, streak > 2) {
                habits.streak.set(streak);
                if IS_OBSERVED {
                    self.notes.stamp.set(outlet.stamp());
                    if outlet.position() > position + 2 {
                        // It has passed over dead entries.
                        self.notes.forget_time();
                    }
                }
                return Some(ready);
            }
            habits.position.set(outlet.position());
            drop(outlet);
            if !self.linger() {
                return None;
            }
        }
    }

    /// For a task that was taken quickly just as observing began. Its stamp is lost if another has been popped since.
    #[cold]
    pub fn recover_stamp(&self) {
        self.notes.stamp.set(self.pool.front.outlet.lock().stamp_for(self.habits.position.get()));
    }

    /// Whether the queue is empty and the pool as usual. It may say no when they are.
    #[inline]
    pub fn sees_nothing_to_do(&self) -> bool {
        let lookout = &self.pool.lookout;
        !lookout.is_called() && !lookout.ring.has_reached(self.habits.position.get())
    }

    /// True if this worker shares the queue with others, and they would be faster without it.
    #[cold]
    fn take_stock(&self) -> bool {
        self.notes.forget_time();
        let (habits, lookout) = (&self.habits, &self.pool.lookout);
        let is_streaming = habits.streak.get() >= STRIDE && habits.spinner.has_own_core();
        if is_streaming
            && !lookout.is_called()
            && !lookout.ring.has_reached(habits.position.get() + TOO_CLOSE)
        {
            pause(CATCH_UP_PAUSE);
        }
        if habits.taken.get() % LAP == 0 {
            let end = Mark::of(&self.pool);
            let start = habits.lap.replace(end);
            let is_shared = end.tasks > start.tasks + LAP + LAP / 8;
            habits.is_in_the_way.set(is_shared && end.beats(start, BRISK));
        }
        habits.is_in_the_way.get()
    }

    /// Watches the ring for an instant, still counted as busy, so that neither this worker nor a submitter
    /// touches the other's lock. False if nothing came.
    #[inline(never)]
    fn linger(&self) -> bool {
        self.notes.forget_time();
        let (habits, lookout) = (&self.habits, &self.pool.lookout);
        let was_streaming = habits.streak.replace(0) > 1;
        if lookout.is_called() || self.pool.counts_free_workers.load(Relaxed) || !habits.spinner.pays() {
            return false;
        }
        if was_streaming && habits.spinner.has_own_core() {
            pause(CATCH_UP_PAUSE);
        }
        habits.spinner.poll(|| lookout.ring.has_reached(habits.position.get()) || lookout.is_called())
    }
}
