//! Counting tasks. Each worker counts its own, so that no counter is shared.

use super::Pool;
use crate::task::Exit;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct Tally<N> {
    /// Indexed by [`Exit`].
    exits: [N; 4],
    pub rejected: N,
    /// Tasks that went straight to a worker: a new one, or the one that ran the task before.
    pub unqueued: N,
}

impl Tally<u64> {
    pub fn count(&mut self, exit: Exit) {
        self.exits[exit as usize] += 1;
    }
}

/// For the one thread that writes it.
impl Tally<AtomicU64> {
    #[inline]
    pub fn count(&self, exit: Exit) {
        increment(&self.exits[exit as usize]);
    }

    #[inline]
    pub fn count_unqueued(&self) {
        increment(&self.unqueued);
    }
}

#[inline]
fn increment(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

/// A pool's sizes, settings and counters. Later versions add fields only at the end.
///
/// While the pool is quiet, submitted = queued + active + completed + failed + cancelled + returned, but for
/// tasks that run inside other tasks.
#[repr(C)]
#[derive(Clone, Copy, Default)]
#[allow(non_camel_case_types)]
pub struct pool_stats_t {
    /// Workers now.
    pub threads: u64,
    /// The most workers that there have been at once.
    pub largest_threads: u64,
    /// Workers that have a task.
    pub active_threads: u64,
    /// Tasks waiting for a worker.
    pub queued: u64,
    /// Tasks that were queued or given straight to a worker.
    pub submitted: u64,
    /// Those of them that succeeded.
    pub completed: u64,
    /// Those that failed.
    pub failed: u64,
    /// Those that were cancelled, queued or running, evicted or removed.
    pub cancelled: u64,
    /// Those that were taken back to be run elsewhere.
    pub returned: u64,
    /// Submissions that were refused, or that the rejection policy had to deal with. A wait for room that
    /// succeeds is not one.
    pub rejected: u64,
    /// The core size in force.
    pub core_threads: u64,
    /// The maximum size in force.
    pub max_threads: u64,
    /// The queue capacity in force.
    pub queue_capacity: u64,
    /// The keep-alive in force.
    pub keep_alive_ns: u64,
}

impl Pool {
    pub fn stats(&self) -> pool_stats_t {
        let locked = self.lock();
        let (intake, crew) = (&locked.intake, &locked.intake.crew);
        let exits = |exit: Exit| {
            let on_workers = crew.desks().map(|desk| desk.tally.exits[exit as usize].load(Relaxed));
            intake.tally.exits[exit as usize] + on_workers.sum::<u64>()
        };
        pool_stats_t {
            threads: crew.size() as u64,
            largest_threads: crew.largest() as u64,
            active_threads: crew.desks().filter(|desk| desk.is_active.load(Relaxed)).count() as u64,
            queued: locked.queued() as u64,
            submitted: intake.inbox.entered
                + intake.tally.unqueued
                + crew
                    .desks()
                    .map(|desk| desk.lane.lock().taken_back + desk.tally.unqueued.load(Relaxed))
                    .sum::<u64>(),
            completed: exits(Exit::Completed),
            failed: exits(Exit::Failed),
            cancelled: exits(Exit::Cancelled),
            returned: exits(Exit::Returned),
            rejected: intake.tally.rejected,
            core_threads: intake.limits.core as u64,
            max_threads: intake.limits.max as u64,
            queue_capacity: intake.limits.capacity as u64,
            keep_alive_ns: intake.limits.keep_alive,
        }
    }
}
