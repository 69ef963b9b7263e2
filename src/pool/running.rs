//! How a worker runs one task: hooks, timing, counting, and what follows from its end.

use super::crew::Activity;
use super::view::{Stopwatch, stamp};
use super::worker::Worker;
use crate::sync::Relaxed;
use crate::task::{Aftermath, Exit, Hook, Local, Ready, Role};

impl Worker {
    /// Runs tasks for as long as they come easily. It returns one that it took if observing has been switched
    /// meanwhile: a loop that could do both would keep its task in memory, and be half as fast.
    #[inline(never)]
    pub fn work<const IS_OBSERVED: bool>(&self, local: &Local, mut ready: Ready) -> Option<Ready> {
        loop {
            let may_take_quickly = self.run::<IS_OBSERVED>(local, ready, true);
            ready = if may_take_quickly {
                self.take_quickly::<IS_OBSERVED>()?
            } else {
                Ready::Task(self.successor.take()?)
            };
            if self.pool.view.is_on() != IS_OBSERVED {
                self.recover_stamp();
                return Some(ready);
            }
        }
    }

    #[inline(always)]
    pub fn call<A>(&self, local: &Local, hook: &Option<Hook<A>>, argument: A) {
        if let Some(hook) = hook {
            local.enter(self.pool.scope(Role::Guest), None, || hook(argument));
        }
    }

    /// Runs a task's callbacks. A continuation that would be first in the queue stays with this worker, which spares
    /// the queue and a wake-up: then this is false.
    #[inline(never)]
    fn call_back(&self, local: &Local, aftermath: Aftermath) -> bool {
        let pool = &self.pool;
        // The callbacks may run tasks.
        let time = self.notes.take_time().filter(|_| !aftermath.has_waiters());
        if !self.sees_nothing_to_do() || pool.setup.after.is_some() || pool.is_shut_down() {
            aftermath.finish(local);
            return true;
        }
        let Some(successor) = aftermath.finish_and_follow(local, pool.id) else { return true };
        if pool.view.is_on() {
            successor.set_stamp(stamp(local, self.notes.resume(time)));
        }
        self.desk.tally.count_unqueued();
        self.successor.set(Some(successor));
        false
    }

    #[inline(always)]
    fn count(&self, exit: Exit, timing: &Option<Stopwatch>, is_outermost: bool) {
        if let Some(stopwatch) = timing {
            stopwatch.stop(&self.pool, &self.desk.diary, &self.notes, self.index);
        }
        self.desk.tally.count(exit);
        self.desk.is_active.store(!is_outermost, Relaxed);
    }

    /// False if the worker has told the crew that it is free, or has a successor to run.
    #[inline(always)]
    pub fn run<const IS_OBSERVED: bool>(&self, local: &Local, ready: Ready, is_outermost: bool) -> bool {
        let timing = IS_OBSERVED.then(|| {
            let stamp = if let Ready::Task(claim) = &ready { claim.stamp() } else { self.notes.stamp.take() };
            Stopwatch::start(&self.desk.diary, &self.notes, stamp)
        });
        let (pool, setup) = (&self.pool, &self.pool.setup);
        self.desk.is_active.store(true, Relaxed);
        self.call(local, &setup.before, ());
        let mut may_take_quickly = true;
        let outcome = match ready {
            Ready::Bare(runnable) => {
                local.enter(pool.task_scope(Role::Task), None, || runnable.run());
                self.count(Exit::Completed, &timing, is_outermost);
                (Exit::Completed, 0)
            }
            Ready::Task(claim) => {
                let ended = claim.run(local, pool.task_scope(Role::Task), setup.on_unread_failure.as_ref());
                let outcome = (ended.exit, ended.error);
                self.count(ended.exit, &timing, is_outermost);
                let may_announce =
                    is_outermost && pool.counts_free_workers.load(Relaxed) && setup.after.is_none();
                // A submitter who has seen the result then waits for this lock, and finds the worker free.
                let intake = may_announce.then(|| pool.intake.lock());
                let aftermath = ended.publish();
                if let Some(mut intake) = intake {
                    if !aftermath.calls_user() {
                        intake.close_lanes();
                        intake.crew.set(self.index, Activity::Summoned);
                        may_take_quickly = false;
                    }
                }
                if is_outermost && aftermath.has_callbacks() {
                    may_take_quickly = self.call_back(local, aftermath);
                } else {
                    if IS_OBSERVED && (aftermath.has_waiters() || aftermath.calls_user()) {
                        self.notes.forget_time();
                    }
                    aftermath.finish(local);
                }
                outcome
            }
        };
        if IS_OBSERVED && (!is_outermost || setup.after.is_some()) {
            self.notes.forget_time();
        }
        self.call(local, &setup.after, outcome);
        may_take_quickly
    }
}
