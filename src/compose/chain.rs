//! Continuations, all-of and any-of: futures that end because others have.

use crate::error::{Result, error};
use crate::sync::{AcqRel, Lock, Shared};
use crate::task::{Handle, Listener, Local, Offer, Outcome, Pointer, RawRunnable, Task, Work};
use std::sync::atomic::AtomicUsize;

/// Ends `next` as `outcome` says, unless that is a value. A failure's detail stays with its own future.
fn pass_on(local: &Local, outcome: Option<Outcome>, next: Task, detail: Pointer) -> bool {
    match outcome {
        Some(Outcome::Value(_)) => return false,
        Some(Outcome::Failure { error, .. }) => next.complete(local, detail, error),
        _ => next.cancel(local, false),
    };
    true
}

/// A task that `execute` gets once `first` has succeeded, and whose body is lent that result. `make_body` is not
/// called if this fails.
pub fn then<F: FnMut(Pointer, &mut Pointer) -> i32 + Send + 'static>(
    local: &Local,
    first: Task,
    execute: impl FnOnce(&Local, Offer) -> Result + Send + 'static,
    drop_result: Option<RawRunnable>,
    make_body: impl FnOnce() -> F,
) -> Result<Handle> {
    first.check_not_forked()?;
    // It is filled only when `first` ends: a handle held until then would keep a broken promise from ending.
    let input = Shared::new(|| Lock::new(None::<Handle>))?;
    Handle::reserve(local, 3)?;
    // A tuple is dropped in order, so the input outlives the body's context.
    let mut parts = (make_body(), input.clone());
    let next = Handle::of_closure(local, drop_result, move |result| {
        let (body, lent) = std::convert::identity(&mut parts);
        let outcome = lent.lock().as_ref().and_then(|first| first.outcome(false));
        body(if let Some(Outcome::Value(value)) = outcome { value } else { Pointer::NULL }, result)
    })?;
    let waiting = next.clone();
    let resume = move |local: &Local, first: Handle| {
        if !pass_on(local, first.outcome(false), *waiting, Pointer::NULL) {
            *input.lock() = Some(first);
            drop(input);
            if execute(local, Offer::Known(*waiting)).is_err() {
                waiting.cancel_if_unstarted(local);
            }
        }
        waiting.release(local);
    };
    first.listen(local, Listener::new(local, || resume)?);
    Ok(next)
}

/// It succeeds when all have. The first that does not passes its ending on, with its index as the detail.
pub fn all_of(local: &Local, tasks: impl ExactSizeIterator<Item = Task>) -> Result<Handle> {
    let count = tasks.len();
    let all = combine(local, tasks, count, |_| Pointer::NULL)?;
    if count == 0 {
        all.complete(local, Pointer::NULL, 0);
    }
    Ok(all)
}

/// It ends as the first to end does, with that one's index as its result or detail.
pub fn any_of(local: &Local, tasks: impl ExactSizeIterator<Item = Task>) -> Result<Handle> {
    if tasks.len() == 0 {
        return Err(error!(Invalid, "count is 0, so no future can be the first"));
    }
    combine(local, tasks, 1, |index| index)
}

fn combine(
    local: &Local,
    tasks: impl Iterator<Item = Task>,
    successes: usize,
    result: fn(Pointer) -> Pointer,
) -> Result<Handle> {
    let combined = Handle::new(local, Work::PROMISE)?;
    let shared = Shared::new(|| (combined.clone(), AtomicUsize::new(successes)))?;
    for (index, task) in tasks.enumerate() {
        let (shared, index) = (shared.clone(), Pointer(std::ptr::without_provenance_mut(index)));
        let count = move |local: &Local, task: Handle| {
            let (combined, missing) = &*shared;
            if !combined.is_done()
                && !pass_on(local, task.outcome(false), **combined, index)
                && missing.fetch_sub(1, AcqRel) == 1
            {
                combined.complete(local, result(index), 0);
            }
        };
        let listener = task.check_not_forked().and_then(|()| Listener::new(local, || count));
        task.listen(local, listener.inspect_err(|_| _ = combined.cancel(local, false))?);
    }
    Ok(combined)
}
