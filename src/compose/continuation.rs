//! Continuations, all-of and any-of: futures that end because others have.

use super::service::SERVICES;
use crate::error::{Result, error};
use crate::executor::Executor;
use crate::pool::{SubmitOptions, Worker};
use crate::task::{Callable, Command, Ending, Future, Outcome, Progress, RawTask};
use crate::thread::{Pointer, PoolId, Scope, ThreadContext};
use std::borrow::Cow;
use std::ops::Deref;

/// Makes a task of `callable`, which goes to `pool` once `first` has succeeded. On failure its context is still the
/// caller's.
#[inline]
pub fn then(cx: &ThreadContext, first: &Future, pool: PoolId, callable: Callable) -> Result<Future> {
    Future::continuation(cx, first, callable, move |cx, next, first| {
        match Worker::take_offer_to_follow(cx, pool) {
            Some(worker) if first.progress() == Progress::Succeeded => {
                worker.follow(cx, next, first.into_owned())
            }
            _ => cx.enter(Scope::NONE, || pass_on(cx, first, pool, next)),
        }
    })
}

#[inline(never)]
fn pass_on(cx: &ThreadContext, first: Cow<'_, Future>, pool: PoolId, next: RawTask) {
    if let Some(ending) = first.ending_to_pass_on() {
        // The release of the last future of a chain is to be the one that drops a failure's detail.
        drop(first);
        next.end_if_unstarted(cx, ending);
        return;
    }
    let Some(mut command) = next.feed(first.into_owned()) else { return };
    if execute(cx, pool, &mut command).is_err() {
        next.end_if_unstarted(cx, Ending::Cancelled);
    }
    command.release(cx);
}

fn execute(cx: &ThreadContext, pool: PoolId, command: &mut Command) -> Result {
    // A pool's own worker keeps it alive, and so need not write to the pin that all threads share.
    if let Some(worker) = Worker::of(cx, pool) {
        return Executor::Pool(worker.pool()).execute(cx, command, &SubmitOptions::OWED);
    }
    let service = SERVICES.pin(pool).ok_or(error!(Shutdown, "the pool has been freed"))?;
    service.executor(cx)?.execute(cx, command, &SubmitOptions::OWED)
}

/// How a combined future ends if it ends as this source has, with `index` as its result or detail.
fn ending_with_index(source: Cow<'_, Future>, index: usize) -> Ending {
    let index = Pointer::of_number(index as u64);
    match source.outcome() {
        Some(Outcome::Value(_)) => Ending::Value(index),
        Some(Outcome::Failure { error, .. }) => Ending::Failure { error, detail: index },
        Some(Outcome::Cancelled) | None => Ending::Cancelled,
    }
}

/// It succeeds when all have. The first that does not passes its ending on, with its index as the detail.
pub fn all_of(
    cx: &ThreadContext,
    sources: impl ExactSizeIterator<Item = impl Deref<Target = Future>>,
) -> Result<Future> {
    let count = sources.len();
    let all = Future::combining(cx, sources, count, |cx, all, index, source| {
        // A failure that comes too late to be passed on does not count as read.
        if all.is_new() {
            match ending_with_index(source, index) {
                Ending::Value(_) => all.count_down(cx, Ending::Value(Pointer::NULL)),
                ending => _ = all.end(cx, ending),
            }
        }
    })?;
    if count == 0 {
        all.end(cx, Ending::Value(Pointer::NULL));
    }
    Ok(all)
}

/// It ends as the first to end does, with that one's index as its result or detail.
pub fn any_of(
    cx: &ThreadContext,
    sources: impl ExactSizeIterator<Item = impl Deref<Target = Future>>,
) -> Result<Future> {
    if sources.len() == 0 {
        return Err(error!(Invalid, "count is 0, so no future can be the first"));
    }
    Future::combining(cx, sources, 1, |cx, any, index, source| {
        if any.is_new() {
            any.end(cx, ending_with_index(source, index));
        }
    })
}
