//! Running a task, and telling everybody how it ended.

use super::cell::Task;
use super::frame::Scope;
use super::handle::Handle;
use super::home::{Exit, HomeId};
use super::listeners::Listeners;
use super::local::Local;
use super::outcome::FailureHook;
use super::state::{Phase, Snapshot, Stage};
use super::work::{Pointer, Runnable};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;

/// The sole right to a task's body. Dropping it cancels the task, so that no future is stranded.
pub struct Claim(pub(super) Task);

impl Task {
    /// It may be stale.
    #[inline(always)]
    pub(super) fn claim(self, from: Phase) -> Option<Claim> {
        self.state().claim(self.token().generation(), from).ok().map(|_| Claim(self))
    }

    /// For its home, which accounts for the entry. It may be stale.
    #[inline(always)]
    pub fn claim_queued(self) -> Option<Claim> {
        self.claim(Phase::Queued)
    }

    /// Makes a final stage, the end of the body, or both, visible. It runs no user code and wakes nobody.
    #[inline(always)]
    pub(super) fn publish(self, stage: Option<Stage>, body_is_over: bool) -> Aftermath {
        let state = self.state().publish(stage, body_is_over);
        let (state, waiters, callbacks) = if state.is_listened_to() {
            self.take_listeners(stage.is_some())
        } else {
            (state, Listeners::default(), Listeners::default())
        };
        Aftermath { task: self, state, waiters, callbacks }
    }

    #[inline(never)]
    fn take_listeners(self, with_callbacks: bool) -> (Snapshot, Listeners, Listeners) {
        let ((waiters, callbacks), has_more) = self.edit_listeners(|listeners| {
            if with_callbacks && listeners.is_one_callback() {
                return (Listeners::default(), std::mem::take(listeners));
            }
            (
                listeners.take_waiters(),
                if with_callbacks { listeners.take_all() } else { Listeners::default() },
            )
        });
        // Letting go before anybody wakes means that a waiter's release is the last, and drops the result.
        (self.state().unlock(has_more, callbacks.is_empty()), waiters, callbacks)
    }
}

impl Claim {
    #[inline]
    pub fn stamp(&self) -> Option<u64> {
        self.0.stamp()
    }

    #[inline]
    pub fn set_stamp(&self, stamp: u64) {
        self.0.set_stamp(stamp, true);
    }

    /// Runs the body, drops its context and decides the outcome.
    #[inline(always)]
    pub fn run(self, local: &Local, scope: Scope<'_>, if_unread: Option<&FailureHook>) -> Ended {
        let task = ManuallyDrop::new(self).0;
        let (result, error) = local.enter(
            scope,
            Some(task),
            #[inline(always)]
            || (Claim::call(task, local), task.drop_context()).0,
        );
        Claim::end(task, local, scope, (result, error), if_unread)
    }

    /// Runs the body and leaves the task NEW, unless it fails or was ended meanwhile: then this is false.
    pub fn run_and_reset(self, local: &Local, scope: Scope<'_>, if_unread: Option<&FailureHook>) -> bool {
        let task = ManuallyDrop::new(self).0;
        let last = local.enter(scope, Some(task), || {
            let (mut result, error) = Claim::call(task, local);
            if error == 0 {
                task.drop_result(std::mem::replace(&mut result, Pointer::NULL));
            }
            (error != 0 || !task.state().unclaim()).then(|| (task.drop_context(), (result, error)).1)
        });
        last.map(|outcome| Claim::end(task, local, scope, outcome, if_unread).publish().finish(local))
            .is_none()
    }

    #[inline(always)]
    fn call(task: Task, local: &Local) -> (Pointer, i32) {
        task.set_runner(local.thread);
        let mut result = Pointer::NULL;
        let error = task.call_if_new(&mut result);
        // The context that an interrupt callback uses is about to be dropped.
        local.end_handlers();
        (result, error)
    }

    /// Outside the task's frame, since leaving that can run user code, and none may run during COMPLETING.
    #[inline(always)]
    fn end(
        task: Task,
        local: &Local,
        scope: Scope<'_>,
        (result, error): (Pointer, i32),
        if_unread: Option<&FailureHook>,
    ) -> Ended {
        match task.state().leave_new(task.token().generation(), Stage::Completing, |_| true) {
            Ok(_) => {
                let stage = Some(task.write_outcome(result, error));
                if let Some(hook) = if_unread.filter(|_| error != 0) {
                    task.watch_failure(hook);
                }
                Ended { task, stage, exit: if error == 0 { Exit::Completed } else { Exit::Failed }, error }
            }
            Err(_) => {
                local.enter(scope, Some(task), || task.drop_result(result));
                let (exit, error) = task.exit();
                Ended { task, stage: None, exit, error }
            }
        }
    }

    /// Cancels the task, but runs no user code and wakes nobody yet, so it can be done under a lock.
    pub fn doom(self) -> Doomed {
        let task = ManuallyDrop::new(self).0;
        let won = task.state().leave_new(task.token().generation(), Stage::Cancelled, |_| true).is_ok();
        Doomed::Task(task, won.then_some(Stage::Cancelled))
    }

