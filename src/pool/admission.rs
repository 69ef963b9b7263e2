//! Whether a task gets a new worker, a place in the queue, or neither.

use super::Pool;
use super::state::{Intake, RunState};
use crate::error::{Result, error};
use crate::executor::Executor;
use crate::sync::Guard;
use crate::task::{Local, Offer};

/// Tasks of a batch admitted under one lock. Workers can start on them while the next lot is queued.
const BATCH: usize = 256;

impl Executor for Pool {
    /// The rejection policy may run user code on this thread.
    #[inline(always)]
    fn execute(&self, local: &Local, offer: Offer) -> Result {
        offer.move_in(self.id)?;
        if self.own_worker(local).is_some_and(|worker| worker.stage(offer)) {
            return Ok(());
        }
        let mut intake = self.intake.lock();
        if !(intake.only_queues() && intake.inbox.try_push(offer)) {
            return self.execute_in_steps(local, intake, offer);
        }
        Pool::unlock_and_summon(intake);
        Ok(())
    }

    fn execute_some(&self, local: &Local, offers: &mut dyn Iterator<Item = Offer>) -> Option<Result> {
        let mut offer = offers.next()?;
        if self.own_worker(local).is_some() {
            return Some(self.execute(local, offer));
        }
        let mut intake = self.intake.lock();
        let mut offers = offers.take(BATCH - 1);
        loop {
            let result = offer.move_in(self.id).and_then(|()| self.admit(&mut intake, offer));
            match result.ok().and_then(|()| offers.next()) {
                Some(next) => offer = next,
                None => return Some(self.conclude(local, intake, offer, result)),
            }
        }
    }
}

impl Pool {
    #[inline(never)]
    fn execute_in_steps(&self, local: &Local, mut intake: Guard<'_, Intake>, offer: Offer) -> Result {
        let result = self.admit(&mut intake, offer);
        self.conclude(local, intake, offer, result)
    }

    /// Wakes a worker for what was admitted, and deals with `last` if it was not.
    #[inline]
    fn conclude(&self, local: &Local, mut intake: Guard<'_, Intake>, last: Offer, result: Result) -> Result {
        if let Err(refusal) = result {
            intake.crew.summon().inspect(|worker| worker.unpark());
            return self.reject(local, intake, last, refusal);
        }
        Pool::unlock_and_summon(intake);
        Ok(())
    }

    #[inline(always)]
    fn unlock_and_summon(mut intake: Guard<'_, Intake>) {
        let worker = intake.crew.summon();
        drop(intake);
        if let Some(worker) = worker {
            worker.unpark();
        }
    }

    /// The JDK's three steps. One lock covers them all, so a shutdown cannot come between two. The caller
    /// summons a worker afterwards.
    #[inline(always)]
    pub(super) fn admit(&self, intake: &mut Intake, offer: Offer) -> Result {
        if intake.run_state != RunState::Running {
            return Err(error!(Shutdown, "the pool has been shut down"));
        }
        intake.close_lanes();

        // 1. A new worker, while the pool is below its core size or prefers threads to queueing.
        let mut no_thread = None;
        if intake.crew.size() < intake.limits.eager_size() && self.wants_worker(intake) {
            no_thread = Some(match self.start_worker(intake, Some(offer)) {
                Ok(()) => return Ok(()),
                Err(error) if intake.crew.size() == 0 => return Err(error),
                Err(error) => error,
            });
        }
        // 2. The queue.
        if self.has_room(intake) {
            intake.inbox.reserve(1)?;
            intake.inbox.push(offer);
            if intake.inbox.has_hidden_entries() {
                self.lookout.call(true);
            }
            return Ok(());
        }
        // 3. A new worker, up to the maximum.
        match no_thread {
            Some(error) => Err(error),
            None if intake.crew.size() < intake.limits.max => self.start_worker(intake, Some(offer)),
            None => Err(error!(
                Full,
                "all {} threads are busy, and the queue is at its capacity of {}",
                intake.crew.size(),
                intake.limits.capacity
            )),
        }
    }

    fn wants_worker(&self, intake: &mut Intake) -> bool {
        intake.crew.size() < intake.limits.core
            || !self.has_fewer_queued_than(&mut intake.inbox, intake.crew.free())
    }

    /// A task that a free worker is about to take uses no capacity. That is all there is to hand-off.
    #[inline]
    fn has_room(&self, intake: &mut Intake) -> bool {
        intake.limits.is_unbounded()
            || self.has_fewer_queued_than(
                &mut intake.inbox,
                intake.limits.capacity.saturating_add(intake.crew.free()),
            )
    }

    pub(super) fn could_admit(&self, intake: &mut Intake) -> bool {
        intake.crew.size() < intake.limits.max || self.has_room(intake)
    }
}

impl Intake {
    /// Whether admission has nothing to decide.
    #[inline(always)]
    pub fn only_queues(&self) -> bool {
        self.run_state == RunState::Running
            && self.limits.is_unbounded()
            && self.crew.size() >= self.limits.eager_size()
    }
}
