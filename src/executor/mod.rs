//! Executor and ExecutorService: what can be done with anything that executes tasks.

mod completions;
mod invoke;

pub use completions::Completions;
pub use invoke::{invoke_all, invoke_any, stop};

use crate::error::{Error, Result};
use crate::task::{Handle, Hook, Local, Offer, Patience, Runnable, Work};

pub trait Executor {
    /// Takes on the duty to run or cancel the task, or fails and leaves it untouched.
    fn execute(&self, local: &Local, offer: Offer) -> Result;

    /// As [`Executor::execute`], if that needs no decision and no user code, so the caller may hold a lock. False if
    /// it does. The offer is bare or private.
    fn try_queue(&self, _: &Local, _: Offer) -> bool {
        false
    }

    /// Executes one or more of `offers`, and returns the result for the last. Any before it were accepted.
    /// The iterator may be called under a lock.
    fn execute_some(
        &self,
        local: &Local,
        offers: &mut dyn Iterator<Item = Offer>,
        _: &Terms,
    ) -> Option<Result> {
        offers.next().map(|offer| self.execute(local, offer))
    }

    fn execute_on(&self, local: &Local, offer: Offer, terms: &Terms) -> Result {
        self.execute_some(local, &mut std::iter::once(offer), terms).unwrap_or(Ok(()))
    }
}

/// What a submitter asks of an executor that has a queue.
#[derive(Clone, Copy)]
pub struct Terms {
    pub priority: i32,
    /// It ends a wait for room, if the pool's own limit has not.
    pub patience: Patience,
    pub if_full: IfFull,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfFull {
    AskPolicy,
    /// The submitter can do without it.
    Refuse,
    /// It was accepted long ago, by a call that has returned.
    QueueAnyway,
}

impl Terms {
    pub const USUAL: Terms = Terms { priority: 0, patience: Patience::FOREVER, if_full: IfFull::AskPolicy };
}

/// An executor that the user supplies.
#[derive(Clone)]
pub struct Delegate(pub Hook<Handle, Result>);

impl Executor for Delegate {
    fn execute(&self, local: &Local, offer: Offer) -> Result {
        // The callback may free this executor.
        let execute = self.0.clone();
        execute(offer.to_handle(local)?)
    }
}

/// On failure `work` is still the caller's.
#[inline(always)]
pub fn submit(executor: &impl Executor, local: &Local, work: Work) -> Result<Handle> {
    submit_by(
        local,
        work,
        #[inline(always)]
        |offer| executor.execute(local, offer),
    )
}

#[inline(always)]
pub fn submit_by(local: &Local, work: Work, execute: impl FnOnce(Offer) -> Result) -> Result<Handle> {
    let task = Handle::new(local, work)?;
    match execute(Offer::Private(*task)) {
        Err(refusal) if task.disown(local) => Err(refusal),
        _ => Ok(task),
    }
}

/// As [`submit`], for a runnable that nobody will ask about.
#[inline(always)]
pub fn submit_and_forget(executor: &impl Executor, local: &Local, work: Work) -> Result {
    let parcel = Runnable::wrap(local, work)?;
    if executor.try_queue(local, Offer::Bare(parcel)) {
        return Ok(());
    }
    let execute = |offer| executor.execute_on(local, offer, &Terms::USUAL);
    submit_by(local, parcel.into_work(local), execute).map(|task| task.release(local))
}

/// Executes `offers` in order until one is refused. Returns how many were accepted, and why no more.
pub fn execute_all(
    executor: &dyn Executor,
    local: &Local,
    offers: impl Iterator<Item = Offer>,
    terms: &Terms,
) -> (usize, Option<Error>) {
    let mut offered = 0;
    let mut offers = offers.inspect(|_| offered += 1);
    let refusal =
        std::iter::from_fn(|| executor.execute_some(local, &mut offers, terms)).find_map(Result::err);
    drop(offers);
    (offered - usize::from(refusal.is_some()), refusal)
}

/// Submits `works` in order until one is refused, and gives `accept` each task. The rest stay the caller's.
pub fn submit_all(
    executor: &dyn Executor,
    local: &Local,
    mut works: impl ExactSizeIterator<Item = Work>,
    mut accept: impl FnMut(Handle),
) -> Result {
    while works.len() > 0 {
        let mut tasks = arrayvec::ArrayVec::<Handle, 128>::new();
        let made = works
            .by_ref()
            .take(tasks.capacity())
            .try_for_each(|work| Handle::new(local, work).map(|task| tasks.push(task)));
        let (accepted, refusal) =
            execute_all(executor, local, tasks.iter().map(|task| Offer::Private(**task)), &Terms::USUAL);
        for (index, task) in tasks.into_iter().enumerate() {
            if index < accepted || !task.disown(local) {
                accept(task);
            }
        }
        refusal.map_or(made, Err)?;
    }
    Ok(())
}
