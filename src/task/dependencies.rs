//! Tasks that await others, which are their sources, and the demand that flows back along those links.
//!
//! A task is *in demand* while some worker's wait depends on it. A wait adds demand to the task that it waits for, and an
//! awaiting task that is in demand passes that on to its sources. So whoever queues a task can tell, in constant time,
//! that a pool's own worker is blocked on it.
#![allow(unsafe_code)]

use super::callable::Callable;
use super::command::Command;
use super::completion::Ending;
use super::future::Future;
use super::future_task::{Locked, RawTask};
use super::listeners::{Listener, Subscription};
use super::owner::{self, OwnerId};
use super::run::Runnable;
use super::state::{Flag, Phase, Snapshot};
use crate::error::{Error, Result};
use crate::sync::Relaxed;
use crate::thread::{Pointer, SmallBox, ThreadContext};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ops::Deref;

pub type Sources = SmallVec<[Subscription; 2]>;

#[derive(Default)]
pub(super) struct Dependencies {
    sources: Sources,
    /// What a continuation has been fed.
    input: Option<Future>,
    /// How many more sources must report before a combined task ends.
    missing: u32,
    /// Whether each source has one unit of demand from this task.
    demands_sources: bool,
}

impl SmallBox<Dependencies> {
    /// Stops listening to the sources, so that one which lives long does not collect listeners.
    #[inline(never)]
    pub(super) fn release(mut self, cx: &ThreadContext) {
        while let Some(source) = self.sources.pop() {
            if let Some(task) = source.task().filter(|_| self.demands_sources) {
                // Demand that is left behind for lack of memory only lets a spare run the task.
                let _ = task.change_demand(cx, Demand::Remove);
            }
            source.cancel(cx);
        }
        if let Some(input) = self.input.take() {
            input.release(cx);
        }
        self.free(cx);
    }
}

#[derive(Clone, Copy)]
pub enum Demand {
    Add = 1,
    Remove = -1,
    /// The task's own demand is as it was, but its sources have changed.
    Keep = 0,
}

fn is_awaiting(state: Snapshot) -> bool {
    state.is_in(Phase::Awaiting)
}

impl Locked {
    /// For a task that is loose.
    #[inline]
    fn start_awaiting(&mut self, dependencies: SmallBox<Dependencies>) {
        self.task.cell.dependencies.store(dependencies.into_index(), Relaxed);
        self.state = self.state.in_phase(Phase::Awaiting);
    }

    /// For a task that is awaiting.
    #[inline]
    fn dependencies(&mut self) -> &mut Dependencies {
        assert!(is_awaiting(self.state));
        // SAFETY: an awaiting task has dependencies, which belong to the lock's holder.
        unsafe { SmallBox::pointer(self.task.cell.dependencies.load(Relaxed)).as_mut() }
    }

    /// For a task that is not claimed, or whose claim the caller has.
    #[inline]
    pub fn take_dependencies(&mut self) -> Option<SmallBox<Dependencies>> {
        self.task.take_dependencies()
    }
}

impl RawTask {
    #[inline(always)]
    fn take_dependencies(self) -> Option<SmallBox<Dependencies>> {
        let index = self.cell.dependencies.load(Relaxed);
        if index == 0 {
            return None;
        }
        self.cell.dependencies.store(0, Relaxed);
        // SAFETY: the cell owned this box, and by rule 4 the caller has the field to itself.
        Some(unsafe { SmallBox::from_index(index) })
    }

    /// For the claimant.
    #[inline(always)]
    pub(super) fn release_dependencies(self, cx: &ThreadContext) {
        if let Some(dependencies) = self.take_dependencies() {
            dependencies.release(cx);
        }
    }

