//! Spare threads, which stand in for workers that wait for their own pool's work.
//!
//! Each thread that is blocked in such a wait entitles the pool to one spare. A spare is used only while a queued task is
//! in demand and no worker is free, and runs no other task. So the waiter's stack runs no stranger, and the wait cannot
//! starve. A spare whose task has outlasted the wait for it no longer counts against the entitlement.

use super::Pool;
use super::state::{Change, Flags, RunState};
use super::worker::Worker;
use super::worker_set::Kind;
use crate::error::Result;
use crate::sweep;
use crate::sync::atomic::{AtomicBool, AtomicUsize};
use crate::sync::table::Token;
use crate::sync::{Acquire, Mutex, Relaxed, Release, SeqCst, fence, now};
use crate::task::{RawTask, Runnable};
use crate::thread::{Deadline, ThreadContext, WaitList};
use arrayvec::ArrayVec;
use std::cell::Cell;
use std::collections::VecDeque;

/// How long a spare without work stays, in nanoseconds.
const KEEP_ALIVE: u64 = 20_000_000;
/// How often a blocked worker tries again to start a spare, after one could not.
const RETRY_INTERVAL: i64 = 10_000_000;

#[derive(Default)]
pub struct Spares {
    /// Workers and spares that are blocked in a wait.
    blocked: AtomicUsize,
    /// Spares that have work, or are on their way to it. It changes under the lock, as does the next.
    active: AtomicUsize,
    has_demand: AtomicBool,
    /// Whether a blocked thread sleeps in the belief that others will start the spares that it needs.
    is_relied_on: AtomicBool,
    /// How often such threads have been told that a spare could not start.
    failures: AtomicUsize,
    state: Mutex<SpareState>,
}

#[derive(Default)]
struct SpareState {
    /// Tasks that were in demand while they were queued. Those that no longer are, are tombstones.
    demanded: VecDeque<Token>,
    after_last_sweep: usize,
    /// There was no memory to list one, so spares take any task until the queues are empty.
    has_lost_track: bool,
    /// Active spares that have yet to look for a task.
    on_their_way: usize,
    sleepers: WaitList,
}

fn demanded_task(token: Token) -> Option<RawTask> {
    RawTask::remembered(token).filter(|task| task.is_queued() && task.is_demanded())
}

impl Spares {
    pub fn are_idle(&self) -> bool {
        self.active.load(Acquire) == 0
    }

    /// Has the spares without work look at the pool's state.
    pub fn notify_all(&self) {
        let sleepers = self.state.lock().sleepers.len();
        for _ in 0..sleepers {
            self.wake_one_in_vain();
        }
    }

    fn wake_one_in_vain(&self) {
        let mut state = self.state.lock();
        let Some(sleeper) = state.sleepers.pop_oldest() else { return };
        self.activate(&mut state);
        drop(state);
        sleeper.unpark();
    }

    fn activate(&self, state: &mut SpareState) {
        self.active.store(self.active.load(Relaxed) + 1, Release);
        state.on_their_way += 1;
    }

    fn deactivate(&self) {
        self.active.store(self.active.load(Relaxed) - 1, Release);
    }

    /// How many listed tasks may still be in demand.
    fn trim(&self, state: &mut SpareState) -> usize {
        while state.demanded.front().is_some_and(|&token| demanded_task(token).is_none()) {
            state.demanded.pop_front();
        }
        let count = if state.has_lost_track { usize::MAX } else { state.demanded.len() };
        self.has_demand.store(count > 0, Relaxed);
        count
    }

    fn pop(&self, state: &mut SpareState) -> Option<RawTask> {
        self.trim(state);
        let task = state.demanded.pop_front().and_then(RawTask::named);
        if state.demanded.is_empty() && state.demanded.capacity() > 1024 {
            state.demanded = VecDeque::new();
        }
        task
    }
}

/// A thread that is blocked in a wait, inside a pool's work.
pub struct Blocked<'a> {
    pool: &'a Pool,
    failures_seen: Cell<usize>,
}

