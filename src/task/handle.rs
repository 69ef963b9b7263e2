//! Owning a task.

use super::cell::Task;
use super::local::Local;
use super::state::{MAX_HANDLES, Phase, Released, Stage};
use super::work::{Pointer, RawRunnable, Work};
use crate::error::{Result, error};
use crate::sync::table::Token;
use std::mem::ManuallyDrop;
use std::ops::Deref;

/// Keeps a task and its result. Dropping the last handle to a task that nobody was asked to run cancels it.
pub struct Handle(Task);

impl Handle {
    /// The task takes `work` over, unless this fails.
    #[inline(always)]
    pub fn new(local: &Local, work: Work) -> Result<Handle> {
        Task::create(local, work, Phase::Loose).map(Handle)
    }

    /// Sees to it that this thread's next `count` tasks, small closures and listeners find memory.
    pub fn reserve(local: &Local, count: usize) -> Result {
        local.cells.reserve(count)
    }

    /// A task whose body is `closure`, which is dropped even if this fails.
    pub fn of_closure(
        local: &Local,
        drop_result: Option<RawRunnable>,
        closure: impl FnMut(&mut Pointer) -> i32 + Send + 'static,
    ) -> Result<Handle> {
        let work = Work::of_closure(local, closure, drop_result)?;
        Handle::new(local, work).inspect_err(|_| work.discard())
    }

    /// A task that has succeeded already. `value` is not called if this fails.
    pub fn of_value(local: &Local, value: impl FnOnce() -> Pointer) -> Result<Handle> {
        let task = Handle::new(local, Work::PROMISE)?;
        task.state().end_privately(task.write_outcome(value(), 0));
        Ok(task)
    }

    /// Takes over a handle that has been counted already.
    #[inline]
    pub(super) fn adopt(task: Task) -> Handle {
        Handle(task)
    }

    /// Leaves it counted, for whoever has the token to release.
    #[inline]
    pub fn into_token(self) -> Token {
        ManuallyDrop::new(self).token()
    }

    /// Like dropping it, for a caller that has its `Local` at hand.
    #[inline(never)]
    pub fn release(self, local: &Local) {
        let task = ManuallyDrop::new(self).0;
        // Nobody else can reach it then, so the count need not be written.
        match task.state().load() {
            last if last.is_last_use() => task.recycle(local, last),
            _ => task.release_shared(local),
        }
    }

    /// Releases it if it is the last handle and no user code would run. Otherwise gives it back.
    #[inline(always)]
    pub fn release_quietly(self, local: &Local) -> Option<Handle> {
        let last = self.state().load();
        if !last.is_last_use() || self.recycling_calls_user(last) {
            return Some(self);
        }
        ManuallyDrop::new(self).vacate(local);
        None
    }

    /// Makes it stand for the duty to run the task, until [`Task::end_loan`].
    pub fn lend(self) -> Token {
        self.state().lend();
        self.into_token()
    }
}

impl Deref for Handle {
    type Target = Task;

    #[inline]
    fn deref(&self) -> &Task {
        &self.0
    }
}

impl Clone for Handle {
    fn clone(&self) -> Handle {
        self.0.share()
    }
}

impl Drop for Handle {
    #[inline(never)]
    fn drop(&mut self) {
        Local::with(|local| Handle(self.0).release(local));
    }
}

impl Task {
    /// The task that `token` names, if somebody has a handle to it.
    #[inline(always)]
    pub fn held(token: Token) -> Option<Task> {
        Task::named(token).filter(|task| task.state().load().is_held_in(token.generation()))
    }

    /// The task that `token` names and its value, if [`Handle::of_value`] may have made it.
    #[inline(always)]
    pub fn held_value(token: Token) -> Option<(Task, Pointer)> {
        let task = Task::named(token)?;
        let state = task.state().load();
        let has_value = state.is_held_in(token.generation()) && state.stage() == Stage::Normal;
        has_value.then(|| (task, task.read_result(false))).filter(|(_, value)| *value != Pointer::NULL)
    }

    /// Gives up the one handle that [`Handle::of_value`] made.
    #[inline]
    pub fn release_value(self, local: &Local) {
        self.vacate(local);
    }

    /// One more handle, for the library's brief use.
    pub fn share(self) -> Handle {
        self.state().retain_unchecked();
        Handle(self)
    }

    /// One more handle, within the limit.
    pub fn retain(self) -> Result<Handle> {
        match self.state().retain(self.token().generation()) {
            Ok(_) => Ok(Handle(self)),
            Err(state) if state.is_held_in(self.token().generation()) => {
                Err(error!(NoResources, "the limit of {} references to one future is reached", MAX_HANDLES))
            }
            Err(_) => Err(error!(Invalid, "the future was released during this call")),
        }
    }

    /// Gives up one handle. It may be stale: then this is false.
    #[inline(always)]
    pub fn release_one(self, local: &Local) -> bool {
        match self.state().release(self.token().generation(), !self.is_inherited()) {
            Released::Nothing => {}
            Released::Recycle(last) => self.recycle(local, last),
            Released::CancelFirst => return self.abandon(local),
            Released::Stale => return false,
        }
        true
    }

    #[inline(never)]
    pub(super) fn release_shared(self, local: &Local) {
        self.release_one(local);
    }

    #[cold]
    fn abandon(self, local: &Local) -> bool {
        self.cancel(local, false);
        self.release_one(local)
    }

    /// Whether it is out on loan. It may be stale.
    pub fn is_lent(self) -> bool {
        let state = self.state().load();
        state.is_held_in(self.token().generation()) && state.is_lent()
    }

    /// The handle that was lent, for one caller. It may be stale.
    pub fn end_loan(self) -> Option<Handle> {
        self.state().end_loan(self.token().generation()).then(|| Handle(self))
    }
}
