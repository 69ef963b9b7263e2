//! Asking how a task ended, and waiting for that.

use super::cell::Task;
use super::home::{Exit, HomeId};
use super::listeners::Listeners;
use super::local::Local;
use super::state::{Phase, Snapshot, Stage};
use super::wait::{Event, Patience};
use super::work::{Hook, Pointer};
use crate::error::{Result, error};

/// Told the error code and detail of a failure that nobody read.
pub type FailureHook = Hook<(i32, Pointer)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Value(Pointer),
    Failure { error: i32, detail: Pointer },
    Cancelled,
}

/// A task's state in the user's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    New = 1,
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Forked,
}

impl Task {
    /// The state once it is past COMPLETING, which lasts for a few instructions.
    #[inline(always)]
    pub(super) fn settled_state(self) -> Snapshot {
        let (state, is_completing) =
            (self.state().load(), |state: Snapshot| state.stage() == Stage::Completing);
        if is_completing(state) && !self.is_inherited() {
            self.state().wait_while(is_completing)
        } else {
            state
        }
    }

    #[inline(always)]
    pub fn progress(self) -> Progress {
        let state = self.settled_state();
        match state.stage() {
            Stage::Normal => Progress::Succeeded,
            Stage::Exceptional => Progress::Failed,
            _ if state.is_cancelled() => Progress::Cancelled,
            _ if self.is_inherited() => Progress::Forked,
            _ if state.is_in(Phase::Queued) => Progress::Queued,
            _ if state.is_unclaimed() => Progress::New,
            _ => Progress::Running,
        }
    }

    #[inline]
    pub fn is_done(self) -> bool {
        self.settled_state().stage() != Stage::New || self.is_inherited()
    }

    /// It may be stale.
    #[inline]
    pub fn is_queued(self) -> bool {
        self.is_in_phase(Phase::Queued)
    }

    #[inline(always)]
    fn is_in_phase(self, phase: Phase) -> bool {
        let state = self.state().load();
        state.generation() == self.token().generation() && state.is_in(phase)
    }

    /// It may be stale.
    #[inline]
    pub fn is_queued_in(self, home: HomeId) -> bool {
        self.is_queued() && self.is_in(home)
    }

    /// It may be stale.
    pub(super) fn is_awaiting(self) -> bool {
        self.is_in_phase(Phase::Awaiting)
    }

    /// Whether it has yet to end. It may be stale.
    pub fn is_new(self) -> bool {
        self.state().load().is_new_in(self.token().generation())
    }

    pub fn check_not_forked(self) -> Result {
        match self.progress() {
            Progress::Forked => Err(error!(Forked, "the task stayed behind in the parent process")),
            _ => Ok(()),
        }
    }

    /// How a task that is done counts in its pool, and its error code.
    pub fn exit(self) -> (Exit, i32) {
        match self.progress() {
            Progress::Succeeded => (Exit::Completed, 0),
            Progress::Failed => (Exit::Failed, self.read_error()),
            _ => (Exit::Cancelled, 0),
        }
    }

    /// The outcome, if there is one yet. A failure counts as read from then on. `take` moves the result out.
    #[inline(always)]
    pub fn outcome(self, take: bool) -> Option<Outcome> {
        match self.progress() {
            Progress::Succeeded => Some(Outcome::Value(self.read_result(take))),
            Progress::Failed => Some(self.failure(take)),
            Progress::Cancelled => Some(Outcome::Cancelled),
            _ => None,
        }
    }

    #[cold]
    fn failure(self, take: bool) -> Outcome {
        let origin = self.origin();
        let owner = origin.unwrap_or(self);
        owner.state().mark_read();
        // What is only borrowed cannot be taken.
        let detail = if take && origin.is_some() { Pointer::NULL } else { owner.read_result(take) };
        Outcome::Failure { error: self.read_error(), detail }
    }

    #[inline(always)]
    pub fn get(self, local: &Local, timeout: i64, take: bool) -> Result<Outcome> {
        if let Some(outcome) = self.outcome(take) {
            // Futures are mostly read in the order of their cells, and each is in a worker's cache.
            self.prefetch(8);
            local.spinner.note_progress();
            return Ok(outcome);
        }
        self.await_done(local, &Patience::of(timeout))?;
        Ok(self.outcome(take).expect("the task is done"))
    }

    pub fn await_done(self, local: &Local, patience: &Patience) -> Result {
        self.wait(local, patience, |state| state.stage() > Stage::Completing)
    }

    /// Whether it is done, and its body and the drop of its context have returned.
    #[inline]
    pub fn has_stopped(self) -> bool {
        has_stopped(self.state().load())
    }

    /// Whether it has stopped, and has succeeded.
    #[inline]
    pub fn has_stopped_well(self) -> bool {
        let state = self.state().load();
        state.is_in(Phase::Over) && state.stage() == Stage::Normal
    }

    pub fn await_stopped(self, local: &Local, patience: &Patience) -> Result {
        self.wait(local, patience, has_stopped)
    }

    pub fn join(self, local: &Local, timeout: i64) -> Result {
        self.await_stopped(local, &Patience::of(timeout).ignoring_interrupts())
    }

    #[inline]
    fn wait(self, local: &Local, patience: &Patience, is_reached: impl Fn(Snapshot) -> bool) -> Result {
        loop {
            let state = self.settled_state();
            if is_reached(state) {
                return Ok(());
            }
            if self.is_inherited() {
                return Err(error!(Forked, "the task stayed behind in the parent process"));
            }
            let helped = patience.helped_home(local);
            if let Some(home) = helped {
                if self.help(local, home)? || self.cancel_if_emptying(local) {
                    continue;
                }
                if state.is_in(Phase::Awaiting) {
                    self.help_sources(local, home, patience)?;
                    continue;
                }
            }
            if state.is_in(Phase::Claimed) && local.is_inside(self) {
                return Err(error!(Deadlock, "the future's own task is waiting for it"));
            }
            patience.check(local)?;
            let can_help = |state: Snapshot| {
                helped.is_some_and(|home| {
                    state.is_in(Phase::Awaiting) || state.is_in(Phase::Queued) && self.is_in(home)
                })
            };
            local.block_on(
                &Milestone { task: self, is_reached: |state| is_reached(state) || can_help(state) },
                patience,
            );
        }
    }

    pub(super) fn with_listeners<R>(self, edit: impl FnOnce(&mut Listeners) -> R) -> R {
        self.state().lock();
        let (result, has_listeners) = self.edit_listeners(edit);
        self.state().unlock(has_listeners, false);
        result
    }
}

#[inline]
fn has_stopped(state: Snapshot) -> bool {
    state.is_in(Phase::Over) && state.stage() > Stage::Completing
}

struct Milestone<F> {
    task: Task,
    is_reached: F,
}

impl<F: Fn(Snapshot) -> bool> Event for Milestone<F> {
    #[inline]
    fn has_happened(&self) -> bool {
        (self.is_reached)(self.task.state().load())
    }

    fn with_listeners(&self, edit: impl FnOnce(&mut Listeners) -> bool) -> bool {
        self.task.with_listeners(edit)
    }
}
