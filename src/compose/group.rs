//! Tasks that are waited for, and cancelled, as one.
//!
//! A group is a list of futures, so the worker that runs one of its tasks does nothing for it.

use super::members::{Endings, Members};
use crate::error::{Result, error};
use crate::executor::Executor;
use crate::pool::wait::{Help, TaskWait, Until, wait, wait_for_future};
use crate::pool::{SubmitOptions, Worker};
use crate::sync::fork::ProcessLocal;
use crate::sync::table::{Table, Token};
use crate::sync::{ShortGuard, ShortLock};
use crate::sys::memory::try_vec;
use crate::task::{Callable, Command, Demand, Ending, Future, Listener, Progress, RawTask};
use crate::thread::{Deadline, PoolId, ThreadContext};
use arrayvec::ArrayVec;
use std::borrow::Cow;
use std::cell::{Cell, RefCell};

/// Recursive work makes a group at each level, so its slot comes from the thread's own cache.
pub static GROUPS: Table<ProcessLocal<Group>> = Table::new();

/// Members that a helping worker picks under one lock.
const LOT: usize = 8;

pub struct Group {
    state: ShortLock<State>,
    pub pool: PoolId,
    /// Its own token, if the first failure is to cancel it.
    fails_fast: Option<Token>,
}

#[derive(Default)]
struct State {
    members: Members,
    is_cancelled: bool,
    /// Whether a worker has blocked on the group, so that each new member is in demand.
    is_demanded: bool,
}

impl Group {
    #[inline]
    pub fn create(cx: &ThreadContext, pool: PoolId, fails_fast: bool) -> Result<Token> {
        GROUPS.insert(Some(&cx.group_cache), |token| {
            Ok(ProcessLocal::new(Group {
                state: ShortLock::default(),
                pool,
                fails_fast: fails_fast.then_some(token),
            }))
        })
    }

    /// The task is a member by the time that anybody can see it start, so that a wait from inside it sees it. On failure
    /// its context is still the caller's.
    #[inline(always)]
    pub fn submit(&self, cx: &ThreadContext, executor: Executor<'_>, callable: Callable) -> Result {
        let on_failure = self.fails_fast.map(|token| Group::failure_listener(cx, token)).transpose()?;
        let mut command = Command::new(cx, || callable)?;
        let mut state = self.state.lock();
        let admitted = match state.is_cancelled {
            true => Err(error!(Cancelled, "the group has been cancelled")),
            false => state.members.reserve(),
        };
        if let Err(refusal) = admitted {
            drop(state);
            return command.disown(cx).map_or(Ok(()), |()| Err(refusal));
        }
        if let Some(listener) = on_failure {
            command.listen(listener);
        }
        let pushed = match executor {
            Executor::Pool(pool) if !state.is_demanded && !state.members.is_due_for_sweep() => {
                pool.push_while_easy(cx, std::slice::from_mut(&mut command), 0).ok()
            }
            _ => None,
        };
        let Some(pushed) = pushed.filter(|pushed| pushed.count == 1) else {
            return self.submit_slowly(cx, state, executor, command);
        };
        state.members.add(command.into_future().expect("a new command has a future"));
        // A waiter may free the group from here on.
        drop(state);
        pushed.notify(cx);
        Ok(())
    }

    #[inline(never)]
    fn submit_slowly(
        &self,
        cx: &ThreadContext,
        mut state: ShortGuard<'_, State>,
        executor: Executor<'_>,
        mut command: Command,
    ) -> Result {
        let member = command.future(cx)?.clone();
        let task = *member;
        state.members.add(member);
        let stopped = state.members.is_due_for_sweep().then(|| state.members.sweep());
        let is_demanded = state.is_demanded;
        drop(state);
        drop(stopped);
        if is_demanded {
            task.change_demand(cx, Demand::Add)?;
        }

        let Err(refusal) = executor.execute(cx, &mut command, &SubmitOptions::USUAL) else {
            command.release(cx);
            return Ok(());
        };
        let mut state = self.state.lock();
        let removed = if task.is_new() { state.members.remove(task) } else { None };
        drop(state);
        let result = match command.disown(cx) {
            Ok(()) => Err(refusal),
            // A cancel of the group was first, and drops the context.
            Err(member) => member
                .map_or(Ok(()), |member| wait_for_future(cx, &member, Until::Stopped, &Deadline::CLEANUP)),
        };
        drop(removed);
        result
    }