    /// The result that a continuation has been fed, for its claimant.
    #[inline]
    pub(super) fn input(self) -> Pointer {
        // SAFETY: a continuation has dependencies until its body is over, and they are its claimant's.
        let dependencies =
            unsafe { SmallBox::<Dependencies>::pointer(self.cell.dependencies.load(Relaxed)).as_ref() };
        dependencies.input.as_ref().map_or(Pointer::NULL, |input| input.result())
    }

    /// Lends a continuation the result of its source, unless it has been ended.
    #[inline(always)]
    fn lock_and_feed(self, input: Future) -> Option<Locked> {
        let mut locked = self.lock_if(is_awaiting)?;
        let dependencies = locked.dependencies();
        dependencies.sources.clear();
        dependencies.input = Some(input);
        locked.state = locked.state.in_phase(Phase::Loose).with(Flag::HandedOver);
        Some(locked)
    }

    /// Lends a continuation `input`, which has succeeded. Nothing, if the continuation has been ended.
    pub fn feed(self, input: Future) -> Option<Command> {
        Some(self.lock_and_feed(input)?.hand_over())
    }

    /// As [`RawTask::feed`], for this thread to run at once, as if it had been in the queue `owner`.
    #[inline(always)]
    pub fn feed_and_claim(self, cx: &ThreadContext, input: Future, owner: OwnerId) -> Option<Runnable> {
        let locked = self.lock_and_feed(input)?;
        self.cell.owner.store(owner.index(), Relaxed);
        Some(locked.into_runnable(cx.thread))
    }

    /// Notes that a source of a combined task has reported, and ends the task if that was the last one missing.
    pub fn count_down(self, cx: &ThreadContext, ending: Ending) {
        let Some(mut locked) = self.lock_if(is_awaiting) else { return };
        let missing = &mut locked.dependencies().missing;
        *missing -= 1;
        if *missing == 0 {
            locked.end(cx, ending);
        }
    }

    /// The answer is only a hint unless the task's lock is held.
    #[inline]
    pub fn is_demanded(self) -> bool {
        self.cell.demand.load(Relaxed) > 0
    }

    /// Changes the demand for this task, and for what it awaits. Without memory, some of those are left as they were.
    pub fn change_demand(self, cx: &ThreadContext, change: Demand) -> Result {
        let mut pending = SmallVec::<[(RawTask, Demand); 4]>::new();
        pending.push((self, change));
        let mut result = Ok(());
        while let Some((task, change)) = pending.pop() {
            let Some(mut locked) = task.lock_if(|state| state.is_new() && !task.is_inherited()) else {
                continue;
            };
            let was_demanded = task.is_demanded();
            task.cell.demand.store(task.cell.demand.load(Relaxed) + change as i32, Relaxed);
            if is_awaiting(locked.state) {
                result = result.and(locked.dependencies().pass_on_demand(task.is_demanded(), &mut pending));
            } else if locked.state.is_in(Phase::Queued) && task.is_demanded() && !was_demanded {
                let registration = owner::find(task.cell.owner.load(Relaxed));
                drop(locked);
                if let Some(registration) = registration {
                    registration.owner.demand(cx, task);
                }
            }
        }
        result
    }

    /// The task that must end before this one can: the start of its chain of single sources.
    pub fn first_of_chain(self) -> RawTask {
        let mut task = self;
        while let Some(mut locked) = task.lock_if(is_awaiting) {
            match &locked.dependencies().sources[..] {
                [source] => task = source.task().unwrap_or(self),
                _ => break,
            }
            if task.token() == self.token() {
                break;
            }
        }
        task
    }
}

impl Dependencies {
    fn pass_on_demand(
        &mut self,
        is_demanded: bool,
        pending: &mut SmallVec<[(RawTask, Demand); 4]>,
    ) -> Result {
        if self.demands_sources == is_demanded {
            return Ok(());
        }
        pending.try_reserve(self.sources.len()).or(Err(Error::NO_MEMORY))?;
        self.demands_sources = is_demanded;
        let change = if is_demanded { Demand::Add } else { Demand::Remove };
        // They are reversed, so that they are reached in the order in which they were given.
        pending.extend(self.sources.iter().rev().filter_map(|source| Some((source.task()?, change))));
        Ok(())
    }
}

