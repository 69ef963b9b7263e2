//! A task that runs on the result of another.
//!
//! It is AWAITING, and needs no handle, until it is fed. From then on its context is a [`Feed`].
#![allow(unsafe_code)]

use super::cell::Task;
use super::claim::Claim;
use super::handle::Handle;
use super::home::HomeId;
use super::local::Local;
use super::spare;
use super::state::Phase;
use super::work::{Context, Pointer, RawContinuation};
use std::ffi::c_void;
use std::ptr::NonNull;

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
        input.release(local);
    });
}

impl Task {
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
            self.cancel_unheld(local, |task| task.cancel(local, false));
            return false;
        };
        if !self.state().lock_if_awaiting(self.token().generation()) {
            // SAFETY: it has just been allocated.
            unsafe { drop_feed(feed.as_ptr().cast()) };
            return false;
        }
        // SAFETY: as above, and the lock keeps everybody from claiming the task.
        unsafe { feed.as_mut().context = self.swap_context(feed.as_ptr().cast(), drop_feed) };
        self.state().stop_awaiting(phase);
        true
    }
}
