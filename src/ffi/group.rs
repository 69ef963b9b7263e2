//! Groups and parallel loops.
//!
//! Recursive work makes a group at each level, so its handle is a task's cell, which comes from the thread's own
//! cache, and not a slot in a table that all threads share. The group is that task's result.

use super::boundary::{Out, handle, required, status, work};
use super::handles::{Kind, Stored};
use super::service::executor;
use super::status::pool_status;
use super::types::{pool_group_t, pool_t, pool_task_t};
use crate::compose::{Endings, Group, parallel_for};
use crate::error::{Result, error};
use crate::sync::Shared;
use crate::task::{Handle, Local, Patience, Pointer, Task};
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

/// Handles the indices from `begin` up to but not including `end`. It returns 0, or its own error code.
pub type pool_loop_body = Option<unsafe extern "C" fn(ctx: *mut c_void, begin: usize, end: usize) -> c_int>;

/// The group's cell, and the group unless it stayed behind in the parent process.
#[inline(always)]
unsafe fn look_up(group: *mut pool_group_t) -> Result<(Task, Option<ManuallyDrop<Group>>)> {
    let (cell, raw) = pool_group_t::find(group, Task::held_value)?;
    Ok((cell, (!cell.is_inherited()).then(|| ManuallyDrop::new(Group(Shared::from_raw(raw.0))))))
}

#[inline(always)]
unsafe fn find(group: *mut pool_group_t) -> Result<ManuallyDrop<Group>> {
    look_up(group)?.1.ok_or(error!(Forked, "the group belongs to the parent process"))
}

/// Makes an empty group whose tasks run on `pool`. If `fail_fast`, the first failure cancels the group. The caller
/// frees it with pool_group_free(). In a forked child, every call on it but that one is POOL_FORKED.
///
/// Returns NULL for POOL_INVALID or POOL_NO_RESOURCES.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_new(pool: *mut pool_t, fail_fast: bool) -> *mut pool_group_t {
    handle(|local| {
        executor(pool)?;
        let group = Group::new(fail_fast, pool.addr())?;
        Handle::of_value(local, || Pointer(group.0.into_raw()))
            .map(|cell| pool_group_t::handle(cell.into_token()))
    })
}

/// As pool_submit_full(), with the group in place of a future. The group's own tasks may call this too.
///
/// Returns as pool_execute() does, or POOL_CANCELLED if the group has been.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_submit(
    group: *mut pool_group_t,
    task: *const pool_task_t,
) -> pool_status {
    status(|local| {
        let group = find(group)?;
        group.submit(local, executor(std::ptr::without_provenance_mut(group.0.label))?, work(task)?)
    })
}

/// Blocks until every task of the group has stopped and its `drop_ctx` has returned. A worker that waits without
/// limit runs the group's queued tasks. The group can be used again, but a failure or a cancel stays with it.
///
/// Returns POOL_OK; POOL_FAILED with the first failure's code in `*error`; POOL_CANCELLED if it or one of its tasks
/// was; or POOL_TIMEOUT, POOL_INTERRUPTED, POOL_DEADLOCK (from its own task), POOL_NO_RESOURCES or POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_wait(
    group: *mut pool_group_t,
    timeout_ns: i64,
    error: *mut c_int,
) -> pool_status {
    let out = Out::new(error);
    status(|local| match find(group)?.wait(local, &Patience::of(timeout_ns))? {
        Endings { error: 0, any_cancelled: true } => {
            Err(error!(Cancelled, "the group, or one of its tasks, was cancelled"))
        }
        Endings { error, .. } => report(&out, error),
    })
}

fn report(out: &Out<c_int>, error: c_int) -> Result {
    out.set(error);
    if error == 0 { Ok(()) } else { Err(error!(Failed, "a task failed with error {i}", error)) }
}

/// Cancels and interrupts the group's tasks, and refuses new ones. It does not wait for them to stop.
///
/// Returns POOL_OK or POOL_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_cancel(group: *mut pool_group_t) -> pool_status {
    // A waiter may free the group as soon as its last task is cancelled.
    status(|local| find(group).map(|group| Group::clone(&group).cancel(local)))
}

/// Blocks as pool_group_wait() does, but ignoring interrupts, and frees the group. So contexts on the stack are safe.
///
/// Returns POOL_OK, however the tasks ended; or POOL_DEADLOCK, POOL_NO_RESOURCES or POOL_INVALID, and frees nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_group_free(group: *mut pool_group_t) -> pool_status {
    let free = |local: &Local| {
        let (cell, found) = look_up(group)?;
        if let Some(found) = found {
            found.wait(local, &Patience::FOREVER.ignoring_interrupts())?;
            drop(ManuallyDrop::into_inner(found));
        }
        cell.release_value(local);
        Ok(())
    };
    status(|local| if group.is_null() { Ok(()) } else { free(local) })
}

/// Calls `body` for chunks that together cover `begin` up to `end`, on this thread and on as many workers as are
/// free, and blocks until all have returned. Chunks have `grain` indices, or if that is 0 start large and shrink. A
/// failure or an interrupt stops it from starting more. Loops nest, and need no room in the pool.
///
/// Returns POOL_OK, POOL_FAILED with the first failure's code in `*error`, POOL_INTERRUPTED, POOL_NO_RESOURCES or
/// POOL_INVALID (also if `begin` is above `end`).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_parallel_for(
    pool: *mut pool_t,
    begin: usize,
    end: usize,
    grain: usize,
    body: pool_loop_body,
    ctx: *mut c_void,
    error: *mut c_int,
) -> pool_status {
    let (out, ctx) = (Out::new(error), crate::task::Context::new(ctx, None));
    status(|local| {
        let (service, body) = (pool_t::pin(pool)?, required(body, &"body")?);
        let body = move |chunk: std::ops::Range<usize>| body(ctx.get(), chunk.start, chunk.end);
        report(&out, parallel_for(local, &*service, service.parallelism(local)?, begin..end, grain, body)?)
    })
}
