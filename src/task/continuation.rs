//! A task that runs on the result of another, or fails with it.
//!
//! It needs no handle until it is fed. From then on its context is a [`Feed`].
#![allow(unsafe_code)]

use super::cell::Task;
use super::claim::Claim;
use super::handle::Handle;
use super::home::HomeId;
use super::local::Local;
use super::spare;
use super::state::{Phase, Snapshot, Stage};
use super::work::{Context, Pointer, RawContinuation};
use crate::sync::table::Token;
use std::ffi::c_void;
use std::ptr::{NonNull, without_provenance_mut};

/// Set in a token that stands as a result.
const NOT_NULL: u64 = 1 << 63;

/// Fields are dropped in order, so the input outlives the user's context.
struct Feed {
    context: Context,
    input: Handle,
}

/// # Safety
/// `feed` is the context of a continuation that the caller has claimed, and `function` is its body.
#[inline(never)]
pub(super) unsafe fn call(function: RawContinuation, feed: *mut c_void, result: &mut Pointer) -> i32 {
    // SAFETY: a continuation can be claimed for a run only once it has been fed.
    let Feed { context, input } = unsafe { &*feed.cast::<Feed>() };
    // SAFETY: promised to `Work::new`.
    unsafe { function(context.get(), input.read_result(false).0, &mut result.0) }
}

unsafe extern "C" fn drop_feed(feed: *mut c_void) {
    Local::with(|local| {
        // SAFETY: `take_input` allocated it, and a context is dropped once.
        let Feed { context, input } = unsafe { spare::take(local, NonNull::new_unchecked(feed.cast())) };
        drop(context);
        drop(input.release_quietly(local));
    });
}

/// The `drop_result` of a task whose result is a handle to the origin of its failure.
#[inline(never)]
unsafe extern "C" fn release_origin(origin: *mut c_void) {
    drop(Task::named(Token(origin.addr() as u64 ^ NOT_NULL)).map(Handle::adopt));
}

impl Task {
    /// Ends a continuation that is still awaiting with the error code of `failed`, whose detail it then lends.
    pub fn fail_like(self, local: &Local, failed: Task) {
        let origin = failed.origin().unwrap_or(failed).retain().ok();
        let is_awaiting = |state: Snapshot| state.is_in(Phase::Awaiting);
        self.end_from_outside(local, Stage::Completing, is_awaiting, |_| {
            self.set_drop_result(release_origin);
            let origin = origin.map_or(0, |origin| origin.into_token().0 ^ NOT_NULL);
            self.write_outcome(Pointer(without_provenance_mut(origin as usize)), failed.read_error())
        });
    }

    /// The task whose failure was passed on to this one, which is EXCEPTIONAL.
    pub(super) fn origin(self) -> Option<Task> {
        let origin = self.read_result(false).0.addr() as u64;
        (origin != 0 && self.drops_result_by(release_origin))
            .then(|| Task::named(Token(origin ^ NOT_NULL)))
            .flatten()
    }

    /// Lends a continuation `input`, which has succeeded, and leaves it loose. Nothing, if it has been ended or there
    /// is no memory, which ends it. It may be stale.
    pub fn feed(self, local: &Local, input: Handle) -> Option<Handle> {
        self.take_input(local, input, Phase::Loose).then(|| Handle::adopt(self))
    }

    /// As [`Task::feed`], for running it at once.
    #[inline]
    pub fn feed_and_claim(self, local: &Local, input: Handle, home: HomeId) -> Option<Claim> {
        self.take_input(local, input, Phase::Claimed).then(|| (self.move_in(home, true), Claim(self)).1)
    }

    #[inline(always)]
    fn take_input(self, local: &Local, input: Handle, phase: Phase) -> bool {
        let Ok(mut feed) = spare::put(local, || Feed { context: Context::NONE, input }) else {
            self.end_unheld(local, |task| task.cancel(local, false));
            return false;
        };
        if self.state().lock_if(self.token().generation(), |state| state.is_in(Phase::Awaiting)).is_err() {
            // SAFETY: it has just been allocated.
            unsafe { drop_feed(feed.as_ptr().cast()) };
            return false;
        }
        // SAFETY: as above, and the lock keeps everybody from claiming the task.
        unsafe { feed.as_mut().context = self.swap_context(feed.as_ptr().cast(), drop_feed) };
        self.set_source(None);
        self.state().stop_awaiting(phase);
        true
    }
}
