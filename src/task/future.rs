//! A counted reference to a task, and reading its outcome.
#![allow(unsafe_code)]

use super::callable::Callable;
use super::completion::Ending;
use super::future_task::{Locked, RawTask, Unused};
use super::state::{Flag, Phase, Stage};
use crate::error::{Result, error};
use crate::sync::table::Token;
use crate::thread::{Pointer, ThreadContext};
use std::mem::ManuallyDrop;
use std::ops::Deref;

/// The most references that a user can add. The library's own count towards it, but are never refused.
const MAX_REFERENCES: u32 = 2_000_000;

/// Keeps a task and its result. Dropping the last one to a task that nobody was asked to run cancels it.
pub struct Future(RawTask);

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

impl Locked {
    /// One more reference.
    #[inline]
    pub fn future(&mut self) -> Future {
        self.add_reference();
        Future(self.task)
    }
}

impl Future {
    /// A task that belongs to no executor. `make` is called only once there is memory.
    #[inline(always)]
    pub fn new(cx: &ThreadContext, make: impl FnOnce() -> Callable) -> Result<Future> {
        Future::new_with(cx, make, |_| ())
    }

    /// `prepare` sees the task before any other thread can.
    #[inline(always)]
    pub(super) fn new_with(
        cx: &ThreadContext,
        make: impl FnOnce() -> Callable,
        prepare: impl FnOnce(&mut Locked),
    ) -> Result<Future> {
        let mut locked = RawTask::create(cx, make)?;
        prepare(&mut locked);
        Ok(Future(locked.task))
    }

    /// Leaves the reference counted, for whoever has the token to release.
    #[inline]
    pub fn into_token(self) -> Token {
        ManuallyDrop::new(self).token()
    }

    /// The reference that `token` stands for, unless it can be told to be stale.
    ///
    /// # Safety
    /// If the task has a reference, one of them is the caller's, and is not released while the result is in use.
    #[inline(always)]
    pub unsafe fn borrow(token: Token) -> Option<ManuallyDrop<Future>> {
        let task = RawTask::named(token)?;
        task.is(|_| task.references() > 0).then(|| ManuallyDrop::new(Future(task)))
    }

    /// Releases the reference that `token` stands for. False if it can be told to be stale.
    ///
    /// # Safety
    /// If the task has a reference, one of them is the caller's.
    #[inline(always)]
    pub unsafe fn release_token(cx: &ThreadContext, token: Token) -> bool {
        RawTask::named(token).is_some_and(|task| Future(task).try_release(cx))
    }

    /// # Safety
    /// The caller owns a reference that no `Future` stands for.
    #[inline]
    pub(super) unsafe fn adopt(task: RawTask) -> Future {
        Future(task)
    }

    /// Like dropping it, for a caller that has its context at hand.
    #[inline(never)]
    pub fn release(self, cx: &ThreadContext) {
        self.try_release(cx);
    }

    #[inline(always)]
    fn try_release(self, cx: &ThreadContext) -> bool {
        let task = ManuallyDrop::new(self).0;
        // SAFETY: this is the caller's reference.
        match unsafe { Unused::if_last_reference(task) } {
            Some(unused) => recycle(cx, unused),
            None => return Future(task).release_under_lock(cx),
        }
        true
    }

    #[inline(never)]
    fn release_under_lock(self, cx: &ThreadContext) -> bool {
        let task = ManuallyDrop::new(self).0;
        while let Some(mut locked) = task.lock_if(|_| true) {
            match task.references() {
                0 => return false,
                // Nobody could run or complete it any more.
                1 if locked.state.is_in(Phase::Loose) && !task.is_inherited() => {
                    locked.end(cx, Ending::Cancelled)
                }
                _ => {
                    locked.remove_reference();
                    if let Some(unused) = locked.unlock() {
                        recycle(cx, unused);
                    }
                    return true;
                }
            }
        }
        false
    }

    /// Releases it if it is the last reference and no user code would run. Otherwise gives it back.
    #[inline(always)]
    pub fn release_quietly(self, cx: &ThreadContext) -> Option<Future> {
        // SAFETY: the reference is given up below if this is used.
        match unsafe { Unused::if_last_reference(self.0) } {
            Some(unused) if !unused.calls_user() => {
                std::mem::forget(self);
                recycle(cx, unused);
                None
            }
            _ => Some(self),
        }
    }

