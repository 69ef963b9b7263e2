//! Tasks that are waited for, and cancelled, as one.
//!
//! A group is a list of handles, so the worker that runs one of its tasks does nothing for it.

use crate::error::{Result, error};
use crate::executor::Executor;
use crate::sync::{Guard, Lock, Shared};
use crate::task::{Handle, Listener, Local, Offer, Outcome, Patience, Progress, Task, Work};
use std::collections::VecDeque;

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
    /// Those not known to have stopped, the oldest first.
    members: VecDeque<Handle>,
    /// So many of the first members are of no use to a helping worker.
    passed_over: usize,
    after_last_sweep: usize,
    /// A promise that helping workers sleep on. A new member ends it, and so does the end of the watched one.
    news: Option<Handle>,
    watched: Option<Task>,
    is_cancelled: bool,
    /// The first error code, and whether any member was cancelled.
    error: i32,
    lost_a_member: bool,
}

impl State {
    fn note(&mut self, member: Task) {
        match member.outcome(false) {
            Some(Outcome::Failure { error, .. }) if self.error == 0 => self.error = error,
            Some(Outcome::Cancelled) => self.lost_a_member = true,
            _ => {}
        }
    }
}

impl Group {
    pub fn new(fails_fast: bool, label: usize) -> Result<Group> {
        Shared::new(|| Parts { state: Lock::default(), fails_fast, label }).map(Group)
    }

    /// The task is a member before it can start, so that a wait from inside it sees it.
    pub fn submit(&self, local: &Local, executor: &impl Executor, work: Work) -> Result {
        let on_failure = self.0.fails_fast.then(|| self.failure_listener(local)).transpose()?;
        let mut state = self.0.state.lock();
        if state.is_cancelled {
            return Err(error!(Cancelled, "the group has been cancelled"));
        }
        state.members.try_reserve(1)?;
        let member = Handle::new(local, work)?;
        state.members.push_back(member.clone());
        let is_due_a_sweep = state.members.len() > 2 * state.after_last_sweep + 4096;
        Group::announce(local, state);
        if let Some(listener) = on_failure {
            member.listen(local, listener);
        }
        if is_due_a_sweep {
            self.sweep(local);
        }
        if let Err(refusal) = executor.execute(local, Offer::Known(*member)) {
            let mut state = self.0.state.lock();
            let place = state
                .members
                .iter()
                .rposition(|other| **other == *member)
                .filter(|_| member.progress() == Progress::New);
            let removed = place.and_then(|place| state.members.remove(place));
            state.passed_over = 0;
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
                    group.0.state.lock().note(*member);
                    group.cancel(local);
                }
            }
        })
    }

    /// Lets go of every member that has stopped, so that a group which nobody waits for does not grow.
    fn sweep(&self, local: &Local) {
        let mut stopped = Vec::new();
        let mut state = self.0.state.lock();
        if stopped.try_reserve(state.members.len()).is_ok() {
            for _ in 0..state.members.len() {
                let member = state.members.pop_front().expect("it has that many");
                if member.has_stopped() {
                    (state.note(*member), stopped.push(member)).1
                } else {
                    state.members.push_back(member)
                }
            }
        }
        (state.after_last_sweep, state.passed_over) = (state.members.len(), 0);
        drop(state);
        stopped.into_iter().for_each(|member| member.release(local));
    }

    /// Cancels and interrupts its tasks, and refuses new ones from now on.
    pub fn cancel(&self, local: &Local) {
        let mut state = self.0.state.lock();
        state.is_cancelled = true;
        // From the back, so that a freed worker starts none. Members only ever move towards the front.
        let mut place = state.members.len();
        while let Some(found) = state.members.iter().take(place).rposition(|member| !member.is_done()) {
            let member = state.members[found].clone();
            drop(state);
            member.cancel(local, true);
            member.release(local);
            state = self.0.state.lock();
            place = found;
        }
    }

    /// Waits until every task has stopped. Returns the first error code, and whether anything was cancelled.
    pub fn wait(&self, local: &Local, patience: &Patience) -> Result<(i32, bool)> {
        let home = patience.helped_home(local);
        loop {
            let mut state = self.0.state.lock();
            let Some(oldest) = state.members.front() else {
                return Ok((state.error, state.is_cancelled || state.lost_a_member));
            };
            if oldest.has_stopped() {
                let oldest = state.members.pop_front().expect("it has a front");
                state.note(*oldest);
                state.passed_over = state.passed_over.saturating_sub(1);
                drop(state);
                oldest.release(local);
                continue;
            }
            // A member that is still being submitted is about to be queued.
            let skipped = state.passed_over;
            let is_for = |task: &Handle, home| {
                task.is_queued() && task.is_in(home) || task.progress() == Progress::New
            };
            let place =
                home.and_then(|home| state.members.iter().skip(skipped).position(|task| is_for(task, home)));
            state.passed_over =
                home.map_or(skipped, |_| place.map_or(state.members.len(), |place| skipped + place));
            // The newest is likely to stop last, so waiting for it means one sleep, not many.
            let newest = state.members.back().filter(|newest| !newest.has_stopped());
            let chosen =
                place.map(|place| &state.members[skipped + place]).or(newest).or(state.members.front());
            let awaited = chosen.expect("it has a front").clone();
            let is_idle_helper =
                home.is_some() && place.is_none() && !awaited.is_done() && !local.is_inside(*awaited);
            match is_idle_helper.then(|| self.subscribe(local, &mut state, *awaited).ok()).flatten() {
                Some((news, listener)) => {
                    drop(state);
                    listener.into_iter().for_each(|listener| awaited.listen(local, listener));
                    news.await_done(local, patience)?;
                }
                None => {
                    drop(state);
                    awaited.await_stopped(local, patience)?;
                }
            }
            awaited.release(local);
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

    fn announce(local: &Local, mut state: Guard<'_, State>) {
        let news = state.news.take();
        drop(state);
        if let Some(news) = news {
            news.cancel(local, false);
        }
    }
}
