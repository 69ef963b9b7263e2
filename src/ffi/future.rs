//! Futures.

use super::adapter::adapt;
use super::boundary::{Out, answer, handle, required, slice, status, work};
use super::handles::{self, Kind, task};
use super::status::pool_status;
use super::types::{future_t, pool_drop, pool_runnable, pool_task_t};
use crate::error::{Result, error};
use crate::task::{
    Body, Context, Handle, Listener, Local, Outcome, Patience, Pointer, Progress, Scope, Task, Work,
};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

/// Not started, and in no pool's queue.
pub const FUTURE_NEW: c_int = 1;
/// Waiting for a worker.
pub const FUTURE_QUEUED: c_int = 2;
/// Started, and not done.
pub const FUTURE_RUNNING: c_int = 3;
/// Done, with a value.
pub const FUTURE_SUCCEEDED: c_int = 4;
/// Done, with an error code.
pub const FUTURE_FAILED: c_int = 5;
/// Done by a cancel. Its function may still be running.
pub const FUTURE_CANCELLED: c_int = 6;
/// It was unfinished when this process was forked.
pub const FUTURE_FORKED: c_int = 7;

/// Told that `future` is done. The future is lent for the call: retain it to keep it.
pub type future_callback = Option<unsafe extern "C" fn(ctx: *mut c_void, future: *mut future_t)>;

#[inline(always)]
fn get(local: &Local, future: *mut future_t, timeout: i64, take: bool, out: Out<*mut c_void>) -> Result {
    match task(future)?.get(local, timeout, take)? {
        Outcome::Value(result) => {
            out.set(result.0);
            Ok(())
        }
        Outcome::Failure { error, detail } => {
            out.set(detail.0);
            Err(error!(Failed, "the task failed with error {i}", error))
        }
        Outcome::Cancelled => Err(error!(Cancelled, "the task was cancelled")),
    }
}

/// Blocks until the future is done, and lends its result, or after POOL_FAILED its error detail. The loan lasts
/// until the last release or a future_take(). A worker runs the task itself, and any that it awaits, if they are
/// queued in its own pool.
///
/// Returns POOL_OK, POOL_FAILED, POOL_CANCELLED, POOL_INTERRUPTED, POOL_DEADLOCK (from inside the task),
/// POOL_NO_RESOURCES (no stack left to run it on), POOL_FORKED or POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_get(future: *mut future_t, result: *mut *mut c_void) -> pool_status {
    status(|local| get(local, future, i64::MAX, false, Out::new(result)))
}

/// As future_get(), or POOL_TIMEOUT. With a limit, a worker never runs the task itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_get_timeout(
    future: *mut future_t,
    timeout_ns: i64,
    result: *mut *mut c_void,
) -> pool_status {
    status(|local| get(local, future, timeout_ns, false, Out::new(result)))
}

/// As future_get(), but the caller now owns `*result`, and later calls give NULL. `result` must not be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_take(future: *mut future_t, result: *mut *mut c_void) -> pool_status {
    status(|local| get(local, future, i64::MAX, true, Out::new(result).required(&"result")?))
}

/// Ends the future as cancelled. A task that has not started never will, and its `drop_ctx` is called on this
/// thread. One that has runs on, and is interrupted if `may_interrupt`: see future_join().
///
/// Returns true for the one call that ended the future; false if it was done, or for POOL_INVALID.
#[unsafe(no_mangle)]
pub extern "C" fn future_cancel(future: *mut future_t, may_interrupt: bool) -> bool {
    answer(false, |local| Ok(task(future)?.cancel(local, may_interrupt)))
}

/// As future_cancel(), but false, with no effect, if the task has started.
#[unsafe(no_mangle)]
pub extern "C" fn future_cancel_if_unstarted(future: *mut future_t) -> bool {
    answer(false, |local| Ok(task(future)?.cancel_if_unstarted(local)))
}

/// Interrupts a task that has been cancelled and is still running.
///
/// Returns false if it is not such a task, or for POOL_INVALID.
#[unsafe(no_mangle)]
pub extern "C" fn future_interrupt(future: *mut future_t) -> bool {
    answer(false, |local| Ok(task(future)?.interrupt(local)))
}

