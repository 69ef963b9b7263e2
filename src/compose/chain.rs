//! Continuations, all-of and any-of: futures that end because others have.

use crate::error::{Error, Result, error};
use crate::sync::{AcqRel, Shared};
use crate::task::{Handle, HomeId, Listener, Local, Offer, Outcome, Pointer, Progress, Scope, Task, Work};
use std::sync::atomic::AtomicUsize;

/// Makes a task of `work`, a continuation. Once `first` has succeeded, `execute` gets it, unless a worker of `home`
/// runs it at once. On failure `work` is still the caller's.
#[inline]
pub fn then(
    local: &Local,
    first: Task,
    work: Work,
    home: Option<HomeId>,
    execute: impl FnOnce(&Local, Offer) -> Result + Send + 'static,
) -> Result<Handle> {
    first.check_not_forked()?;
    Handle::reserve(local, 2)?;
    let next = Handle::after(local, first, work)?;
    // It holds neither task: a handle to `first` would keep a broken promise from ending.
    let token = next.token();
    let resume = move |local: &Local, first: Handle, free_in: Option<HomeId>| {
        let waiting = Task::named(token)?;
        if let Some(home) = home.filter(|_| home == free_in && first.has_stopped_well()) {
            return waiting.feed_and_claim(local, first, home);
        }
        pass_to(local, first, waiting, execute);
        None
    };
    first.prune(local);
    first.listen(local, Listener::on_behalf_of(local, token, || resume)?);
    Ok(next)
}

#[inline(never)]
fn pass_to(local: &Local, first: Handle, waiting: Task, execute: impl FnOnce(&Local, Offer) -> Result) {
    local.enter(Scope::NONE, None, move || {
        if first.progress() != Progress::Succeeded {
            waiting.end_unheld(local, |next| match first.progress() {
                Progress::Failed => next.fail_like(local, *first),
                _ => _ = next.cancel(local, false),
            });
            first.release(local);
        } else if let Some(next) = waiting.feed(local, first) {
            if execute(local, Offer::Known(*next)).is_err() {
                next.cancel_if_unstarted(local);
            }
            next.release(local);
        }
    });
}

/// It succeeds when all have. The first that does not passes its ending on, with its index as the detail.
pub fn all_of(local: &Local, tasks: impl ExactSizeIterator<Item = Task> + Clone) -> Result<Handle> {
    let count = tasks.len();
    let all = combine(local, tasks, count, |_| Pointer::NULL)?;
    if count == 0 {
        all.complete(local, Pointer::NULL, 0);
    }
    Ok(all)
}

/// It ends as the first to end does, with that one's index as its result or detail.
pub fn any_of(local: &Local, tasks: impl ExactSizeIterator<Item = Task> + Clone) -> Result<Handle> {
    if tasks.len() == 0 {
        return Err(error!(Invalid, "count is 0, so no future can be the first"));
    }
    combine(local, tasks, 1, |index| index)
}

fn combine(
    local: &Local,
    tasks: impl ExactSizeIterator<Item = Task> + Clone,
    successes: usize,
    result: fn(Pointer) -> Pointer,
) -> Result<Handle> {
    let combined = Handle::of_sources(local, tasks.clone())?;
    let give_up = |_: &Error| _ = combined.cancel(local, false);
    let shared = Shared::new(|| (combined.clone(), AtomicUsize::new(successes))).inspect_err(give_up)?;
    for (index, task) in tasks.enumerate() {
        let (shared, index) = (shared.clone(), Pointer(std::ptr::without_provenance_mut(index)));
        let count = move |local: &Local, task: Handle, _| {
            let (combined, missing) = &*shared;
            match (!combined.is_done()).then(|| task.outcome(false)).flatten() {
                Some(Outcome::Value(_)) if missing.fetch_sub(1, AcqRel) == 1 => {
                    combined.complete(local, result(index), 0)
                }
                Some(Outcome::Failure { error, .. }) => combined.complete(local, index, error),
                Some(Outcome::Cancelled) => combined.cancel(local, false),
                _ => false,
            };
            local.enter(Scope::NONE, None, || task.release(local));
            None
        };
        let listener =
            task.check_not_forked().and_then(|()| Listener::on_behalf_of(local, combined.token(), || count));
        task.prune(local);
        task.listen(local, listener.inspect_err(give_up)?);
    }
    Ok(combined)
}
