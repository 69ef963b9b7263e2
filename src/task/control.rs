//! What the holder of a handle can do to a task: run it, end it, interrupt it and listen to it.

use super::cell::Task;
use super::claim::Claim;
use super::frame::Scope;
use super::home::{Exit, HomeId};
use super::job::Ready;
use super::listeners::Listener;
use super::local::Local;
use super::outcome::FailureHook;
use super::state::{Phase, Snapshot, Stage};
use super::work::{Body, Pointer};
use crate::error::{Result, error};
use crate::sync::SeqCst;
use crate::sync::atomic::fence;

impl Task {
    /// True for the one call that ends the task.
    pub fn cancel(self, local: &Local, interrupt: bool) -> bool {
        let stage = if interrupt { Stage::Interrupting } else { Stage::Cancelled };
        self.end_from_outside(
            local,
            stage,
            |_| true,
            |before| {
                if !interrupt {
                    return Stage::Cancelled;
                }
                if before.is_in(Phase::Claimed) {
                    self.poke_runner(local);
                }
                Stage::Interrupted
            },
        )
    }

    pub fn cancel_if_unstarted(self, local: &Local) -> bool {
        self.end_from_outside(local, Stage::Cancelled, Snapshot::is_unclaimed, |_| Stage::Cancelled)
    }

    pub fn cancel_if_queued_in(self, local: &Local, home: HomeId) -> bool {
        let is_there = |state: Snapshot| state.is_in(Phase::Queued) && self.is_in(home);
        self.end_from_outside(local, Stage::Cancelled, is_there, |_| Stage::Cancelled)
    }

    /// Gives it an outcome, whether or not its body runs. False if it has one: `result` stays the caller's.
    pub fn complete(self, local: &Local, result: Pointer, error: i32) -> bool {
        self.end_from_outside(local, Stage::Completing, |_| true, |_| self.write_outcome(result, error))
    }

    /// Undoes a refused submission: the task is cancelled, and its context stays with the submitter. False if
    /// it has been run or queued after all.
    pub fn disown(self, local: &Local) -> bool {
        let is_loose = |state: Snapshot| state.is_in(Phase::Loose);
        let won = self.state().leave_new(self.token().generation(), Stage::Cancelled, is_loose).is_ok();
        if won {
            self.forget_context();
            self.publish(Some(Stage::Cancelled), true).finish(local);
        }
        won
    }

    #[inline]
    pub(super) fn end_from_outside(
        self,
        local: &Local,
        first: Stage,
        only_if: impl Fn(Snapshot) -> bool,
        reach_last: impl FnOnce(Snapshot) -> Stage,
    ) -> bool {
        let only_if = |state| !self.is_inherited() && only_if(state);
        let Ok(before) = self.state().leave_new(self.token().generation(), first, only_if) else {
            return false;
        };
        self.finish_from_outside(local, before, reach_last(before));
        true
    }

    fn finish_from_outside(self, local: &Local, before: Snapshot, last: Stage) {
        if !before.is_unclaimed() {
            let aftermath = self.publish(Some(last), false);
            let home =
                aftermath.calls_user().then(|| HomeId::find(self.home_index())).flatten().map(|(id, _)| id);
            return local.enter(Scope { home, ..Scope::NONE }, None, || aftermath.finish(local));
        }
        let (id, home) =
            before.is_in(Phase::Queued).then(|| HomeId::find(self.home_index())).flatten().unzip();
        self.end_unrun(local, Scope { home: id, ..Scope::NONE }, Some(last), || {
            if let Some(home) = &home {
                home.withdraw(local, self.exit().0);
            }
        });
    }

    /// Interrupts a body that runs on after a cancel. False if there is none.
    pub fn interrupt(self, local: &Local) -> bool {
        let is_running = !self.is_inherited() && self.state().interrupt_again();
        if is_running {
            self.poke_runner(local);
        }
        is_running
    }

