//! Tasks that are waited for, and cancelled, as one.
//!
//! A group is a list of handles, so the worker that runs one of its tasks does nothing for it.

use super::members::{Endings, Members};
use crate::error::{Result, error};
use crate::executor::{Executor, Terms};
use crate::sync::{Guard, Lock, Shared};
use crate::task::{Handle, HomeId, Listener, Local, Offer, Patience, Progress, Task, Work};
use arrayvec::ArrayVec;

/// Members that a helping worker picks under one lock.
const LOT: usize = 8;

#[derive(Clone)]
pub struct Group(pub Shared<Parts>);

pub struct Parts {
    state: Lock<State>,
    fails_fast: bool,
    /// What its creator wants to keep with it.
    pub label: usize,
}

#[derive(Default)]
struct State {
    members: Members,
    /// A promise that helping workers sleep on. A new member ends it, and so does the end of the watched one.
    news: Option<Handle>,
    watched: Option<Task>,
    is_cancelled: bool,
}

impl Group {
    #[inline]
    pub fn new(fails_fast: bool, label: usize) -> Result<Group> {
        Shared::new(|| Parts { state: Lock::default(), fails_fast, label }).map(Group)
    }

    /// The task is a member by the time that anybody can see it start, so that a wait from inside it sees it.
    #[inline]
    pub fn submit(&self, local: &Local, executor: &impl Executor, work: Work) -> Result {
        let on_failure = self.0.fails_fast.then(|| self.failure_listener(local)).transpose()?;
        let mut state = self.0.state.lock();
        if state.is_cancelled {
            return Err(error!(Cancelled, "the group has been cancelled"));
        }
        state.members.reserve()?;
        let member = Handle::new(local, work)?;
        if let Some(listener) = on_failure {
            member.listen(local, listener);
        }
        let unqueued = (!executor.try_queue(local, Offer::Private(*member))).then(|| member.clone());
        // A waiter may free the group as soon as the lock is free, if the task is queued.
        let stopped = state.members.add(member).then(|| state.members.sweep());
        Group::announce(local, state);
        drop(stopped);
        unqueued.map_or(Ok(()), |member| self.execute(local, executor, member))
    }

    #[inline(never)]
    fn execute(&self, local: &Local, executor: &dyn Executor, member: Handle) -> Result {
        if let Err(refusal) = executor.execute_on(local, Offer::Known(*member), &Terms::USUAL) {
            let mut state = self.0.state.lock();
            let removed =
                (member.progress() == Progress::New).then(|| state.members.remove(*member)).flatten();
            drop(state);
            // A cancel of the group may have been first, and has then dropped the context.
            if removed.is_some() && member.disown(local) {
                return Err(refusal);
            }
            let _ = member.join(local, i64::MAX);
        }
        member.release(local);
        Ok(())
    }

    fn failure_listener(&self, local: &Local) -> Result<Listener> {
        let group = self.clone();
        Listener::new(local, || {
            move |local: &Local, member: Handle| {
                if member.progress() == Progress::Failed {
                    group.0.state.lock().members.note(*member);
                    group.cancel(local);
                }
            }
        })
    }

    /// Cancels and interrupts its tasks, and refuses new ones from now on.
    pub fn cancel(&self, local: &Local) {
        let mut state = self.0.state.lock();
        state.is_cancelled = true;
        // From the back, so that a freed worker starts none.
        let mut place = state.members.all().len();
        while let Some(found) = state.members.all().iter().take(place).rposition(|member| !member.is_done()) {
            let member = state.members.all()[found].clone();
            drop(state);
            member.cancel(local, true);
            member.release(local);
            state = self.0.state.lock();
            place = found;
        }
    }

    /// Waits until every task has stopped.
    #[inline]
    pub fn wait(&self, local: &Local, patience: &Patience) -> Result<Endings> {
        let mut tried = 0;
        loop {
            let mut state = self.0.state.lock();
            let home = patience.helped_home(local);
            if home.is_some() && tried < state.members.all().len() {
                tried += Group::help(local, state, tried, patience)?;
            } else if let Some(oldest) = state.members.first_unstopped() {
                self.block(local, state, oldest, home, patience)?;
            } else if let Some(member) = state.members.shed(local) {
                drop(state);
                drop(member);
            } else {
                let endings = state.members.endings();
                return Ok(Endings { any_cancelled: endings.any_cancelled || state.is_cancelled, ..endings });
            }
        }
    }

    /// Runs those of a lot of members that are queued in this worker's pool. Returns how many it tried.
    #[inline(always)]
    fn help(local: &Local, state: Guard<'_, State>, first: usize, patience: &Patience) -> Result<usize> {
        let lot: ArrayVec<Task, LOT> =
            state.members.all()[first..].iter().take(LOT).map(|member| **member).collect();
        drop(state);
        for member in &lot {
            patience.helped_home(local).map_or(Ok(false), |home| member.help(local, home))?;
        }
        Ok(lot.len())
    }

    /// Waits for some member, or as a worker of `home` for one that it may be able to run.
    #[inline(never)]
    fn block(
        &self,
        local: &Local,
        mut state: Guard<'_, State>,
        oldest: Task,
        home: Option<HomeId>,
        patience: &Patience,
    ) -> Result {
        let coming = home.and_then(|home| state.members.first_for(home));
        // The newest is likely to stop last, so waiting for it means one sleep, not many.
        let newest = state.members.all().last().map(|newest| **newest).filter(|newest| !newest.has_stopped());
        let awaited = coming.or(newest).unwrap_or(oldest).share();
        let is_idle_helper = home.is_some() && coming.is_none();
        let wants_news = is_idle_helper && !awaited.is_done() && !local.is_inside(*awaited);
        let subscription = wants_news.then(|| self.subscribe(local, &mut state, *awaited).ok()).flatten();
        drop(state);
        match subscription {
            Some((news, listener)) => {
                listener.into_iter().for_each(|listener| awaited.listen(local, listener));
                awaited.cancel_if_emptying(local);
                news.await_done(local, patience)
            }
            None => awaited.await_stopped(local, patience),
        }
    }

    /// What to sleep on until there is a new member or `watched` ends, and what to add to that if it lacks it.
    fn subscribe(
        &self,
        local: &Local,
        state: &mut State,
        watched: Task,
    ) -> Result<(Handle, Option<Listener>)> {
        let news = state.news.take().map_or_else(|| Handle::new(local, Work::PROMISE), Ok)?;
        let news = state.news.insert(news).clone();
        let announce = || {
            let group = self.clone();
            move |local: &Local, member: Handle| {
                member.release(local);
                let mut state = group.0.state.lock();
                state.watched = None;
                Group::announce(local, state);
            }
        };
        let listener =
            (state.watched != Some(watched)).then(|| Listener::new(local, announce)).transpose()?;
        state.watched = Some(watched);
        Ok((news, listener))
    }

    #[inline]
    fn announce(local: &Local, mut state: Guard<'_, State>) {
        let news = state.news.take();
        drop(state);
        if let Some(news) = news {
            news.cancel(local, false);
        }
    }
}
