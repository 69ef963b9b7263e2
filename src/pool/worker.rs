//! A worker's life: starting, running tasks, and leaving.

use super::Pool;
use super::crew::{Activity, Desk};
use super::pace::Habits;
use super::state::{Intake, RunState};
use super::view::{Notes, Stopwatch, stamp};
use crate::error::{Error, Result, error};
use crate::sync::{JoinHandle, Relaxed, Shared, spawn};
use crate::sys::thread::stack;
use crate::task::{self, Aftermath, Claim, Exit, Hook, Local, Offer, Provision, Ready, Role, Task};
use std::cell::Cell;

/// The stack that a task run inside another can count on, unless that is more than a quarter of all of it.
const NESTED_STACK: usize = 256 << 10;
/// For the library's own frames between the check and the task.
const STACK_MARGIN: usize = 4 << 10;

pub struct Worker {
    pub pool: Pool,
    pub index: usize,
    pub habits: Habits,
    pub notes: Notes,
    desk: Shared<Desk>,
    successor: Cell<Option<Claim>>,
    /// The addresses at which the stack is too full, once known.
    stack_reserve: Cell<Option<(usize, usize)>>,
}

impl Pool {
    /// Under the lock, so that no task is ever queued on the strength of a thread that then fails to start.
    #[cold]
    pub(super) fn start_worker(&self, intake: &mut Intake, first_task: Option<Offer>) -> Result {
        let index = intake.crew.reserve_seat()?;
        let provision = Provision::new()?;
        let (thread, desk) = (provision.thread(), intake.crew.desk(index).clone());
        let mut handed_over = desk.first_task.lock();
        let worker = Worker {
            pool: self.clone(),
            index,
            habits: Habits::default(),
            notes: Notes::default(),
            desk: desk.clone(),
            successor: Cell::new(None),
            stack_reserve: Cell::new(None),
        };
        let handle = spawn(self.setup.stack_size, move || {
            provision.install();
            Local::with(|local| local.serve_as(worker.pool.id, &worker, || worker.live(local)));
        })?;
        *handed_over = first_task.and_then(Offer::claim);
        let has_task = handed_over.is_some();
        intake.tally.unqueued += u64::from(has_task);
        desk.is_active.store(has_task, Relaxed);
        intake.crew.occupy(index, thread, handle, if has_task { Activity::Busy } else { Activity::Starting });
        Ok(())
    }
}

impl Pool {
    /// Starts a thread that is no worker, but is like one to the system and belongs to the pool.
    pub fn spawn_aide(
        &self,
        title: &'static str,
        body: impl FnOnce(&Local) + Send + 'static,
    ) -> Result<JoinHandle> {
        let (pool, provision) = (self.clone(), Provision::new()?);
        spawn(self.setup.stack_size, move || {
            provision.install();
            pool.settle_thread(title);
            Local::with(|local| local.enter(pool.scope(Role::Guest), None, || body(local)));
        })
    }

    fn settle_thread(&self, title: impl std::fmt::Display) {
        match self.setup.name.as_str() {
            _ if cfg!(loom) => {}
            "" => self.environment.adopt(format_args!("pool-{}-{title}", self.number)),
            name => self.environment.adopt(format_args!("{name}-{title}")),
        }
    }
}

impl Worker {
    fn live(&self, local: &Local) {
        let (pool, index) = (&self.pool, self.index);
        pool.settle_thread(index);
        let mut next = self.desk.first_task.lock().take();
        let mut locked = loop {
            self.call(local, &pool.setup.on_start, index);
            let mut locked = loop {
                self.notes.forget_time();
                match next.take().map_or_else(|| self.seek(local), Ok) {
                    Ok(ready) if pool.view.is_on() => next = self.work::<true>(local, ready),
                    Ok(ready) => next = self.work::<false>(local, ready),
                    Err(locked) => break locked,
                }
            };
            if pool.setup.on_stop.is_none() {
                break locked;
            }
            // The worker keeps its index during the hook, so tasks may be queued for it, and call it back.
            locked.intake.crew.set(index, Activity::Retiring);
            locked.settle(local);
            self.call(local, &pool.setup.on_stop, index);
            let mut locked = pool.lock();
            if locked.entries() == 0
                || locked.intake.run_state >= RunState::Stop
                || locked.intake.crew.staying() >= locked.intake.limits.max
            {
                break locked;
            }
            locked.intake.crew.set(index, Activity::Starting);
            locked.settle(local);
        };
        let predecessor = locked.intake.crew.vacate(index);
        locked.release_spare_memory();
        locked.settle(local);
        if let Some(predecessor) = predecessor {
            predecessor.join();
        }
    }

