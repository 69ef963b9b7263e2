//! RunnableAdapter: a runnable and a result fixed in advance, as a callable.

use super::boundary::required;
use super::types::{pool_drop, pool_runnable};
use crate::error::Result;
use crate::sys::memory::try_box;
use crate::task::{Body, Context, Handle, Runnable, Work};
use std::ffi::{c_int, c_void};

struct Adapter {
    runnable: Runnable,
    ctx: Context,
    /// Dropped with the adapter if the task never runs.
    result: Option<Context>,
}

unsafe extern "C" fn call(adapter: *mut c_void, out: *mut *mut c_void) -> c_int {
    let adapter = &mut *adapter.cast::<Adapter>();
    adapter.runnable.run();
    if let Some(mut result) = adapter.result.take() {
        result.disown();
        *out = result.get();
    }
    0
}

unsafe extern "C" fn free(adapter: *mut c_void) {
    drop(Box::from_raw(adapter.cast::<Adapter>()));
}

/// Gives the work to `make_task`. If that fails, both pointers stay the user's.
pub unsafe fn adapt(
    (function, ctx, drop_ctx): (pool_runnable, *mut c_void, pool_drop),
    (result, drop_result): (*mut c_void, pool_drop),
    make_task: impl FnOnce(Work) -> Result<Handle>,
) -> Result<Handle> {
    let runnable = Runnable::new(required(function, &"function")?, ctx);
    let adapter = Box::into_raw(try_box(|| Adapter {
        runnable,
        ctx: Context::new(ctx, drop_ctx),
        result: (!result.is_null()).then(|| Context::new(result, drop_result)),
    })?);
    make_task(Work::new(Body::Callable(call), adapter.cast(), Some(free), drop_result)).inspect_err(|_| {
        let mut adapter = Box::from_raw(adapter);
        adapter.ctx.disown();
        adapter.result.as_mut().map(Context::disown);
    })
}