    /// One more reference for the user, within the limit.
    pub fn retain(&self) -> Result<Future> {
        let released = error!(Invalid, "the future was released during this call");
        let mut locked = self.lock_if(|_| true).ok_or(released)?;
        match self.references() {
            0 => Err(released),
            MAX_REFERENCES.. => Err(error!(
                NoResources,
                "the limit of {} references to one future is reached", MAX_REFERENCES
            )),
            _ => Ok(locked.future()),
        }
    }

    #[inline(always)]
    pub fn progress(&self) -> Progress {
        let state = self.settled_state();
        match state.stage() {
            Stage::Normal => Progress::Succeeded,
            Stage::Exceptional => Progress::Failed,
            Stage::Cancelled => Progress::Cancelled,
            _ if self.is_inherited() => Progress::Forked,
            _ if state.is_in(Phase::Queued) => Progress::Queued,
            _ if state.is_unclaimed() => Progress::New,
            _ => Progress::Running,
        }
    }

    pub fn check_not_forked(&self) -> Result {
        if self.is_inherited() && !self.is_done() {
            return Err(error!(Forked, "the task stayed behind in the parent process"));
        }
        Ok(())
    }

    /// Fails for a task that nobody can be asked to run.
    pub fn check_runnable(&self) -> Result {
        self.check_not_forked()?;
        let has_function = self.has_function();
        let state = self.state();
        if state.is_new() && !has_function {
            return Err(error!(Invalid, "the future is a promise, with no function to run"));
        }
        if state.is_in(Phase::Awaiting) {
            return Err(error!(Invalid, "the future is waiting for another task, and has no input yet"));
        }
        Ok(())
    }

    /// The outcome, if there is one yet. A failure counts as read from then on.
    #[inline(always)]
    pub fn outcome(&self) -> Option<Outcome> {
        match self.settled_state().stage() {
            Stage::Normal => Some(Outcome::Value(self.result())),
            Stage::Exceptional => Some(self.read_failure()),
            Stage::Cancelled => Some(Outcome::Cancelled),
            Stage::New | Stage::Completing => None,
        }
    }

    /// As [`Future::outcome`], but the result or detail becomes the caller's, and later calls give NULL. So does this
    /// one, for a detail that is only borrowed from another task.
    pub fn take_outcome(&self) -> Option<Outcome> {
        Some(match self.outcome()? {
            Outcome::Value(_) => Outcome::Value(self.take_result()),
            Outcome::Failure { error, .. } if self.state().has(Flag::Forwarded) => {
                Outcome::Failure { error, detail: Pointer::NULL }
            }
            Outcome::Failure { error, .. } => Outcome::Failure { error, detail: self.take_result() },
            Outcome::Cancelled => Outcome::Cancelled,
        })
    }

    /// Drops the result of a task that is done, now rather than at its last release.
    pub fn discard_result(&self) {
        if let Some(Outcome::Value(result) | Outcome::Failure { detail: result, .. }) = self.take_outcome() {
            // SAFETY: the result has just been moved out.
            drop(unsafe { self.own_result(result) });
        }
    }

    /// The task at which the failure of this one, which has failed, began.
    fn origin(&self) -> ManuallyDrop<Future> {
        let forwarded = self.state().has(Flag::Forwarded).then(|| Token(self.result().number()));
        ManuallyDrop::new(Future(forwarded.and_then(RawTask::named).unwrap_or(self.0)))
    }

    #[cold]
    fn read_failure(&self) -> Outcome {
        let origin = self.origin();
        if let Some(mut locked) = origin.lock_if(|state| !state.has(Flag::Read)) {
            locked.state = locked.state.with(Flag::Read);
        }
        Outcome::Failure { error: self.error(), detail: origin.result() }
    }

    /// How a task that depends on this one ends, if this one has failed or was cancelled.
    pub fn ending_to_pass_on(&self) -> Option<Ending> {
        match self.progress() {
            Progress::Succeeded => None,
            Progress::Failed => Some(Ending::FailureOf(Future::clone(&self.origin()))),
            _ => Some(Ending::Cancelled),
        }
    }
}

#[inline(always)]
pub(super) fn recycle(cx: &ThreadContext, unused: Unused) {
    if let Some(origin) = unused.recycle(cx).and_then(RawTask::named) {
        Future(origin).release(cx);
    }
}

impl Deref for Future {
    type Target = RawTask;

    #[inline]
    fn deref(&self) -> &RawTask {
        &self.0
    }
}

impl Clone for Future {
    fn clone(&self) -> Future {
        self.lock().future()
    }
}

impl Drop for Future {
    #[inline(never)]
    fn drop(&mut self) {
        ThreadContext::with(|cx| Future(self.0).release(cx));
    }
}
