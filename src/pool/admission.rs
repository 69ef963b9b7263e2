//! Whether a task gets a new worker, a place in the queue, or neither.

use super::Pool;
use super::state::{Intake, RunState};
use super::view::stamp;
use crate::error::{Result, error};
use crate::executor::{Executor, IfFull, Terms};
use crate::sync::{Guard, now};
use crate::task::{Local, Offer, Runnable};

/// Tasks of a batch admitted under one lock. Workers can start on them while the next lot is queued.
const BATCH: usize = 256;

impl Executor for Pool {
    /// The rejection policy may run user code on this thread.
    #[inline(always)]
    fn execute(&self, local: &Local, offer: Offer) -> Result {
        if self.view.is_on() {
            return self.execute_observed(local, offer, &Terms::USUAL);
        }
        offer.move_in(self.id)?;
        self.queue_easily(local, offer)
            .or_else(|intake| self.execute_in_steps(local, intake, offer, &Terms::USUAL))
    }

    #[inline(always)]
    fn try_queue(&self, local: &Local, offer: Offer) -> bool {
        if self.view.is_on() {
            let stamp = stamp(local, now());
            if let Offer::Bare(runnable) = offer {
                return self.queue_stamped(runnable, stamp);
            }
            offer.set_stamp(stamp);
        }
        let is_queued = offer.move_in(self.id).is_ok() && self.queue_easily(local, offer).is_ok();
        if !is_queued {
            offer.move_out();
        }
        is_queued
    }

    fn execute_some(
        &self,
        local: &Local,
        offers: &mut dyn Iterator<Item = Offer>,
        terms: &Terms,
    ) -> Option<Result> {
        let mut offer = offers.next()?;
        if self.view.is_on() {
            return Some(self.execute_observed(local, offer, terms));
        }
        if let Err(error) = offer.move_in(self.id) {
            return Some(Err(error));
        }
        if terms.priority == 0 && local.worker_of(self.id).is_some_and(|worker| worker.stage(offer)) {
            return Some(Ok(()));
        }
        let mut intake = self.intake.lock();
        let mut result = self.admit(&mut intake, offer, terms);
        let mut rest = offers.take(BATCH - 1);
        while let Some(next) = result.is_ok().then(|| rest.next()).flatten() {
            offer = next;
            let moved_in = offer.move_in(self.id);
            if moved_in.is_err() || !(intake.only_queues() && intake.inbox.try_push(offer)) {
                result = moved_in.and_then(|()| self.admit(&mut intake, offer, terms));
            }
        }
        Some(self.conclude(local, intake, offer, terms, result))
    }
}