    fn poke_runner(self, local: &Local) {
        // A runner that is not seen here has yet to look at its flag.
        fence(SeqCst);
        if let Some(runner) = self.runner() {
            local.poke(runner);
        }
    }

    /// Runs it on this thread, unless it has ended or started.
    pub fn run(self, local: &Local) -> Result {
        self.check_runnable()?;
        let from_queue = || {
            let claim = self.claim_queued()?;
            self.leave_home(local);
            Some(claim)
        };
        if let Some(claim) = self.claim(Phase::Loose).or_else(from_queue) {
            Ready::Task(claim).run(local, Scope::NONE, None);
        }
        Ok(())
    }

    /// For a thread that has claimed a queued task and is not a worker of its home.
    pub fn leave_home(self, local: &Local) {
        HomeId::find(self.home_index()).inspect(|(_, home)| home.withdraw(local, Exit::Returned));
        self.move_out();
    }

    /// Calls `end` with a handle, unless the task has ended. It may be stale.
    pub fn end_unheld<R>(self, local: &Local, end: impl FnOnce(Task) -> R) {
        if self.state().retain_if_new(self.token().generation()) {
            end(self);
            self.release_shared(local);
        }
    }

    /// Runs the body without ending the task. True if it ran, succeeded, and can run again.
    pub fn run_and_reset(
        self,
        local: &Local,
        scope: Scope<'_>,
        if_unread: Option<&FailureHook>,
    ) -> Result<bool> {
        self.check_runnable()?;
        if self.is_queued() {
            return Err(error!(Invalid, "the future is queued in a pool, which will run it once"));
        }
        // A pool that accepted it now would find it claimed, and would never run it.
        if !self.move_in(HomeId::NOWHERE, false) {
            return Ok(false);
        }
        let is_reset = self
            .claim(Phase::Loose)
            .is_some_and(|claim| Claim::run_and_reset(claim, local, scope, if_unread));
        self.move_out();
        Ok(is_reset)
    }

    pub fn check_runnable(self) -> Result {
        self.check_not_forked()?;
        if matches!(self.body(), Some(Body::Missing)) {
            return Err(error!(Invalid, "the future is a promise, with no function to run"));
        }
        if self.state().load().is_in(Phase::Awaiting) {
            return Err(error!(Invalid, "the future is waiting for another task, and has no input yet"));
        }
        Ok(())
    }

    /// Now and then drops listeners whose beneficiaries have ended, so that they do not pile up on a task that lives
    /// long. It may be stale.
    #[inline]
    pub fn prune(self, local: &Local) {
        if self.state().load().is_listened_to() {
            // A list has no room for its length, so this looks at n listeners about once in 4 n times.
            if let among @ 1.. = u32::MAX / 4 / local.roll_dice().max(1) {
                self.prune_among(among as usize);
            }
        }
    }

    #[cold]
    fn prune_among(self, newest: usize) {
        let generation = self.token().generation();
        if self.state().lock_if(generation, |state| state.is_new_in(generation)).is_ok() {
            let has_ended = |task| !Task::remembered(task).is_some_and(Task::is_new);
            let (mut obsolete, has_more) =
                self.edit_listeners(|listeners| listeners.take_obsolete(newest, has_ended));
            self.state().unlock(has_more, false);
            obsolete.take_waiters().wake();
            while obsolete.pop_callback().is_some() {}
        }
    }

    /// Has `listener` called when the task ends, or calls it now if it has.
    #[inline(always)]
    pub fn listen(self, local: &Local, listener: Listener) {
        let is_pending = |state: Snapshot| state.stage() == Stage::New && !self.is_inherited();
        if self.state().lock_if(self.token().generation(), is_pending).is_err() {
            return self.call_now(local, listener);
        }
        self.edit_listeners(|listeners| listeners.add_callback(listener));
        self.state().unlock(true, false);
    }

    #[inline(never)]
    fn call_now(self, local: &Local, listener: Listener) {
        self.settled_state();
        listener.call(local, self.share(), None);
    }
}
