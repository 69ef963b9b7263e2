//! Continuations.

use super::boundary::{Out, required, slice, status};
use super::handles::{self, Stored};
use super::status::pool_status;
use super::types::{future_t, pool_drop, pool_t};
use crate::compose::{all_of, any_of, then};
use crate::error::Result;
use crate::executor::{Executor, IfFull, Terms};
use crate::task::{Body, Local, Offer, Task, Work};
use std::ffi::{c_int, c_void};

/// A pool_callable that is also lent the result of the future before it, until its own `drop_ctx` has returned.
pub type future_continuation =
    Option<unsafe extern "C" fn(ctx: *mut c_void, input: *mut c_void, result: *mut *mut c_void) -> c_int>;

/// Runs `function` on `pool`, even if its queue is full, once `future` has succeeded. If that fails, `*next` fails
/// with the same code, and lends the same detail (future_take() gives NULL). If it is cancelled, or the pool has been shut down or freed by then, `*next`
/// is cancelled. Each future owns its own result. The caller releases `*next`, and may release `future` at once.
///
/// Returns POOL_OK, POOL_NO_RESOURCES, POOL_FORKED or POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_then(
    future: *mut future_t,
    pool: *mut pool_t,
    function: future_continuation,
    ctx: *mut c_void,
    drop_ctx: pool_drop,
    drop_result: pool_drop,
    next: *mut *mut future_t,
) -> pool_status {
    let out = Out::new(next);
    status(|local| {
        let (first, function) = (handles::task(future)?, required(function, &"function")?);
        let home = super::service::executor(pool)?.home(local)?;
        let pool = pool.addr();
        let execute = move |local: &Local, offer: Offer| {
            let terms = Terms { if_full: IfFull::QueueAnyway, ..Terms::USUAL };
            pool_t::pin(std::ptr::without_provenance(pool))?.execute_on(local, offer, &terms)
        };
        let work = Work::new(Body::Continuation(function), ctx, drop_ctx, drop_result);
        let next = then(local, first, work, home, execute)?;
        out.set_with(|| handles::future(next));
        Ok(())
    })
}

/// Checks them all before it yields any.
unsafe fn tasks(
    futures: *const *mut future_t,
    count: usize,
) -> Result<impl ExactSizeIterator<Item = Task> + Clone> {
    let futures = slice(futures, count, &"futures")?;
    futures.iter().try_for_each(|&future| handles::task(future).map(drop))?;
    Ok(futures.iter().map(|&future| handles::task(future).expect("it has been checked")))
}

/// Makes a future that succeeds once all of `futures` have. The first of them to fail or be cancelled does the same
/// to it; a failure's detail is that one's index, cast to a pointer. They keep their results, and cancelling
/// `*all` does not affect them. The caller releases `*all`.
///
/// Returns POOL_OK, POOL_NO_RESOURCES, POOL_FORKED or POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_all_of(
    futures: *const *mut future_t,
    count: usize,
    all: *mut *mut future_t,
) -> pool_status {
    status(|local| {
        let out = Out::new(all).required(&"all")?;
        all_of(local, tasks(futures, count)?).map(|task| out.set(handles::future(task)))
    })
}

/// As future_all_of(), but it ends as the first of them to end does, with that one's index as its result or
/// detail. A `count` of 0 is POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn future_any_of(
    futures: *const *mut future_t,
    count: usize,
    any: *mut *mut future_t,
) -> pool_status {
    status(|local| {
        let out = Out::new(any).required(&"any")?;
        any_of(local, tasks(futures, count)?).map(|task| out.set(handles::future(task)))
    })
}