impl<'a> Blocked<'a> {
    /// Counts the thread in the pool that it belongs to, and in the one whose structured call it is in.
    pub fn in_each_pool(cx: &'a ThreadContext) -> ArrayVec<Blocked<'a>, 2> {
        let mut blocked = ArrayVec::new();
        if let Some(worker) = Worker::current(cx) {
            // A worker that waits inside a start or stop hook would otherwise count as free.
            worker.become_busy();
            blocked.push(Blocked::new(worker.pool));
        }
        if let Some(pool) = Pool::of_structured_call(cx).filter(|pool| Worker::of(cx, pool.id).is_none()) {
            blocked.push(Blocked::new(pool));
        }
        blocked
    }

    fn new(pool: &'a Pool) -> Blocked<'a> {
        pool.spares.blocked.fetch_add(1, SeqCst);
        Blocked { pool, failures_seen: Cell::new(0) }
    }

    /// Whether another thread has failed to start a spare since the last [`Blocked::compensate`].
    pub fn must_ask_again(&self) -> bool {
        self.pool.spares.failures.load(Acquire) != self.failures_seen.get()
    }

    /// Sees to it that what is in demand gets a thread. Returns by when the caller must ask again, and fails if no spare can
    /// start and every thread is waiting.
    pub fn compensate(&self, cx: &ThreadContext) -> Result<Deadline> {
        let (pool, spares) = (self.pool, &self.pool.spares);
        self.failures_seen.set(spares.failures.load(Acquire));
        spares.is_relied_on.store(true, Relaxed);
        fence::full();
        let Err(failure) = pool.try_compensate(cx) else { return Ok(Deadline::NEVER) };
        let threads = pool.state.lock().workers.count + spares.active.load(Acquire);
        if spares.blocked.load(Acquire) >= threads {
            Err(failure)
        } else {
            Ok(Deadline::after(RETRY_INTERVAL))
        }
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        self.pool.spares.blocked.fetch_sub(1, Release);
    }
}

impl Pool {
    /// Notes that a worker's wait depends on `task`, which has been queued here.
    pub(super) fn add_demanded(&self, cx: &ThreadContext, task: RawTask) {
        let mut state = self.spares.state.lock();
        if sweep::is_due(state.demanded.len(), state.after_last_sweep) {
            state.demanded.retain(|&token| demanded_task(token).is_some());
            state.after_last_sweep = state.demanded.len();
        }
        match state.demanded.try_reserve(1) {
            Ok(()) => state.demanded.push_back(task.token()),
            Err(_) => state.has_lost_track = true,
        }
        self.spares.has_demand.store(true, Relaxed);
        drop(state);
        fence::after_atomic();
        self.compensate(cx);
    }

    /// Wakes or starts the spares that are due. It follows every step that can make one due: a task coming into demand, a
    /// worker blocking, a free worker taking other work or leaving, and a pause.
    #[inline]
    pub(super) fn compensate(&self, cx: &ThreadContext) {
        #[cold]
        fn hand_over_attempts(pool: &Pool) {
            if pool.spares.is_relied_on.swap(false, SeqCst) {
                pool.spares.failures.fetch_add(1, SeqCst);
                for thread in pool.workers.threads().chain(pool.guests.threads()) {
                    thread.unpark();
                }
            }
        }
        if self.try_compensate(cx).is_err() {
            hand_over_attempts(self);
        }
    }

    #[inline]
    fn try_compensate(&self, cx: &ThreadContext) -> Result {
        while self.spares.has_demand.load(Relaxed) && self.spares.blocked.load(Relaxed) > 0 {
            if !self.add_spare(cx)? {
                break;
            }
        }
        Ok(())
    }

    /// How many spares may be active if `wanted` are to be: one for each blocked thread, and those whose tasks nobody waits
    /// for any more. A spare that asks is about to look for its next task, so it is not one of those.
    fn most_spares(&self, cx: &ThreadContext, wanted: usize) -> usize {
        let blocked = self.spares.blocked.load(Acquire);
        if blocked >= wanted || blocked == 0 {
            return blocked;
        }
        let own = Worker::of(cx, self.id).map(|worker| worker.slot.shared);
        let others = self.guests.iter().filter(|&slot| own.is_none_or(|own| !std::ptr::eq(own, slot)));
        let tasks = others.filter_map(|slot| RawTask::named(Token(slot.task_of_spare.load(Relaxed))));
        blocked + tasks.filter(|task| !task.is_new() || !task.is_demanded()).count()
    }

    /// False if none is due. Otherwise the caller asks again.
    #[cold]
    fn add_spare(&self, cx: &ThreadContext) -> Result<bool> {
        let pool_state = self.state.lock();
        let takers = pool_state.takers().saturating_sub(pool_state.workers.retiring);
        if pool_state.run_state < RunState::Stop && self.queue.busy_workers() < takers {
            return Ok(false);
        }
        drop(pool_state);

        let spares = &self.spares;
        let active = spares.active.load(Relaxed);
        let most = self.most_spares(cx, active + 1);
        let mut state = spares.state.lock();
        if spares.active.load(Relaxed) != active {
            return Ok(true);
        }
        if spares.trim(&mut state) <= state.on_their_way || active >= most {
            return Ok(false);
        }
        spares.activate(&mut state);
        let sleeper = state.sleepers.pop_newest();
        drop(state);
        match sleeper {
            Some(sleeper) => sleeper.unpark(),
            None => self.start_spare(cx)?,
        }
        Ok(true)
    }

    fn start_spare(&self, cx: &ThreadContext) -> Result {
        let in_hook = usize::from(self.fixed.on_start.is_some());
        let mut state = self.change(cx);
        let is_too_late = state.run_state > RunState::Stop;
        state.workers.spares += 1;
        state.workers.in_hooks += in_hook;
        drop(state);

        let created = if is_too_late { None } else { Some(self.create_thread(Kind::Spare)) };
        if let Some(Ok(new)) = created {
            new.go_ahead(None);
            return Ok(());
        }
        let mut spare_state = self.spares.state.lock();
        spare_state.on_their_way -= 1;
        self.spares.deactivate();
        drop(spare_state);
        let mut state = self.change(cx);
        state.workers.spares -= 1;
        state.workers.in_hooks -= in_hook;
        created.transpose().map(drop)
    }

    /// Cancels the queued tasks that are in demand, for a thread that is emptying the queues and must wait for them.
    pub(super) fn cancel_demanded(&self, cx: &ThreadContext) {
        loop {
            let Some(task) = self.spares.pop(&mut self.spares.state.lock()) else { return };
            task.cancel_if_queued_in(cx, self.id);
        }
    }
}

impl<'a> Worker<'a> {
    /// All that a spare does. Returns with the pool's lock when it is to leave.
    pub(super) fn run_spare(&'a self, cx: &'a ThreadContext) -> Change<'a> {
        let pool = self.pool;
        if let Some(hook) = &pool.fixed.on_start {
            drop(self.run_thread_hook(cx, hook));
        }
        loop {
            pool.spares.state.lock().on_their_way -= 1;
            self.despite_panics(|| {
                while let Some(task) = self.get_demanded_task(cx) {
                    self.run_task::<true>(cx, task);
                }
            });
            if !self.sleep_as_spare(cx) {
                break;
            }
        }
        let mut state = pool.change(cx);
        let Some(hook) = &pool.fixed.on_stop else { return state };
        state.workers.in_hooks += 1;
        drop(state);
        drop(self.run_thread_hook(cx, hook));
        self.stop_forking(cx);
        pool.change(cx)
    }

    /// If there is none, the spare is no longer active, and is among the sleepers.
    fn get_demanded_task(&self, cx: &ThreadContext) -> Option<Runnable> {
        let (pool, spares) = (self.pool, &self.pool.spares);
        self.stop_forking(cx);
        let current_task = &self.slot.shared.task_of_spare;
        current_task.store(Token::NONE.0, Relaxed);
        loop {
            let most = pool.most_spares(cx, spares.active.load(Relaxed));
            let mut state = spares.state.lock();
            let is_entitled = spares.active.load(Relaxed) <= most;
            let task = if is_entitled { spares.pop(&mut state) } else { None };
            if task.is_none() && !(is_entitled && std::mem::take(&mut state.has_lost_track)) {
                spares.deactivate();
                state.sleepers.push(cx.thread);
                return None;
            }
            drop(state);
            let claimed = match task {
                Some(task) if pool.has_flag(Flags::STOPPED) => {
                    task.cancel_if_queued_in(cx, pool.id);
                    None
                }
                Some(task) => pool.claim(cx, task),
                None => self.get_any_task(cx),
            };
            if let Some(claimed) = claimed {
                current_task.store(claimed.task().map_or(Token::NONE, RawTask::token).0, Relaxed);
                return Some(claimed);
            }
        }
    }

    #[cold]
    fn get_any_task(&self, cx: &ThreadContext) -> Option<Runnable> {
        let pool = self.pool;
        let may_start = || !pool.has_flag(Flags::STOPPED);
        let task = pool.queues().find_map(|queue| queue.pop(cx, &Cell::new(true), may_start))?;
        pool.spares.state.lock().has_lost_track = true;
        pool.notify_of_room(cx);
        Some(task)
    }

    /// False if it was not wanted again in time.
    fn sleep_as_spare(&self, cx: &ThreadContext) -> bool {
        let pool = self.pool;
        // A worker may have blocked just after this spare found that it had no right to go on.
        fence::full();
        pool.compensate(cx);
        pool.notify_of_room(cx);
        let expiry = now() + KEEP_ALIVE;
        while cx.thread.is_listed() && now() < expiry && !pool.has_flag(Flags::DRAINED) {
            cx.thread.parker.park(Some(expiry));
        }
        !pool.spares.state.lock().sleepers.remove(cx.thread)
    }
}
