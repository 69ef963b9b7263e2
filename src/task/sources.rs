//! Tasks that await others, which are their sources: a continuation, a promise that combines several, and a
//! periodic task whose next run is queued.
#![allow(unsafe_code)]

use super::cell::Task;
use super::handle::Handle;
use super::listeners::{Listeners, Watcher};
use super::local::Local;
use super::state::Phase;
use super::work::{Body, Work};
use crate::error::Result;
use crate::sys::memory::try_box;
use std::ffi::c_void;

unsafe extern "C" fn drop_sources(sources: *mut c_void) {
    // SAFETY: `Handle::of_sources` allocated it, and a context is dropped once.
    drop(unsafe { Box::from_raw(sources.cast::<Vec<Task>>()) });
}

impl Handle {
    /// A continuation of `source`. It takes `work` over, unless this fails.
    #[inline(always)]
    pub fn after(local: &Local, source: Task, work: Work) -> Result<Handle> {
        Task::create(local, work, Phase::Awaiting)
            .inspect(|task| task.set_source(Some(source)))
            .map(Handle::adopt)
    }

    /// A promise that the caller will end when `sources` have.
    pub fn of_sources(local: &Local, sources: impl ExactSizeIterator<Item = Task>) -> Result<Handle> {
        let mut list = Vec::new();
        list.try_reserve_exact(sources.len())?;
        list.extend(sources);
        // SAFETY: the context is what `drop_sources` expects.
        let work = unsafe {
            Work::new(Body::Missing, Box::into_raw(try_box(|| list)?).cast(), Some(drop_sources), None)
        };
        Task::create(local, work, Phase::Awaiting).inspect_err(|_| work.discard()).map(Handle::adopt)
    }
}

impl Task {
    /// Adds `watcher` if it has yet to end and `note` accepts the tasks that it awaits. It may be stale.
    pub(super) fn watch<F>(
        self,
        watcher: Box<Watcher<F>>,
        note: impl FnOnce(&[Task]) -> Result,
    ) -> Result<bool> {
        let generation = self.token().generation();
        let Ok(state) = self.state().lock_if(generation, |state| state.is_new_in(generation)) else {
            return Ok(false);
        };
        let noted = match self.source() {
            _ if !state.is_in(Phase::Awaiting) => note(&[]),
            Some(source) => note(&[source]),
            // SAFETY: `Handle::of_sources` made it, and the lock keeps it from ending.
            None => note(unsafe { &*self.context().cast::<Vec<Task>>() }),
        };
        let ((), has_listeners) = self.edit_listeners(|listeners| {
            if noted.is_ok() {
                listeners.add_watcher(watcher);
            }
        });
        self.state().unlock(has_listeners, false);
        noted.map(|()| true)
    }

    /// Says that `carrier` will run this loose task, until [`Task::stop_awaiting`].
    pub fn await_carrier(self, carrier: Task) {
        if self.state().lock_if(self.token().generation(), |state| state.is_in(Phase::Loose)).is_ok() {
            self.set_source(Some(carrier));
            let (waiters, has_more) = self.edit_listeners(Listeners::take_waiters);
            self.state().start_awaiting();
            self.state().unlock(has_more, false);
            waiters.wake();
        }
    }

    pub fn stop_awaiting(self) {
        if self.state().lock_if(self.token().generation(), |state| state.is_in(Phase::Awaiting)).is_ok() {
            self.set_source(None);
            self.state().stop_awaiting(Phase::Loose);
            drop(Handle::adopt(self));
        }
    }
}
