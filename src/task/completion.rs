//! Ending a task, and telling everybody how it ended.

use super::callable::Callable;
use super::future::{Future, recycle};
use super::future_task::{Locked, RawTask, Unused};
use super::listeners::Listeners;
use super::owner::{self, Exit};
use super::state::{Flag, Phase, Snapshot, Stage};
use crate::sync::Relaxed;
use crate::sync::table::Token;
use crate::thread::{Pointer, PoolId, Scope, Thread, ThreadContext};
use std::borrow::Cow;

/// How a task is to end.
pub enum Ending {
    Value(Pointer),
    Failure {
        error: i32,
        detail: Pointer,
    },
    /// It fails as that task did, and lends the same detail.
    FailureOf(Future),
    Cancelled,
    /// It is cancelled, and its body is interrupted if that is running.
    Interrupted,
}

impl Ending {
    /// What a body's return value and result mean.
    #[inline]
    pub fn of(error: i32, result: Pointer) -> Ending {
        if error == 0 { Ending::Value(result) } else { Ending::Failure { error, detail: result } }
    }
}

impl Locked {
    /// For a task that is NEW and claimed.
    #[inline(always)]
    pub fn decide(&mut self, ending: Ending) {
        match ending {
            Ending::Value(result) => self.set_outcome(Stage::Normal, 0, result),
            Ending::Failure { error, detail } => self.set_outcome(Stage::Exceptional, error, detail),
            Ending::FailureOf(origin) => {
                let error = origin.error();
                self.set_outcome(Stage::Exceptional, error, Pointer::of_number(origin.into_token().0));
                self.state = self.state.with(Flag::Forwarded);
            }
            Ending::Cancelled => self.set_outcome(Stage::Cancelled, 0, Pointer::NULL),
            Ending::Interrupted => {
                self.set_outcome(Stage::Cancelled, 0, Pointer::NULL);
                self.state = self.state.interrupted();
            }
        }
    }

    /// How a task that is done counts in its pool.
    #[inline]
    pub fn exit(&self) -> Exit {
        match self.state.stage() {
            Stage::Normal => Exit::Completed,
            Stage::Exceptional => Exit::Failed,
            _ => Exit::Cancelled,
        }
    }

    /// Makes the end of the task, of its body, or of both, visible. It runs no user code and wakes nobody.
    #[inline(always)]
    pub fn publish(mut self) -> Wakeups {
        let listeners = self.take_listeners();
        // Only callbacks get a reference, so that a waiter's release can be the last, and drop the result.
        let for_callbacks = listeners.has_callbacks().then(|| self.future());
        Wakeups { listeners, for_callbacks, unused: self.unlock() }
    }

    /// Ends a task that is NEW, from outside its body.
    #[inline(always)]
    pub fn end(mut self, cx: &ThreadContext, ending: Ending) {
        if !self.state.is_unclaimed() {
            return self.end_running(cx, ending);
        }
        let was_queued = self.state.is_in(Phase::Queued);
        let owner = if was_queued { owner::find(self.task.cell.owner.load(Relaxed)) } else { None };
        let scope = Scope::of_callback(owner.as_ref().map_or(Token::NONE, |owner| owner.pool));
        let callable = self.claim();
        self.decide(ending);
        let exit = self.exit();
        self.finish_unrun(cx, scope, callable, || {
            if let Some(registration) = owner {
                registration.owner.withdraw(cx, Some(exit));
            }
        });
    }

    #[inline(never)]
    fn end_running(mut self, cx: &ThreadContext, ending: Ending) {
        let runner = self.runner().filter(|_| matches!(ending, Ending::Interrupted));
        let owner = self.task.cell.owner.load(Relaxed);
        self.decide(ending);
        let wakeups = self.publish();
        if let Some(runner) = runner {
            cx.poke(runner);
        }
        // A callback that frees the pool must not wait for the task, which may be waiting for this thread.
        let pool = owner::find(owner).map_or(Token::NONE, |owner| owner.pool);
        cx.enter(Scope::of_callback(pool), || wakeups.run(cx));
    }

    fn runner(&self) -> Option<&'static Thread> {
        Thread::at(self.task.cell.runner.load(Relaxed))
    }

    /// Drops the body of a task that has just left NEW and will never run. `then` is called once the outcome is visible.
    #[inline(always)]
    pub fn finish_unrun(
        mut self,
        cx: &ThreadContext,
        scope: Scope<'_>,
        callable: Callable,
        then: impl FnOnce(),
    ) {
        let task = self.task;
        let dependencies = self.take_dependencies();
        let has_drop = callable.drop_ctx.is_some();
        if has_drop {
            self.task.cell.runner.store(cx.thread.index(), Relaxed);
        } else {
            self.state = self.state.in_phase(Phase::Over);
        }
        let mut wakeups = self.publish();
        then();
        if !has_drop && dependencies.is_none() && !wakeups.has_listeners() && wakeups.unused.is_none() {
            return;
        }
        // Waiters need not wait for the drop, but a callback may join the task.
        wakeups.listeners.wake(cx);
        cx.enter(scope, || {
            if has_drop {
                task.enter(cx, scope, || callable.discard());
                task.lock().end_body().run(cx);
            }
            if let Some(dependencies) = dependencies {
                dependencies.release(cx);
            }
            wakeups.run(cx);
        });
    }

    #[inline(always)]
    pub fn end_body(mut self) -> Wakeups {
        self.state = self.state.in_phase(Phase::Over);
        self.publish()
    }
}

