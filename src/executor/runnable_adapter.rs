//! RunnableAdapter: a runnable and a result fixed in advance, as a callable.
#![allow(unsafe_code)]

use crate::error::Result;
use crate::sys::memory::try_box;
use crate::task::{Callable, Future, TaskFn};
use crate::thread::{Callback, DropFn, UserData};
use std::ffi::{c_int, c_void};

struct Adapter {
    runnable: Callback,
    ctx: UserData,
    /// Dropped with the adapter if the task never runs.
    result: Option<UserData>,
}

unsafe extern "C" fn call(adapter: *mut c_void, out: *mut *mut c_void) -> c_int {
    // SAFETY: this is the box made below, which one claimant uses at a time, and `out` is that one's own.
    let (adapter, out) = unsafe { (&mut *adapter.cast::<Adapter>(), &mut *out) };
    adapter.runnable.call();
    if let Some(mut result) = adapter.result.take() {
        result.disown();
        *out = result.get();
    }
    0
}

unsafe extern "C" fn free(adapter: *mut c_void) {
    // SAFETY: this is the box made below, and a context is dropped once.
    drop(unsafe { Box::from_raw(adapter.cast::<Adapter>()) });
}

/// Gives the callable to `make_task`. If that fails, both pointers stay the user's.
///
/// # Safety
/// `runnable` may be called, and each drop once with its pointer. If `make_task` fails, it has not dropped the context.
pub unsafe fn with_preset_result(
    runnable: Callback,
    (ctx, drop_ctx): (*mut c_void, Option<DropFn>),
    (result, drop_result): (*mut c_void, Option<DropFn>),
    make_task: impl FnOnce(Callable) -> Result<Future>,
) -> Result<Future> {
    // SAFETY: the caller's promise. The adapter goes to the task, or comes back here.
    unsafe {
        let adapter = Box::into_raw(try_box(|| Adapter {
            runnable,
            ctx: UserData::new(ctx, drop_ctx),
            result: (!result.is_null()).then(|| UserData::new(result, drop_result)),
        })?);
        let made =
            make_task(Callable::new(TaskFn::Callable(Some(call)), adapter.cast(), Some(free), drop_result));
        if made.is_err() {
            let mut adapter = Box::from_raw(adapter);
            adapter.ctx.disown();
            if let Some(result) = &mut adapter.result {
                result.disown();
            }
        }
        made
    }
}