    #[inline(never)]
    fn failure_listener(cx: &ThreadContext, token: Token) -> Result<Listener> {
        Listener::new(cx, || {
            move |cx: &ThreadContext, member: Cow<'_, Future>| {
                let group = if member.progress() == Progress::Failed { GROUPS.pin(token) } else { None };
                if let Some(Ok(group)) = group.as_deref().map(ProcessLocal::get) {
                    group.state.lock().members.note(&member);
                    group.cancel(cx);
                }
            }
        })
    }

    /// Cancels and interrupts its tasks, and refuses new ones from now on. The caller has pinned it.
    pub fn cancel(&self, cx: &ThreadContext) {
        let mut end = usize::MAX;
        // From the back, so that a freed worker starts none.
        while end > 0 {
            let mut state = self.state.lock();
            state.is_cancelled = true;
            end = end.min(state.members.all().len());
            let start = end.saturating_sub(LOT);
            let lot = lot_of(&state.members.all()[start..end]);
            drop(state);
            for member in lot {
                member.end(cx, Ending::Interrupted);
            }
            end = start;
        }
    }

    /// Waits until every task has stopped.
    #[inline(always)]
    pub fn wait(&self, cx: &ThreadContext, deadline: &Deadline) -> Result<Endings> {
        let helper = Helper { group: self, lot: RefCell::default(), tried: Cell::new(0) };
        loop {
            let mut state = self.state.lock();
            if let Some(oldest) = state.members.first_unstopped() {
                helper.pick(&state.members, oldest);
                // The newest is likely to stop last, so waiting for it means one sleep, not many.
                let members = state.members.all();
                let task =
                    **members.last().filter(|newest| !newest.has_stopped()).unwrap_or(&members[oldest]);
                drop(state);
                wait(cx, deadline, &TaskWait { task, until: Until::Stopped, help: &helper })?;
            } else if let Some(member) = state.members.release_quietly(cx) {
                drop(state);
                member.release(cx);
                helper.tried.set(0);
            } else {
                state.is_demanded = false;
                let endings = state.members.endings();
                return Ok(Endings { any_cancelled: endings.any_cancelled || state.is_cancelled, ..endings });
            }
        }
    }
}

/// The first few, the last of them first.
#[inline(always)]
fn lot_of(members: &[Future]) -> ArrayVec<RawTask, LOT> {
    members[..members.len().min(LOT)].iter().rev().map(|member| **member).collect()
}

/// A worker that waits for a group runs its queued members, the oldest first.
struct Helper<'a> {
    group: &'a Group,
    lot: RefCell<ArrayVec<RawTask, LOT>>,
    /// How many of the first members it has picked.
    tried: Cell<usize>,
}

impl Helper<'_> {
    /// Picks the next members from `oldest` on, unless it has some left.
    #[inline(always)]
    fn pick(&self, members: &Members, oldest: usize) {
        let mut lot = self.lot.borrow_mut();
        if lot.is_empty() {
            let first = self.tried.get().clamp(oldest, members.all().len());
            *lot = lot_of(&members.all()[first..]);
            self.tried.set(first + lot.len());
        }
    }
}

impl Help for Helper<'_> {
    #[inline(always)]
    fn run_one(&self, cx: &ThreadContext) -> Result<bool> {
        let Some(worker) = Worker::of(cx, self.group.pool) else { return Ok(false) };
        loop {
            if self.lot.borrow().is_empty() {
                self.pick(&self.group.state.lock().members, 0);
            }
            let Some(member) = self.lot.borrow_mut().pop() else { return Ok(false) };
            if worker.run_if_queued(cx, member)? {
                return Ok(true);
            }
        }
    }

    fn demand_the_rest(&self, cx: &ThreadContext) -> Result {
        let mut state = self.group.state.lock();
        if state.is_demanded {
            return Ok(());
        }
        // A member that runs, or has ended, needs no spare.
        let is_unstarted = |member: &&Future| matches!(member.progress(), Progress::New | Progress::Queued);
        let mut tasks = try_vec(state.members.all().iter().filter(is_unstarted).count())?;
        let room = tasks.capacity();
        tasks.extend(state.members.all().iter().filter(is_unstarted).map(|member| **member).take(room));
        state.is_demanded = true;
        drop(state);
        tasks.into_iter().try_for_each(|task: RawTask| task.change_demand(cx, Demand::Add))
    }
}
