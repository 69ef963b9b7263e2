//! Shutting a pool down, waiting for it, and freeing it.

use super::Pool;
use super::state::{Locked, RunState};
use crate::error::{Result, error};
use crate::sync::Relaxed;
use crate::sync::table::Token;
use crate::task::{Exit, Handle, Local, Patience, Ready, Role};

/// Called with its token once the pool takes no more calls.
pub type Farewell = Option<(fn(Token), Token)>;

pub enum Freeing {
    No,
    /// A thread waits in `free`.
    Awaited,
    /// `free` has returned already, so whoever terminates the pool finishes the job.
    Deferred(Farewell),
}

impl Pool {
    pub fn run_state(&self) -> RunState {
        self.intake.lock().run_state
    }

    pub fn is_shut_down(&self) -> bool {
        self.was_shut_down.load(Relaxed)
    }

    pub fn shutdown(&self, local: &Local) {
        self.advance_to(RunState::Shutdown).settle(local);
    }

    fn advance_to(&self, run_state: RunState) -> Locked<'_> {
        let mut locked = self.lock();
        locked.intake.run_state = locked.intake.run_state.max(run_state);
        self.was_shut_down.store(true, Relaxed);
        locked
    }

    /// Interrupts what runs, and cancels what is queued.
    pub fn shutdown_now(&self, local: &Local) {
        self.stop_and(local, || self.cancel_queued(local));
    }

    /// Interrupts what runs, and gives `take` each queued task in order. After a failure the rest stay queued.
    pub fn drain(&self, local: &Local, mut take: impl FnMut(Handle)) -> Result {
        let scope = self.scope(Role::Chore);
        self.stop_and(local, || {
            loop {
                let mut locked = self.lock();
                if locked.queued() > 0 {
                    Handle::reserve(local, 1)?;
                }
                let Some(ready) = locked.pop() else { return Ok(()) };
                locked.intake.tally.count(Exit::Returned);
                locked.settle(local);
                let task = match ready {
                    Ready::Task(claim) => claim.give_back(local, scope),
                    Ready::Bare(runnable) => Some(Handle::new(local, runnable.into_work(local))?),
                };
                if let Some(task) = task {
                    local.enter(scope, None, || take(task));
                }
            }
        })
    }

    /// One at a time, so that the callbacks of each can still cancel and join the others.
    fn cancel_queued(&self, local: &Local) {
        loop {
            let mut locked = self.lock();
            let Some(ready) = locked.pop() else { return };
            locked.intake.tally.count(Exit::Cancelled);
            let doomed = ready.doom();
            locked.intake.holds += 1;
            drop(locked);
            doomed.finish(local, self.scope(Role::Chore));
            self.release_hold(local);
        }
    }

    fn stop_and<R>(&self, local: &Local, empty_queue: impl FnOnce() -> R) -> R {
        let mut locked = self.advance_to(RunState::Stop);
        locked.intake.holds += 1;
        self.stop.raise();
        locked.settle(local);
        // Interrupt callbacks are user code, so each thread is poked outside the lock.
        let threads = (0..).map_while(|index| self.intake.lock().crew.thread_at(index));
        local
            .enter(self.scope(Role::Chore), None, || threads.flatten().for_each(|thread| local.poke(thread)));
        let result = empty_queue();
        self.release_hold(local);
        result
    }

    /// Keeps the pool from terminating, and its workers from leaving after a plain shutdown.
    pub fn hold(&self) {
        self.intake.lock().holds += 1;
    }

    pub fn release_hold(&self, local: &Local) {
        let mut locked = self.lock();
        locked.intake.holds -= 1;
        locked.settle(local);
    }

    #[cold]
    pub(super) fn terminate(&self, local: &Local) {
        if let Some(hook) = &self.setup.on_terminated {
            local.enter(self.scope(Role::Chore), None, || hook(()));
        }
        self.id.unregister();
        let mut intake = self.intake.lock();
        intake.run_state = RunState::Terminated;
        let farewell = if let Freeing::Deferred(farewell) = intake.freeing { farewell } else { None };
        drop(intake);
        self.quiet.notify_all();
        if let Some((call, token)) = farewell {
            call(token);
        }
    }

    pub fn wait_idle(&self, local: &Local, timeout: i64) -> Result {
        if local.worker_of(self.id).is_some()
            || local.helped_home() == Some(self.id) && self.lock().queued() > 0
        {
            return Err(error!(Deadlock, "a pool's own task or callback is waiting for it to be idle"));
        }
        self.quiet.wait_for(local, &Patience::of(timeout), || self.lock().is_idle().then_some(()))
    }

    pub fn await_termination(&self, local: &Local, timeout: i64) -> Result {
        let is_needed =
            local.worker_of(self.id).is_some() || local.roles_in(self.id).any(|role| role == Role::Chore);
        if is_needed && self.run_state() != RunState::Terminated {
            return Err(error!(Deadlock, "a pool's own task or callback is waiting for it to terminate"));
        }
        let patience = Patience::of(timeout);
        // As in the JDK, a poll leaves the interrupt flag alone.
        self.wait_until_terminated(
            local,
            &if timeout > 0 { patience } else { patience.ignoring_interrupts() },
        )
    }

    fn wait_until_terminated(&self, local: &Local, patience: &Patience) -> Result {
        self.quiet.wait_for(local, patience, || (self.run_state() == RunState::Terminated).then_some(()))
    }

    /// Shuts the pool down once it is idle, and joins its threads. From inside it, that happens later.
    pub fn free(&self, local: &Local, farewell: Farewell) -> Result {
        let is_inside = local.worker_of(self.id).is_some() || local.roles_in(self.id).next().is_some();
        let mut locked = self.lock();
        if !matches!(locked.intake.freeing, Freeing::No) {
            return Err(error!(Invalid, "pool is being freed already"));
        }
        let run_state = locked.intake.run_state;
        let is_deferred = is_inside && run_state != RunState::Terminated;
        let is_left_over = run_state == RunState::Stop && locked.intake.holds == 0;
        locked.intake.freeing = if is_deferred { Freeing::Deferred(farewell) } else { Freeing::Awaited };
        locked.intake.is_paused = false;
        locked.settle(local);
        if is_left_over {
            // A drain ran out of memory half way.
            self.cancel_queued(local);
        }
        if !is_deferred {
            self.wait_until_terminated(local, &Patience::FOREVER.ignoring_interrupts())?;
            let last = self.intake.lock().crew.last_to_leave.take();
            if let Some(last) = last {
                last.join();
            }
            if let Some((call, token)) = farewell {
                call(token);
            }
        }
        Ok(())
    }
}