    /// Runs tasks for as long as they come easily. It returns one that it took if observing has been switched
    /// meanwhile: a loop that could do both would keep its task in memory, and be half as fast.
    #[inline(never)]
    fn work<const IS_OBSERVED: bool>(&self, local: &Local, mut ready: Ready) -> Option<Ready> {
        while self.pool.view.is_on() == IS_OBSERVED {
            let may_take_quickly = self.run::<IS_OBSERVED>(local, ready, true);
            ready = if may_take_quickly {
                self.take_quickly::<IS_OBSERVED>()?
            } else {
                Ready::Task(self.successor.take()?)
            };
        }
        Some(ready)
    }

    #[cold]
    fn measure_stack(&self) -> Result<(usize, usize)> {
        let (lowest, size) = stack().ok_or(Error::NO_MEMORY)?;
        let reserve = (lowest, lowest + NESTED_STACK.min(size / 4) + STACK_MARGIN);
        self.stack_reserve.set(Some(reserve));
        Ok(reserve)
    }

    #[inline(always)]
    fn call<A>(&self, local: &Local, hook: &Option<Hook<A>>, argument: A) {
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
    fn run<const IS_OBSERVED: bool>(&self, local: &Local, ready: Ready, is_outermost: bool) -> bool {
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

impl task::Worker for Worker {
    fn index(&self) -> usize {
        self.index
    }

    fn help(&self, local: &Local, task: Task) -> Result {
        if self.pool.stop.is_raised() {
            // It must not start any more, and its cancel may be due on this very thread.
            task.end_unheld(local, |task| task.cancel_if_queued_in(local, self.pool.id));
            return Ok(());
        }
        self.check_stack()?;
        if let Some(claim) = task.claim_queued() {
            if !task.is_in(self.pool.id) {
                // It has just been drained from here and queued elsewhere.
                task.leave_home(local);
                Ready::Task(claim).run(local, task::Scope::NONE, None);
                return Ok(());
            }
            if !self.desk.lane.lock().remove(task) {
                self.pool.forget_entry(local, None);
            }
            let was_active = self.desk.is_active.load(Relaxed);
            if self.pool.view.is_on() {
                self.run::<true>(local, Ready::Task(claim), false);
            } else {
                self.run::<false>(local, Ready::Task(claim), false);
            }
            self.desk.is_active.store(was_active, Relaxed);
        }
        Ok(())
    }

    #[inline]
    fn check_stack(&self) -> Result {
        if cfg!(loom) {
            return Ok(());
        }
        let (lowest, floor) = self.stack_reserve.get().map_or_else(|| self.measure_stack(), Ok)?;
        let here = (&raw const lowest).addr();
        if (lowest..floor).contains(&here) {
            return Err(error!(
                NoResources,
                "tasks are nested too deeply: {} bytes of stack are left",
                here - lowest
            ));
        }
        Ok(())
    }

    fn name_task(&self, name: &[u8]) {
        self.desk.diary.name_task(name);
    }

    fn stage(&self, offer: Offer) -> bool {
        let mut lane = self.desk.lane.lock();
        if !lane.has_room() {
            drop(lane);
            let mut intake = self.pool.intake.lock();
            if !intake.only_queues() || intake.crew.free() > 0 || intake.open_lane(self.index).is_err() {
                return false;
            }
            self.pool.lookout.call(true);
            lane = self.desk.lane.lock();
        }
        lane.push(offer);
        true
    }
}