    /// Makes the task free-standing again, unless it has been cancelled meanwhile.
    pub fn give_back(self, local: &Local, scope: Scope<'_>) -> Option<Handle> {
        let handle = self.0.share();
        self.0.move_out();
        if self.0.state().unclaim() {
            std::mem::forget(self);
            return Some(handle);
        }
        self.doom().finish(local, scope);
        None
    }
}

impl Drop for Claim {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        Local::with(|local| Claim(self.0).doom().finish(local, Scope::NONE));
    }
}

/// Work that counts as cancelled.
#[must_use]
pub enum Doomed {
    Bare(Runnable),
    /// With the stage to publish, unless another thread ended it.
    Task(Task, Option<Stage>),
}

impl Doomed {
    #[inline(never)]
    pub fn finish(self, local: &Local, scope: Scope<'_>) {
        match self {
            Doomed::Bare(runnable) => local.enter(scope, None, || runnable.into_work(local).discard()),
            Doomed::Task(task, stage) => task.end_unrun(local, scope, stage, || ()),
        }
    }
}

impl Task {
    /// Ends a task whose body the caller has claimed and will not run. `then` runs once `stage` is visible.
    #[inline]
    pub(super) fn end_unrun(
        self,
        local: &Local,
        scope: Scope<'_>,
        stage: Option<Stage>,
        then: impl FnOnce(),
    ) {
        let has_drop = self.has_context_drop();
        if !has_drop {
            self.drop_context();
        }
        let mut aftermath = self.publish(stage, !has_drop);
        then();
        if !has_drop && aftermath.callbacks.is_empty() {
            return aftermath.finish(local);
        }
        local.enter(scope, None, || {
            if has_drop {
                // Waiters need not wait for the drop, but a callback may join the task.
                std::mem::take(&mut aftermath.waiters).wake();
                local.enter(scope, Some(self), || self.drop_context());
                self.publish(None, true).finish(local);
            }
            aftermath.finish(local);
        });
    }
}

/// A task whose outcome is decided. Those who ask for it are held up until it is published.
#[must_use]
pub struct Ended {
    task: Task,
    /// `None` if another thread ended the task while it ran.
    stage: Option<Stage>,
    pub exit: Exit,
    pub error: i32,
}

impl Ended {
    #[inline(always)]
    pub fn publish(self) -> Aftermath {
        self.task.publish(self.stage, true)
    }
}

/// What is left to do after publishing, outside any lock. With callbacks, it has a handle to the task.
#[must_use]
pub struct Aftermath {
    task: Task,
    state: Snapshot,
    waiters: Listeners,
    callbacks: Listeners,
}

impl Aftermath {
    #[inline]
    pub fn calls_user(&self) -> bool {
        !self.callbacks.is_empty() || self.state.is_unused() && self.task.recycling_calls_user(self.state)
    }

    #[inline(always)]
    pub fn has_callbacks(&self) -> bool {
        !self.callbacks.is_empty()
    }

    #[inline(always)]
    pub fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// For a worker of `home` that has nothing else to do, and runs the task that this returns.
    #[inline]
    pub fn finish_and_follow(mut self, local: &Local, home: HomeId) -> Option<Claim> {
        // Any other callback would keep that task waiting.
        if !self.callbacks.is_one_callback() {
            self.finish(local);
            return None;
        }
        self.waiters.wake();
        self.callbacks.pop_callback()?.call(local, Handle::adopt(self.task), Some(home))
    }

    #[inline(always)]
    pub fn finish(self, local: &Local) {
        self.waiters.wake();
        if !self.callbacks.is_empty() {
            local.run_callbacks(Handle::adopt(self.task), self.callbacks);
        } else if self.state.is_unused() {
            self.task.recycle(local, self.state);
        }
    }
}

/// Callbacks put off so that a long chain of tasks, each ended by the one before, needs no deep stack.
#[derive(Default)]
pub(super) struct Deferred {
    depth: Cell<u32>,
    queue: RefCell<VecDeque<(Handle, Listeners)>>,
}

impl Local {
    const MAX_CALLBACK_DEPTH: u32 = 8;

    #[inline(never)]
    fn run_callbacks(&self, task: Handle, callbacks: Listeners) {
        let Deferred { depth, queue } = &self.deferred;
        if depth.get() >= Self::MAX_CALLBACK_DEPTH && queue.borrow_mut().try_reserve(1).is_ok() {
            return queue.borrow_mut().push_back((task, callbacks));
        }
        self.call_each(task, callbacks);
        self.run_deferred();
    }

    /// False if there were none. A thread calls this before it blocks, since it may be waiting for them.
    pub(super) fn run_deferred(&self) -> bool {
        let next = || self.deferred.queue.borrow_mut().pop_front();
        std::iter::from_fn(next).map(|(task, callbacks)| self.call_each(task, callbacks)).count() > 0
    }

    fn call_each(&self, task: Handle, mut callbacks: Listeners) {
        let depth = &self.deferred.depth;
        depth.set(depth.get() + 1);
        while let Some(callback) = callbacks.pop_callback() {
            // The last gets this handle, so that none is left over once a callback has passed its own on.
            if callbacks.is_empty() {
                callback.call(self, task, None);
                break;
            }
            callback.call(self, task.clone(), None);
        }
        depth.set(depth.get() - 1);
    }
}
