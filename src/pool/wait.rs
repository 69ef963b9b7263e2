//! The one way to wait for tasks: help first, and block only then.
//!
//! A wait runs on its own stack only what is its own: a subtask, its group's members, or the parts of its structured
//! call. Whatever else it depends on it puts in demand, so that a spare runs that if no worker will.

use super::Pool;
use super::spare::Blocked;
use super::worker::Worker;
use crate::error::{Result, error};
use crate::task::{Demand, Future, RawTask};
use crate::thread::{Deadline, ThreadContext};
use arrayvec::ArrayVec;

/// Something to wait for.
pub trait Waitable {
    /// Whether the waiter runs all that it depends on and no other thread has started, and so needs no spare.
    const IS_STRUCTURED: bool = false;

    fn is_over(&self) -> bool;

    /// Runs one piece of the waiter's own work. False if there is none.
    fn help(&self, _: &ThreadContext) -> Result<bool> {
        Ok(false)
    }

    /// Whether there may be something to help with that was not there at the last attempt.
    fn has_news(&self) -> bool {
        false
    }

    /// Fails if the wait could never end.
    fn check(&self, _: &ThreadContext) -> Result {
        Ok(())
    }

    /// Puts what the wait depends on in demand, or undoes that.
    fn change_demand(&self, _: &ThreadContext, _: Demand) -> Result {
        Ok(())
    }

    /// Has the thread unparked when the wait may be over, for as long as the result lives.
    fn enlist<'a>(&'a self, cx: &'a ThreadContext) -> Result<impl Sized + 'a>;
}

/// A wait with a time limit, or that has been interrupted, runs nothing.
#[inline(always)]
pub fn wait(cx: &ThreadContext, deadline: &Deadline, awaited: &impl Waitable) -> Result {
    while !awaited.is_over() {
        let may_help = deadline.time().is_none() && !deadline.is_interrupted(cx);
        if !(may_help && awaited.help(cx)?) {
            block(cx, deadline, awaited)?;
        }
    }
    Ok(())
}

/// Returns when the wait is over, or there is news.
#[inline(never)]
fn block<W: Waitable>(cx: &ThreadContext, deadline: &Deadline, awaited: &W) -> Result {
    awaited.check(cx)?;
    deadline.check(cx)?;
    let is_emptying = deadline.time().is_none() && Pool::is_emptying_any(cx);
    let blocked = if W::IS_STRUCTURED { ArrayVec::new() } else { Blocked::in_each_pool(cx) };
    let _demand = (!blocked.is_empty() || is_emptying).then(|| InDemand::new(cx, awaited)).transpose()?;
    let is_ready = || awaited.is_over() || awaited.has_news();
    loop {
        if is_emptying {
            Pool::cancel_demanded_where_emptying(cx);
        }
        let until = blocked.iter().try_fold(*deadline, |until, blocked| -> Result<Deadline> {
            Ok(until.or_sooner(blocked.compensate(cx)?))
        });
        if is_ready() {
            return Ok(());
        }
        cx.block(
            &until?,
            || is_ready() || blocked.iter().any(Blocked::must_ask_again),
            || awaited.enlist(cx),
        );
        if is_ready() {
            return Ok(());
        }
        deadline.check(cx)?;
    }
}

struct InDemand<'a, W: Waitable>(&'a ThreadContext, &'a W);

impl<'a, W: Waitable> InDemand<'a, W> {
    fn new(cx: &'a ThreadContext, awaited: &'a W) -> Result<InDemand<'a, W>> {
        let in_demand = InDemand(cx, awaited);
        awaited.change_demand(cx, Demand::Add)?;
        Ok(in_demand)
    }
}

impl<W: Waitable> Drop for InDemand<'_, W> {
    fn drop(&mut self) {
        // Demand that is left behind for lack of memory only lets a spare run the task.
        let _ = self.1.change_demand(self.0, Demand::Remove);
    }
}

#[derive(Clone, Copy)]
pub enum Until {
    Done,
    /// It is done, and its body and the drop of its context have returned.
    Stopped,
}

/// A wait for one task.
pub struct TaskWait<'a, H> {
    pub task: RawTask,
    pub until: Until,
    pub help: &'a H,
}

/// What a waiter for one task can do besides blocking.
pub trait Help {
    /// As [`Waitable::help`].
    fn run_one(&self, cx: &ThreadContext) -> Result<bool>;

    fn has_news(&self) -> bool {
        false
    }

    /// Puts in demand what the caller will go on to wait for.
    fn demand_the_rest(&self, _: &ThreadContext) -> Result {
        Ok(())
    }
}

impl<H: Help> Waitable for TaskWait<'_, H> {
    #[inline(always)]
    fn is_over(&self) -> bool {
        match self.until {
            Until::Done => self.task.is_done(),
            Until::Stopped => self.task.has_stopped(),
        }
    }

    #[inline(always)]
    fn help(&self, cx: &ThreadContext) -> Result<bool> {
        self.help.run_one(cx)
    }

    fn has_news(&self) -> bool {
        self.help.has_news()
    }

    fn check(&self, cx: &ThreadContext) -> Result {
        check_can_end(cx, self.task)
    }

    fn change_demand(&self, cx: &ThreadContext, change: Demand) -> Result {
        let rest = if let Demand::Add = change { self.help.demand_the_rest(cx) } else { Ok(()) };
        self.task.change_demand(cx, change).and(rest)
    }

    fn enlist<'a>(&'a self, cx: &'a ThreadContext) -> Result<impl Sized + 'a> {
        self.task.add_waker(cx)
    }
}

fn check_can_end(cx: &ThreadContext, awaited: RawTask) -> Result {
    if awaited.is_inherited() {
        return Err(error!(Forked, "the task stayed behind in the parent process"));
    }
    let encloses_caller = |task: RawTask| cx.enclosing_tasks().any(|enclosing| enclosing == task.token());
    if encloses_caller(awaited) {
        return Err(error!(Deadlock, "the future's own task is waiting for it"));
    }
    // A chain can be long, so it is walked only if it could begin with one of those tasks.
    if cx.enclosing_tasks().filter_map(RawTask::named).any(RawTask::has_listeners) {
        let first = awaited.first_of_chain();
        if first.is_new() && encloses_caller(first) {
            return Err(error!(Deadlock, "the future is a continuation of the task that is waiting for it"));
        }
    }
    Ok(())
}

/// A worker runs the task that it waits for, if that is queued in its pool and is nobody else's concern.
impl Help for Future {
    #[inline(always)]
    fn run_one(&self, cx: &ThreadContext) -> Result<bool> {
        match Worker::current(cx) {
            Some(worker) if self.is_unshared() => worker.run_if_queued(cx, **self),
            _ => Ok(false),
        }
    }
}

#[inline(never)]
pub fn wait_for_future(cx: &ThreadContext, future: &Future, until: Until, deadline: &Deadline) -> Result {
    wait(cx, deadline, &TaskWait { task: **future, until, help: future })
}