/// Whether future_get() would return without waiting. True for POOL_INVALID too, so that a polling loop ends.
#[unsafe(no_mangle)]
pub extern "C" fn future_is_done(future: *mut future_t) -> bool {
    answer(true, |_| Ok(task(future)?.is_done()))
}

/// Whether it ended by a cancel. False for POOL_INVALID.
#[unsafe(no_mangle)]
pub extern "C" fn future_is_cancelled(future: *mut future_t) -> bool {
    answer(false, |_| Ok(task(future)?.progress() == Progress::Cancelled))
}

/// What the task returned if it failed. Otherwise 0, as for POOL_INVALID.
#[unsafe(no_mangle)]
pub extern "C" fn future_error(future: *mut future_t) -> c_int {
    answer(0, |_| {
        Ok(if let Some(Outcome::Failure { error, .. }) = task(future)?.outcome(false) { error } else { 0 })
    })
}

/// One of FUTURE_NEW to FUTURE_FORKED, or 0 for POOL_INVALID.
#[unsafe(no_mangle)]
pub extern "C" fn future_state(future: *mut future_t) -> c_int {
    answer(0, |_| Ok(task(future)?.progress() as c_int))
}

/// A static name for such a state, such as "queued". Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn future_state_name(state: c_int) -> *const std::ffi::c_char {
    match state {
        FUTURE_NEW => c"new",
        FUTURE_QUEUED => c"queued",
        FUTURE_RUNNING => c"running",
        FUTURE_SUCCEEDED => c"succeeded",
        FUTURE_FAILED => c"failed",
        FUTURE_CANCELLED => c"cancelled",
        FUTURE_FORKED => c"forked",
        _ => c"invalid",
    }
    .as_ptr()
}

/// Blocks, ignoring interrupts, until the future is done and its function and `drop_ctx` have returned. After a
/// cancel, this is how to know that `ctx` is no longer in use. A worker helps as in future_get_timeout().
///
/// Returns POOL_OK (however the task ended), POOL_TIMEOUT, POOL_DEADLOCK, POOL_NO_RESOURCES, POOL_FORKED or
/// POOL_INVALID.
#[unsafe(no_mangle)]
pub extern "C" fn future_join(future: *mut future_t, timeout_ns: i64) -> pool_status {
    status(|local| task(future)?.join(local, timeout_ns))
}

/// Adds a reference, which the caller releases.
///
/// Returns POOL_OK, POOL_NO_RESOURCES (2,000,000 references) or POOL_INVALID.
#[unsafe(no_mangle)]
pub extern "C" fn future_retain(future: *mut future_t) -> pool_status {
    status(|_| task(future)?.retain().map(|task| _ = task.into_token()))
}

/// Gives up a reference. The last drops the result. That does not wait, and does not cancel a task that a pool
/// has accepted; a future that nobody could run or complete any more is cancelled.
///
/// Returns POOL_OK or POOL_INVALID.
#[unsafe(no_mangle)]
pub extern "C" fn future_release(future: *mut future_t) -> pool_status {
    status(|local| release(local, future))
}

#[inline(always)]
fn release(local: &Local, future: *mut future_t) -> Result {
    if future.is_null() {
        return Ok(());
    }
    let task = future_t::find(future, Task::named)?;
    if task.release_one(local) { Ok(()) } else { future_t::find(future, |_| None) }
}

/// As future_get_timeout() for each of `count` futures in order, within one time limit, for a language in which each
/// call is costly. `results` is NULL or has room for `count`. It stops at the first status but POOL_OK, and returns
/// that. `*succeeded` is how many came before, also then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_get_batch(
    futures: *const *mut future_t,
    count: usize,
    timeout_ns: i64,
    results: *mut *mut c_void,
    succeeded: *mut usize,
) -> pool_status {
    let (succeeded, patience) = (Out::new(succeeded), Patience::of(timeout_ns));
    status(|local| {
        let results = Out::array(results, count)?;
        slice(futures, count, &"futures")?.iter().enumerate().try_for_each(|(index, &future)| {
            task(future)?.await_done(local, &patience)?;
            get(local, future, 0, false, results(index)).map(|()| succeeded.set(index + 1))
        })
    })
}

