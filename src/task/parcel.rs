//! A runnable with a context to drop, dressed as a bare one. It has no state, so it costs no atomic operation.
#![allow(unsafe_code)]

use super::local::Local;
use super::spare;
use super::work::{Body, Pointer, Runnable, Work};
use crate::error::Result;
use std::ffi::c_void;
use std::ptr::NonNull;

#[inline(never)]
unsafe extern "C" fn run(parcel: *mut c_void) {
    Local::with(|local| {
        // SAFETY: `wrap` allocated it, and a queue entry is run or unwrapped once.
        let work: Work = unsafe { spare::take(local, NonNull::new_unchecked(parcel.cast())) };
        if let Body::Runnable(function) = work.body {
            Runnable(function, work.ctx).run();
        }
        // The context that an interrupt callback uses is about to be dropped.
        local.end_handlers();
        work.discard();
    });
}

impl Runnable {
    /// For `work` whose body is a runnable. The result must be run or unwrapped, once.
    #[inline(always)]
    pub fn wrap(local: &Local, work: Work) -> Result<Runnable> {
        spare::put(local, || work).map(|parcel| Runnable(run, Pointer(parcel.as_ptr().cast())))
    }

    /// The work that any runnable stands for, which the caller gives to a task or discards.
    pub fn into_work(self, local: &Local) -> Work {
        let Runnable(function, ctx) = self;
        if std::ptr::fn_addr_eq(function, run as unsafe extern "C" fn(_)) {
            // SAFETY: as in `run`.
            unsafe { spare::take(local, NonNull::new_unchecked(ctx.0.cast())) }
        } else {
            Work { body: Body::Runnable(function), ctx, ..Work::PROMISE }
        }
    }
}
