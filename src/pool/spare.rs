//! Spare threads, which stand in for workers that wait for their own pool's work.
//!
//! Each worker that is blocked in such a wait entitles the pool to one spare. A spare is used only while a queued task is
//! in demand and no worker is free, and runs no other task. So the waiter's stack runs no stranger, the wait cannot
//! starve, and no more threads run at once than the pool has workers.

use super::Pool;
use super::state::{Change, Flags, RunState};
use super::worker::Worker;
use super::worker_set::Kind;
use crate::error::{Error, Result};
use crate::sweep;
use crate::sync::atomic::{AtomicBool, AtomicUsize};
use crate::sync::table::Token;
use crate::sync::{Acquire, Mutex, Relaxed, Release, SeqCst, fence, now};
use crate::task::{RawTask, Runnable};
use crate::thread::{Deadline, ThreadContext, WaitList};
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
    /// Why the last spare that was wanted could not start.
    failure: Option<Error>,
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

/// A worker or spare that is blocked in a wait.
pub struct Blocked<'a> {
    pool: &'a Pool,
}

impl<'a> Blocked<'a> {
    pub fn new(worker: &Worker<'a>) -> Blocked<'a> {
        // A worker that waits inside a start or stop hook would otherwise count as free.
        worker.become_busy();
        worker.pool.spares.blocked.fetch_add(1, SeqCst);
        Blocked { pool: worker.pool }
    }

    /// Sees to it that what is in demand gets a thread. Returns by when the caller must ask again, and fails if no spare can
    /// start and every thread is waiting.
    pub fn compensate(&self, cx: &ThreadContext) -> Result<Deadline> {
        let (pool, spares) = (self.pool, &self.pool.spares);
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
        fn report(pool: &Pool, failure: Error) {
            // The blocked workers take over the attempts.
            if pool.spares.state.lock().failure.replace(failure).is_none() {
                pool.workers.threads().chain(pool.guests.threads()).for_each(|thread| thread.unpark());
            }
        }
        if let Err(failure) = self.try_compensate(cx) {
            report(self, failure);
        }
    }

    #[inline]
    fn try_compensate(&self, cx: &ThreadContext) -> Result {
        let spares = &self.spares;
        while spares.has_demand.load(Relaxed) && spares.active.load(Relaxed) < spares.blocked.load(Relaxed) {
            if !self.add_spare(cx)? {
                break;
            }
        }
        Ok(())
    }

    /// False if none is due.
    #[cold]
    fn add_spare(&self, cx: &ThreadContext) -> Result<bool> {
        let pool_state = self.state.lock();
        let takers = pool_state.takers().saturating_sub(pool_state.workers.retiring);
        if pool_state.run_state < RunState::Stop && self.queue.busy_workers() < takers {
            return Ok(false);
        }
        drop(pool_state);

        let spares = &self.spares;
        let mut state = spares.state.lock();
        if spares.trim(&mut state) <= state.on_their_way
            || spares.active.load(Relaxed) >= spares.blocked.load(Acquire)
        {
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
        let mut spare_state = self.spares.state.lock();
        if let Some(Ok(new)) = created {
            spare_state.failure = None;
            drop(spare_state);
            new.go_ahead(None);
            return Ok(());
        }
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
        loop {
            let mut state = spares.state.lock();
            let is_entitled = spares.active.load(Relaxed) <= spares.blocked.load(Acquire);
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
                Some(task) => task.claim_in(cx, pool.id),
                None => self.get_any_task(cx),
            };
            if claimed.is_some() {
                return claimed;
            }
        }
    }

    #[cold]
    fn get_any_task(&self, cx: &ThreadContext) -> Option<Runnable> {
        let pool = self.pool;
        let may_start = || !pool.has_flag(Flags::STOPPED);
        let task = pool.queues().find_map(|queue| queue.pop(cx, &Cell::new(true), may_start))?;
        pool.spares.state.lock().has_lost_track = true;
        pool.after_removal(cx);
        Some(task)
    }

    /// False if it was not wanted again in time.
    fn sleep_as_spare(&self, cx: &ThreadContext) -> bool {
        let pool = self.pool;
        // A worker may have blocked just after this spare found that it had no right to go on.
        fence::full();
        pool.compensate(cx);
        pool.after_removal(cx);
        let expiry = now() + KEEP_ALIVE;
        while cx.thread.is_listed() && now() < expiry && !pool.has_flag(Flags::DRAINED) {
            cx.thread.parker.park(Some(expiry));
        }
        !pool.spares.state.lock().sleepers.remove(cx.thread)
    }
}