impl RawTask {
    /// Runs the task's body or its drop, with an interrupt flag and a stop request of its own.
    #[inline(always)]
    pub(super) fn enter<R>(self, cx: &ThreadContext, scope: Scope<'_>, code: impl FnOnce() -> R) -> R {
        cx.enter_task(scope, self.token(), Some(self.cell), code)
    }

    #[inline(always)]
    fn end_if(self, cx: &ThreadContext, ending: Ending, is_wanted: impl Fn(Snapshot) -> bool) -> bool {
        let Some(locked) = self.lock_if(|state| state.is_new() && is_wanted(state) && !self.is_inherited())
        else {
            return false;
        };
        locked.end(cx, ending);
        true
    }

    /// True for the one call that ends the task. Otherwise a result or detail stays the caller's.
    pub fn end(self, cx: &ThreadContext, ending: Ending) -> bool {
        self.end_if(cx, ending, |_| true)
    }

    /// As [`RawTask::end`], unless its body has started.
    pub fn end_if_unstarted(self, cx: &ThreadContext, ending: Ending) -> bool {
        self.end_if(cx, ending, Snapshot::is_unclaimed)
    }

    pub fn cancel_if_queued_in(self, cx: &ThreadContext, pool: PoolId) -> bool {
        let Some(locked) = self.lock_if_queued_in(pool) else { return false };
        locked.end(cx, Ending::Cancelled);
        true
    }

    pub(super) fn lock_if_queued_in(self, pool: PoolId) -> Option<Locked> {
        self.lock_if(|state| state.is_in(Phase::Queued) && !self.is_inherited())
            .filter(|_| self.pool() == pool)
    }

    /// Interrupts a body that runs on after a cancel. False if there is none.
    pub fn interrupt(self, cx: &ThreadContext) -> bool {
        let runs_on = |state: Snapshot| state.stage() == Stage::Cancelled && state.is_in(Phase::Claimed);
        let Some(mut locked) = self.lock_if(|state| runs_on(state) && !self.is_inherited()) else {
            return false;
        };
        locked.state = locked.state.interrupted();
        let runner = locked.runner();
        drop(locked);
        if let Some(runner) = runner {
            cx.poke(runner);
        }
        true
    }
}

/// The end of a run. Those who ask for the task's outcome are held up until it is published.
#[must_use]
pub struct Completing {
    /// `None` for a task without a future.
    pub(super) locked: Option<Locked>,
    pub exit: Exit,
    pub error: i32,
}

impl Completing {
    /// Whether anybody can see the outcome, and no user code will follow from it on this thread.
    #[inline]
    pub fn is_last_step(&self) -> bool {
        self.locked.as_ref().is_some_and(|locked| {
            let drops_result =
                locked.task.references() == 0 && locked.task.recycling_calls_user(locked.state);
            !drops_result && !locked.has_callbacks()
        })
    }

    #[inline(always)]
    pub fn publish(self) -> Option<Wakeups> {
        Some(self.locked?.end_body())
    }
}

/// What is left to do after publishing, outside any lock.
#[must_use]
pub struct Wakeups {
    listeners: Listeners,
    for_callbacks: Option<Future>,
    unused: Option<Unused>,
}

impl Wakeups {
    #[inline(always)]
    pub fn has_listeners(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// As [`Wakeups::run`], for a thread that is in no callback. If all that is left after waking the waiters is to feed one
    /// continuation, `before_feeding` is called first.
    #[inline(always)]
    pub fn run_outermost(mut self, cx: &ThreadContext, before_feeding: impl FnOnce()) {
        self.listeners.wake(cx);
        if let Some(continuation) = self.listeners.take_lone_continuation() {
            before_feeding();
            continuation.consume(cx, self.for_callbacks.take().map(Cow::Owned));
        }
        self.run(cx);
    }

    #[inline(always)]
    pub fn run(self, cx: &ThreadContext) {
        let Wakeups { listeners, for_callbacks, unused } = self;
        if listeners.is_empty() {
            std::mem::forget(for_callbacks);
        } else {
            notify(cx, listeners, for_callbacks);
        }
        if let Some(unused) = unused {
            recycle(cx, unused);
        }
    }
}

#[inline(never)]
fn notify(cx: &ThreadContext, mut listeners: Listeners, for_callbacks: Option<Future>) {
    listeners.wake(cx);
    if let Some(future) = for_callbacks {
        cx.run_callbacks(move |cx| listeners.call_each(cx, future));
    }
}
