//! A pool with timers: ScheduledThreadPoolExecutor. One thread, started with the first timer, hands tasks to the
//! pool when they are due. While any is pending, it has a hold on the pool's termination.

use super::timetable::{Action, Repeat, Timer, Timetable};
use crate::error::{Result, Status, error};
use crate::executor::{Executor, IfFull, Terms, submit_by};
use crate::pool::{Farewell, Pool};
use crate::sync::{Guard, JoinHandle, Lock, Shared, now};
use crate::sys::memory::try_box;
use crate::task::{Exit, Handle, Home, HomeId, Local, Offer, Patience, Role, Signal, Task, Work};

/// How soon a due task is tried again if there is no memory or thread for it.
const RETRY: u64 = 1_000_000;
/// The time of a timer that is to be dropped rather than run. The clock is past it.
const DROPPED: u64 = 0;

pub struct Scheduler {
    pub pool: Pool,
    timers: Timers,
}

#[derive(Clone)]
struct Timers(Shared<Parts>);

struct Parts {
    pool: Pool,
    state: Lock<State>,
    changed: Signal,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Open,
    /// The pool is being freed: new timers are accepted, and cancelled unless they are due.
    Freeing,
    Closed,
    Ended,
}

#[derive(Default)]
struct State {
    timetable: Timetable,
    stage: Stage,
    service: Option<(HomeId, JoinHandle)>,
    timers_set: u64,
    /// A drain is under way, and dropped timers are for it to hand back.
    is_draining: bool,
}

impl Scheduler {
    pub fn new(make_pool: impl FnOnce() -> Result<Pool>) -> Result<Scheduler> {
        let parts = Shared::try_new(|| {
            Ok(Parts { pool: make_pool()?, state: Lock::default(), changed: Signal::default() })
        })?;
        if parts.pool.is_shut_down() {
            parts.state.lock().stage = Stage::Closed;
        }
        Ok(Scheduler { pool: parts.pool.clone(), timers: Timers(parts) })
    }

    /// On failure `work` is still the caller's.
    pub fn schedule(&self, local: &Local, work: Work, delay: i64, repeat: Repeat) -> Result<Handle> {
        let mut is_too_late = false;
        let task = submit_by(local, work, |offer| {
            let (state, timer) =
                self.timers.prepare(offer.task().expect("it has a cell"), delay, Action::Run(repeat))?;
            is_too_late = state.stage == Stage::Freeing && (delay > 0 || repeat != Repeat::Never);
            if !is_too_late {
                self.timers.queue(state, timer, offer);
            }
            Ok(())
        })?;
        if is_too_late {
            task.cancel(local, false);
        }
        Ok(task)
    }

    /// Cancels and interrupts `task` after `delay`, from the timer thread, since every worker may be stuck.
    pub fn set_deadline(&self, task: Task, delay: i64) -> Result {
        task.check_not_forked()?;
        let (state, timer) = self.timers.prepare(task, delay, Action::Cancel)?;
        self.timers.add(state, timer);
        Ok(())
    }

    /// Periodic tasks are cancelled. Delayed ones still run at their time.
    pub fn shutdown(&self, local: &Local) {
        self.timers.close(Stage::Closed, |timer| timer.action != Action::Run(Repeat::Never));
        self.pool.shutdown(local);
        self.timers.clear_dropped(local, None);
    }

    pub fn shutdown_now(&self, local: &Local) {
        self.timers.close(Stage::Closed, |_| true);
        self.pool.shutdown_now(local);
        self.timers.clear_dropped(local, None);
    }

    /// Delayed tasks follow the queued ones. Periodic ones are cancelled.
    pub fn drain(&self, local: &Local, mut take: impl FnMut(Handle)) -> Result {
        self.timers.0.state.lock().is_draining = true;
        self.timers.close(Stage::Closed, |_| true);
        let result = self.pool.drain(local, &mut take);
        self.timers.clear_dropped(local, Some(&mut take));
        result
    }

    pub fn free(&self, local: &Local, farewell: Farewell) -> Result {
        let time = now();
        self.timers
            .close(Stage::Freeing, |timer| timer.action != Action::Run(Repeat::Never) || timer.due > time);
        self.timers.clear_dropped(local, None);
        self.pool.free(local, farewell)
    }