/// As future_release() for each of `count` futures. It releases all that it can, and returns POOL_OK or POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_release_batch(futures: *const *mut future_t, count: usize) -> pool_status {
    status(|local| {
        let mut result = Ok(());
        slice(futures, count, &"futures")?
            .iter()
            .for_each(|&future| result = result.and(release(local, future)));
        result
    })
}

/// Makes a future that belongs to no pool, for future_run() or pool_execute_future(). The caller releases it.
///
/// Returns NULL for POOL_INVALID or POOL_NO_RESOURCES.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_new(task: *const pool_task_t) -> *mut future_t {
    handle(|local| Handle::new(local, work(task)?).map(handles::future))
}

/// As future_new(), for the kind of task that pool_submit_runnable() takes.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_new_runnable(
    function: pool_runnable,
    ctx: *mut c_void,
    drop_ctx: pool_drop,
    result: *mut c_void,
    drop_result: pool_drop,
) -> *mut future_t {
    handle(|local| {
        adapt((function, ctx, drop_ctx), (result, drop_result), |work| Handle::new(local, work))
            .map(handles::future)
    })
}

/// As future_new(), with no function: only future_complete(), future_fail() or a cancel can end it.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_new_promise(drop_result: pool_drop) -> *mut future_t {
    handle(|local| {
        Handle::new(local, Work::new(Body::Missing, null_mut(), None, drop_result)).map(handles::future)
    })
}

/// Runs the task on this thread, unless it has started or is done. A queued task leaves its queue.
///
/// Returns POOL_OK (however the task ended), POOL_FORKED or POOL_INVALID (also for a promise, or a continuation
/// that has no input yet).
#[unsafe(no_mangle)]
pub extern "C" fn future_run(future: *mut future_t) -> pool_status {
    status(|local| task(future)?.share().run(local))
}

/// Runs the function on this thread, drops its result, and leaves the future new. A failure ends the future.
///
/// Returns true if it ran and can run again; false otherwise, and for POOL_FORKED or POOL_INVALID (also for a
/// promise or a queued task).
#[unsafe(no_mangle)]
pub extern "C" fn future_run_and_reset(future: *mut future_t) -> bool {
    answer(false, |local| task(future)?.share().run_and_reset(local, Scope::NONE, None))
}

/// Ends the future with `result`, which it then owns like any other. A task that has not started never will;
/// the outcome of one that has is dropped.
///
/// Returns false, and `result` stays the caller's, if the future was done, or for POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_complete(future: *mut future_t, result: *mut c_void) -> bool {
    answer(false, |local| Ok(task(future)?.complete(local, Pointer(result), 0)))
}

/// As future_complete(), with a failure. An `error` of 0 is POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_fail(future: *mut future_t, error: c_int, detail: *mut c_void) -> bool {
    answer(false, |local| match (task(future)?, error) {
        (_, 0) => Err(error!(Invalid, "error is 0, which means success")),
        (task, _) => Ok(task.complete(local, Pointer(detail), error)),
    })
}

/// Has `callback` called once when the future is done, on the thread that ends it and after waiters have been
/// woken; or now, on this thread, if it is done. Callbacks run in the order in which they were added.
///
/// Returns POOL_OK, POOL_NO_RESOURCES, POOL_FORKED or POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_on_done(
    future: *mut future_t,
    callback: future_callback,
    ctx: *mut c_void,
    drop_ctx: pool_drop,
) -> pool_status {
    status(|local| {
        let (task, callback) = (task(future)?, required(callback, &"callback")?);
        task.check_not_forked()?;
        let listener = Listener::new(local, || {
            let context = Context::new(ctx, drop_ctx);
            move |local: &Local, task: Handle| {
                callback(context.get(), future_t::handle(task.token()));
                drop(context);
                task.release(local);
            }
        })?;
        task.listen(local, listener);
        Ok(())
    })
}