impl Future {
    /// A task that awaits `source`, and takes `callable` over unless this fails. When the source ends, `on_end` is given
    /// the new task and the source, and must feed or end the first.
    #[inline(always)]
    pub fn continuation(
        cx: &ThreadContext,
        source: &Future,
        callable: Callable,
        on_end: impl FnOnce(&ThreadContext, RawTask, Cow<'_, Future>) + Send + 'static,
    ) -> Result<Future> {
        source.check_not_forked()?;
        let mut dependencies = SmallBox::new(cx, Dependencies::default)?;
        let future = Future::new(cx, || callable)?;
        // The listener holds neither task: a reference to the source would keep a broken promise from ending.
        let task = *future;
        let listener = match Listener::for_continuation(cx, move |cx, source| on_end(cx, task, source)) {
            Ok(listener) => listener,
            Err(error) => {
                future.disown(cx);
                return Err(error);
            }
        };
        // SAFETY: until the listener has been added, no other thread knows the new task.
        unsafe {
            dependencies.sources.push(Subscription::in_advance(**source, &listener));
            future.lock_unshared().start_awaiting(dependencies);
        }
        source.listen(cx, listener);
        Ok(future)
    }

    /// A promise that awaits `sources`. When one of them ends, `on_end` is given the promise, that source's index and the
    /// source. It can end the promise, or count down from `missing`.
    pub fn combining(
        cx: &ThreadContext,
        sources: impl ExactSizeIterator<Item = impl Deref<Target = Future>>,
        missing: usize,
        on_end: fn(&ThreadContext, RawTask, usize, Cow<'_, Future>),
    ) -> Result<Future> {
        let mut subscriptions = Sources::new();
        subscriptions.try_reserve_exact(sources.len()).or(Err(Error::NO_MEMORY))?;
        let missing = u32::try_from(missing).or(Err(Error::NO_MEMORY))?;
        let dependencies = SmallBox::new(cx, || Dependencies { missing, ..Dependencies::default() })?;
        let future =
            Future::new_with(cx, || Callable::PROMISE, |locked| locked.start_awaiting(dependencies))?;
        let task = *future;
        let subscribed = sources.enumerate().try_for_each(|(index, source)| -> Result {
            source.check_not_forked()?;
            let report = move |cx: &ThreadContext, source: Cow<'_, Future>| on_end(cx, task, index, source);
            subscriptions.push(source.listen(cx, Listener::new(cx, || report)?));
            Ok(())
        });
        match future.lock_if(is_awaiting) {
            Some(mut locked) => locked.dependencies().sources = subscriptions,
            None => subscriptions.into_iter().for_each(|subscription| subscription.cancel(cx)),
        }
        if let Err(error) = subscribed {
            future.end(cx, Ending::Cancelled);
            return Err(error);
        }
        Ok(future)
    }

    /// Says that `carrier` will run this loose task, until [`Future::stop_awaiting`].
    pub fn await_carrier(&self, cx: &ThreadContext, carrier: RawTask) -> Result {
        let mut dependencies = SmallBox::new(cx, Dependencies::default)?;
        dependencies.sources.push(Subscription::without_listener(carrier));
        if let Some(mut locked) = self.lock_if(|state| state.is_in(Phase::Loose)) {
            locked.start_awaiting(dependencies);
        }
        self.change_demand(cx, Demand::Keep)
    }

    pub fn stop_awaiting(&self, cx: &ThreadContext) {
        let Some(mut locked) = self.lock_if(is_awaiting) else { return };
        let dependencies = locked.take_dependencies();
        locked.state = locked.state.in_phase(Phase::Loose);
        drop(locked);
        if let Some(dependencies) = dependencies {
            dependencies.release(cx);
        }
    }
}