    /// Joins the timer thread, once the pool has terminated. Deadlines last until here, since one may be what ends
    /// its last task.
    pub fn end_timers(&self) {
        let mut state = self.timers.0.state.lock();
        state.stage = Stage::Ended;
        let service = state.service.take();
        drop(state);
        if let Some((home, thread)) = service {
            home.unregister();
            self.timers.0.changed.notify_all();
            thread.join();
        }
    }
}

impl Timers {
    /// All that can fail in setting a timer.
    fn prepare(&self, task: Task, delay: i64, action: Action) -> Result<(Guard<'_, State>, Timer)> {
        let due = now().saturating_add(delay.max(0) as u64);
        let mut state = self.0.state.lock();
        if state.stage >= Stage::Closed {
            return Err(error!(Shutdown, "the pool has been shut down"));
        }
        state.timetable.reserve()?;
        if state.service.is_none() {
            HomeId::register(|home| {
                let (owner, timers) = (try_box(|| self.clone())?, self.clone());
                state.service =
                    Some((home, self.0.pool.spawn_aide("timer", move |local| timers.serve(local))?));
                Ok(owner)
            })?;
        }
        state.timers_set += 1;
        let number = state.timers_set;
        Ok((state, Timer { due, number, task: task.token(), action }))
    }

    fn queue(&self, mut state: Guard<'_, State>, timer: Timer, offer: Offer) {
        let home = state.service.as_ref().expect("a timer has been prepared").0;
        if offer.move_in(home).is_ok() && offer.enqueue().is_some() {
            state.timetable.pending += 1;
            if state.timetable.pending == 1 {
                self.0.pool.hold();
            }
            self.add(state, timer);
        }
    }

    fn add(&self, mut state: Guard<'_, State>, timer: Timer) {
        if state.timetable.add(timer) {
            // The task may run, and free the pool, as soon as the lock is free.
            let timers = self.clone();
            drop(state);
            timers.0.changed.notify_all();
        }
    }

    /// Notes that a task is no longer pending.
    fn let_go(&self, local: &Local) {
        let mut state = self.0.state.lock();
        state.timetable.pending -= 1;
        state.timetable.tidy();
        if state.timetable.pending == 0 {
            drop(state);
            self.0.pool.release_hold(local);
        }
    }

    /// The timer thread helps to cancel what is dropped, in case the callback of one task waits for another.
    fn close(&self, stage: Stage, is_unwanted: impl Fn(&Timer) -> bool) {
        let mut state = self.0.state.lock();
        state.stage = state.stage.max(stage);
        state.timetable.bring_forward(|timer| timer.action != Action::Cancel && is_unwanted(timer));
        drop(state);
        self.0.changed.notify_all();
    }

    /// Cancels the tasks that were dropped, or gives the delayed ones among them to `take`.
    fn clear_dropped(&self, local: &Local, mut take: Option<&mut dyn FnMut(Handle)>) {
        let mut state = self.0.state.lock();
        while let Some(timer) = state.timetable.pop(DROPPED) {
            drop(state);
            local.enter(self.0.pool.scope(Role::Guest), None, || {
                self.with_task(local, timer, |task| match &mut take {
                    Some(take) if timer.action == Action::Run(Repeat::Never) => take(task),
                    _ => _ = task.cancel(local, false),
                });
            });
            state = self.0.state.lock();
        }
    }

    /// Takes the timer's task out of the timetable's care, unless it has been cancelled.
    fn with_task(&self, local: &Local, timer: Timer, action: impl FnOnce(Handle)) {
        if let Some(claim) = timer.task().claim_queued() {
            claim.give_back(local, self.0.pool.scope(Role::Guest)).map(action);
            self.let_go(local);
        }
    }