impl Pool {
    /// Queues it if admission has nothing to decide. Otherwise returns the lock.
    #[inline(always)]
    fn queue_easily(&self, local: &Local, offer: Offer) -> std::result::Result<(), Guard<'_, Intake>> {
        if local.worker_of(self.id).is_some_and(|worker| worker.stage(offer)) {
            return Ok(());
        }
        let mut intake = self.intake.lock();
        if !(intake.only_queues() && intake.inbox.try_push(offer)) {
            return Err(intake);
        }
        Pool::unlock_and_summon(intake);
        Ok(())
    }

    /// False unless that is easy.
    #[inline(never)]
    fn queue_stamped(&self, runnable: Runnable, stamp: u64) -> bool {
        let mut intake = self.intake.lock();
        let is_queued = intake.only_queues() && intake.inbox.try_push_stamped(runnable, stamp);
        if is_queued {
            Pool::unlock_and_summon(intake);
        }
        is_queued
    }

    /// The time of submission goes in the queue if that is easy, and otherwise in the task's cell, made if need be.
    #[inline(never)]
    fn execute_observed(&self, local: &Local, offer: Offer, terms: &Terms) -> Result {
        let stamp = stamp(local, now());
        if matches!(offer, Offer::Bare(runnable) if terms.priority == 0 && self.queue_stamped(runnable, stamp))
        {
            return Ok(());
        }
        let made = offer.task().is_none().then(|| offer.to_handle(local)).transpose()?;
        let offer = made.as_ref().map_or(offer, |task| Offer::Private(**task));
        offer.move_in(self.id)?;
        offer.set_stamp(stamp);
        let queued =
            if terms.priority == 0 { self.queue_easily(local, offer) } else { Err(self.intake.lock()) };
        let result = queued.or_else(|intake| self.execute_in_steps(local, intake, offer, terms));
        if let Some(task) = made {
            task.release(local);
        }
        result
    }

    #[inline(never)]
    fn execute_in_steps(
        &self,
        local: &Local,
        mut intake: Guard<'_, Intake>,
        offer: Offer,
        terms: &Terms,
    ) -> Result {
        let result = self.admit(&mut intake, offer, terms);
        self.conclude(local, intake, offer, terms, result)
    }

    /// Wakes a worker for what was admitted, and deals with `last` if it was not.
    #[inline]
    fn conclude(
        &self,
        local: &Local,
        mut intake: Guard<'_, Intake>,
        last: Offer,
        terms: &Terms,
        result: Result,
    ) -> Result {
        if let Err(refusal) = result {
            intake.crew.summon().inspect(|worker| worker.unpark());
            return self.reject(local, intake, last, terms, refusal);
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
    pub(super) fn admit(&self, intake: &mut Intake, offer: Offer, terms: &Terms) -> Result {
        let is_owed = terms.if_full == IfFull::QueueAnyway;
        if intake.run_state != RunState::Running
            && !(is_owed && intake.run_state == RunState::Shutdown && intake.holds > 0)
        {
            return Err(error!(Shutdown, "the pool has been shut down"));
        }
        intake.inbox.check_priority(terms.priority)?;
        intake.close_lanes();

        // 1. A new worker, while the pool is below its core size or prefers threads to queueing.
        let mut no_thread = None;
        if intake.crew.size() < intake.limits.eager_size() && self.wants_worker(intake) {
            let first_task = (!intake.is_paused).then_some(offer);
            match self.start_worker(intake, first_task) {
                Ok(()) if first_task.is_some() => return Ok(()),
                Err(error) if intake.crew.size() == 0 => return Err(error),
                result => no_thread = result.err(),
            }
        }
        // 2. The queue. A task that is owed a place takes one even if there is no room, but a thread if it can.
        let has_room = self.has_room(intake);
        if is_owed && !has_room && intake.can_grow() && self.start_worker(intake, Some(offer)).is_ok() {
            return Ok(());
        }
        if is_owed || has_room {
            intake.inbox.reserve_one(terms.priority)?;
            intake.inbox.push(offer, terms.priority);
            if intake.inbox.has_hidden_entries() {
                self.lookout.call(true);
            }
            return Ok(());
        }
        // 3. A new worker, up to the maximum.
        match no_thread {
            Some(error) => Err(error),
            None if intake.can_grow() => self.start_worker(intake, Some(offer)),
            None => Err(error!(
                Full,
                "none of the {} threads can take a task, and the queue is at its capacity of {}",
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
        let places = intake.limits.capacity.saturating_add(intake.takers());
        intake.limits.is_unbounded() || self.has_fewer_queued_than(&mut intake.inbox, places)
    }

    pub(super) fn could_admit(&self, intake: &mut Intake) -> bool {
        intake.can_grow() || self.has_room(intake)
    }
}

impl Intake {
    /// Whether admission has nothing to decide.
    #[inline(always)]
    pub fn only_queues(&self) -> bool {
        self.run_state == RunState::Running
            && self.limits.is_unbounded()
            && self.crew.size() >= self.limits.eager_size()
            && !self.inbox.is_ranked()
    }

    /// The workers that are about to take a queued task each.
    #[inline]
    pub fn takers(&self) -> usize {
        if self.is_paused { 0 } else { self.crew.free() }
    }

    fn can_grow(&self) -> bool {
        !self.is_paused && self.crew.size() < self.limits.max
    }
}