    fn serve(&self, local: &Local) {
        loop {
            let mut state = self.0.state.lock();
            let (time, next_due) = (now(), state.timetable.next_due());
            if state.stage == Stage::Ended {
                return;
            }
            let is_for_the_drain = state.is_draining && next_due == DROPPED;
            if let Some(timer) = (!is_for_the_drain).then(|| state.timetable.pop(time)).flatten() {
                state.timetable.away += 1;
                drop(state);
                self.fire(local, timer);
                self.0.state.lock().timetable.away -= 1;
                continue;
            }
            drop(state);
            let wait = if next_due == DROPPED { RETRY } else { next_due - time };
            let has_changed =
                |state: &State| state.stage == Stage::Ended || state.timetable.next_due() != next_due;
            let patience = Patience::of(wait.min(i64::MAX as u64) as i64).ignoring_interrupts();
            let _ =
                self.0.changed.wait_for(local, &patience, || has_changed(&self.0.state.lock()).then_some(()));
        }
    }

    fn fire(&self, local: &Local, timer: Timer) {
        let Action::Run(repeat) = timer.action else {
            return timer.task().end_unheld(local, |task| task.cancel(local, true));
        };
        if timer.due == DROPPED {
            return self.with_task(local, timer, |task| _ = task.cancel(local, false));
        }
        self.with_task(local, timer, |task| {
            let execute = |offer| {
                self.0.pool.execute_on(local, offer, &Terms { if_full: IfFull::QueueAnyway, ..Terms::USUAL })
            };
            let result = if repeat == Repeat::Never {
                execute(Offer::Known(*task))
            } else {
                self.run_once(local, timer, &task, execute)
            };
            match result {
                Ok(()) => {}
                Err(error) if error.status == Status::NoResources => {
                    self.queue(
                        self.0.state.lock(),
                        Timer { due: now() + RETRY, ..timer },
                        Offer::Known(*task),
                    );
                }
                Err(_) => _ = task.cancel_if_unstarted(local),
            }
        });
    }

    /// Has the pool run a periodic task once, and then set its timer again.
    fn run_once(
        &self,
        local: &Local,
        timer: Timer,
        task: &Handle,
        execute: impl FnOnce(Offer) -> Result,
    ) -> Result {
        let round = Shared::new(|| Round::new(self.clone(), timer, task.clone()))?;
        let for_worker = round.clone();
        let carrier =
            Handle::of_closure(local, None, move |_| (Local::with(|local| for_worker.run(local)), 0).1);
        // A worker that waits for the task must be able to find its carrier.
        let carrier = carrier.inspect(|carrier| task.await_carrier(**carrier));
        carrier.and_then(|carrier| execute(Offer::Known(*carrier))).inspect_err(|_| {
            task.stop_awaiting();
            let _kept_by_the_caller = round.task.lock().take();
        })
    }
}

/// One run of a periodic task. If the pool drops it unrun, the task is cancelled.
struct Round {
    timers: Timers,
    timer: Timer,
    task: Lock<Option<Handle>>,
}

impl Round {
    fn new(timers: Timers, timer: Timer, task: Handle) -> Round {
        timers.0.state.lock().timetable.away += 1;
        Round { timers, timer, task: Lock::new(Some(task)) }
    }

    fn run(&self, local: &Local) {
        let (Some(task), pool) = (self.task.lock().take(), &self.timers.0.pool) else { return };
        task.stop_awaiting();
        let is_open = |state: &State| state.stage == Stage::Open;
        let may_run = is_open(&self.timers.0.state.lock());
        let ran = may_run
            && task.run_and_reset(local, pool.task_scope(Role::Task), pool.failure_hook()).unwrap_or(false);
        let due = match self.timer.action {
            Action::Run(Repeat::AtRate(period)) => self.timer.due.saturating_add(period),
            Action::Run(Repeat::WithDelay(delay)) => now().saturating_add(delay),
            _ => unreachable!("only periodic tasks have rounds"),
        };
        let state = self.timers.0.state.lock();
        if ran && is_open(&state) {
            self.timers.queue(state, Timer { due, ..self.timer }, Offer::Known(*task));
        } else {
            drop(state);
            task.cancel(local, false);
        }
    }
}

impl Drop for Round {
    fn drop(&mut self) {
        self.timers.0.state.lock().timetable.away -= 1;
        let unrun = self.task.lock().take();
        unrun.inspect(|task| _ = Local::with(|local| task.cancel(local, false)));
    }
}

impl Home for Timers {
    fn withdraw(&self, local: &Local, _: Exit) {
        self.let_go(local);
    }
}
