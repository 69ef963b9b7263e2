//! Shutting a pool down, waiting for it, and freeing it.
#![allow(unsafe_code)]

use super::Pool;
use super::queue::Queue;
use super::slots::Mark;
use super::state::{Flags, PoolState, RunState};
use super::worker::Worker;
use crate::error::{Result, error};
use crate::sync::fence;
use crate::task::{Command, Exit, RawTask, Runnable};
use crate::thread::{Deadline, PoolId, Role, ThreadContext};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Called once the pool takes no more calls.
pub type OnClosed = Option<fn(&ThreadContext, PoolId)>;

pub enum Freeing {
    No,
    /// A thread waits in `free`.
    Awaited,
    /// `free` has returned already, so whoever terminates the pool finishes the job.
    Deferred(OnClosed),
}

impl Pool {
    pub fn run_state(&self) -> RunState {
        self.state.lock().run_state
    }

    /// The shared queue, and then every local one.
    pub(super) fn queues(&self) -> impl Iterator<Item = &Queue> {
        std::iter::once(&self.queue).chain(self.workers.iter().map(|worker| &worker.queue))
    }

    #[inline]
    pub(super) fn queued_locally(&self) -> usize {
        let mut count = 0;
        self.workers.find_marked(Mark::Tasks, 0, |worker| -> Option<()> {
            count += worker.queue.len();
            None
        });
        count
    }

    pub(super) fn queues_are_empty(&self) -> bool {
        self.queue.len() == 0 && !self.workers.any_marked(Mark::Tasks, |worker| worker.queue.len() > 0)
    }

    /// Whether nothing is queued and no thread is in a task or a hook. The caller has the pool's lock.
    pub(super) fn is_idle(&self, state: &PoolState) -> bool {
        // No worker can become busy meanwhile, and so none can move a task out of sight.
        let _head = self.queue.lock_head();
        let is_quiet =
            state.workers.in_hooks == 0 && state.workers.starting == 0 && self.queue.busy_workers() == 0;
        is_quiet && self.queues_are_empty() && self.spares.are_idle()
    }

    /// Whether no worker will be needed again. After a plain shutdown they stay to help a task that is forking.
    pub(super) fn is_drained(&self, state: &PoolState) -> bool {
        match state.run_state {
            RunState::Running => false,
            RunState::Shutdown => {
                state.holds == 0 && self.queues_are_empty() && !self.workers.any_marked(Mark::Forks, |_| true)
            }
            _ => true,
        }
    }

    /// Tells those whom it concerns that a task has left a queue, or that a thread has become free.
    #[inline(never)]
    pub(super) fn notify_of_room(&self, cx: &ThreadContext) {
        fence::full();
        let flags = self.flags.load();
        if flags.any(Flags::IS_BOUNDED) && self.room.has_waiters() {
            self.room.notify_one();
        }
        let may_be_idle = self.queue.busy_workers() == 0;
        if flags.any(Flags::SHUT_DOWN) || may_be_idle && flags.any(Flags::FREEING) {
            self.try_terminate(cx);
        } else if may_be_idle && self.changed.has_waiters() {
            self.changed.notify_all();
        }
    }

    pub fn shutdown(&self, cx: &ThreadContext) {
        let mut state = self.change(cx);
        state.run_state = state.run_state.max(RunState::Shutdown);
    }

    /// Interrupts what runs, and cancels what is queued.
    pub fn shutdown_now(&self, cx: &ThreadContext) {
        self.stop_and(cx, || self.cancel_queued(cx));
    }

    /// Interrupts what runs, and gives `take` each queued task in order. After a failure the rest stay queued.
    pub fn drain(&self, cx: &ThreadContext, mut take: impl FnMut(Command)) -> Result {
        let scope = self.scope(Role::Cleanup);
        self.stop_and(cx, || {
            for queue in self.queues() {
                while queue.has_entries() {
                    RawTask::reserve(cx)?;
                    let Some(runnable) = self.remove_next(cx, queue, Exit::Returned) else { break };
                    if let Some(command) = runnable.into_command(cx, scope) {
                        cx.enter(scope, || take(command));
                    }
                }
            }
            Ok(())
        })
    }

    fn remove_next(&self, cx: &ThreadContext, queue: &Queue, exit: Exit) -> Option<Runnable> {
        let runnable = queue.pop(cx, &Cell::new(true), || true)?;
        queue.lock_head().exits[exit as usize] += 1;
        Some(runnable)
    }

    fn cancel_queued(&self, cx: &ThreadContext) {
        for queue in self.queues() {
            self.cancel_all_in(cx, queue);
        }
    }

    /// One at a time, so that the callbacks of each can still cancel and join the others. The caller keeps the pool from
    /// terminating.
    pub(super) fn cancel_all_in(&self, cx: &ThreadContext, queue: &Queue) {
        while let Some(runnable) =
            queue.has_entries().then(|| self.remove_next(cx, queue, Exit::Cancelled)).flatten()
        {
            runnable.cancel(cx, self.scope(Role::Cleanup));
        }
    }

    fn stop_and<R>(&self, cx: &ThreadContext, empty_queues: impl FnOnce() -> R) -> R {
        let mut state = self.change(cx);
        state.run_state = state.run_state.max(RunState::Stop);
        state.holds += 1;
        // The flags come first, so that a task which the signal ends is followed by no other.
        self.publish_flags(&state);
        self.stop.raise();
        state.version += 1;
        drop(state);

        let result = self.while_emptying(cx, || {
            cx.enter(self.scope(Role::Cleanup), || {
                for thread in self.workers.threads().chain(self.guests.threads()) {
                    cx.poke(thread);
                }
            });
            empty_queues()
        });
        self.release_hold(cx);
        result
    }

    /// Keeps the pool from terminating, and its workers from leaving after a plain shutdown.
    pub fn hold(&self) {
        self.state.lock().add_hold();
    }

    pub fn release_hold(&self, cx: &ThreadContext) {
        self.change(cx).holds -= 1;
    }

    #[cold]
    pub(super) fn terminate(&self, cx: &ThreadContext) {
        if let Some(hook) = &self.fixed.on_terminated {
            // No other thread would finish the termination after a panic.
            let _ = catch_unwind(AssertUnwindSafe(|| cx.enter(self.scope(Role::Cleanup), || hook(()))));
        }
        for queue in self.queues() {
            queue.owner().unregister();
        }
        let mut state = self.change(cx);
        state.run_state = RunState::Terminated;
        let on_closed = if let Freeing::Deferred(on_closed) = state.freeing { on_closed } else { None };
        drop(state);
        self.terminated.notify_all();
        if let Some(on_closed) = on_closed {
            on_closed(cx, self.id);
        }
    }

    /// Whether one of the pool's threads cannot go on before the calling code has returned.
    fn encloses_caller(&self, cx: &ThreadContext) -> bool {
        Worker::of(cx, self.id).is_some() || cx.roles_in(self.id).any(|role| role == Role::Task)
    }

    pub fn wait_idle(&self, cx: &ThreadContext, timeout: i64) -> Result {
        let is_emptying = cx.roles_in(self.id).any(|role| role == Role::Cleanup) && !self.queues_are_empty();
        if self.encloses_caller(cx) || is_emptying {
            return Err(error!(Deadlock, "a pool's own task or callback is waiting for it to be idle"));
        }
        self.changed
            .wait_for(cx, &Deadline::after(timeout), || self.is_idle(&self.state.lock()).then_some(()))
    }

    pub fn await_termination(&self, cx: &ThreadContext, timeout: i64) -> Result {
        let is_needed = self.encloses_caller(cx) || cx.roles_in(self.id).any(|role| role == Role::Cleanup);
        if is_needed && self.run_state() != RunState::Terminated {
            return Err(error!(Deadlock, "a pool's own task or callback is waiting for it to terminate"));
        }
        let deadline = Deadline::after(timeout);
        // As in the JDK, a poll leaves the interrupt flag alone.
        self.wait_until_terminated(cx, &if timeout > 0 { deadline } else { deadline.ignoring_interrupts() })
    }

    fn wait_until_terminated(&self, cx: &ThreadContext, deadline: &Deadline) -> Result {
        self.terminated.wait_for(cx, deadline, || (self.run_state() == RunState::Terminated).then_some(()))
    }

    /// Shuts the pool down once it is idle, and joins its threads. From inside it, that happens later.
    pub fn free(&self, cx: &ThreadContext, on_closed: OnClosed) -> Result {
        let is_inside = Worker::of(cx, self.id).is_some() || cx.roles_in(self.id).next().is_some();
        let mut state = self.change(cx);
        if !matches!(state.freeing, Freeing::No) {
            return Err(error!(Invalid, "pool is being freed already"));
        }
        let is_deferred = is_inside && state.run_state != RunState::Terminated;
        // A drain may have run out of memory half way.
        let has_leftovers = state.run_state == RunState::Stop && state.holds == 0;
        let was_paused = std::mem::replace(&mut state.is_paused, false);
        state.freeing = if is_deferred { Freeing::Deferred(on_closed) } else { Freeing::Awaited };
        state.holds += usize::from(has_leftovers);
        drop(state);
        if was_paused {
            self.add_workers_for_queue(cx);
        }
        if has_leftovers {
            self.while_emptying(cx, || self.cancel_queued(cx));
            self.release_hold(cx);
        }
        if is_deferred {
            return Ok(());
        }

        self.wait_until_terminated(cx, &Deadline::CLEANUP)?;
        let last_to_leave = self.change(cx).workers.last_to_leave.take();
        if let Some(thread) = last_to_leave {
            thread.join();
        }
        if let Some(on_closed) = on_closed {
            on_closed(cx, self.id);
        }
        Ok(())
    }
}

/// A stopped pool whose queues this thread is emptying. A callback that waited for one of those tasks would be waiting for
/// a cancel that comes after it, so it cancels the task itself.
struct Emptying<'a> {
    pool: &'a Pool,
    cx: &'a ThreadContext,
    outer: *const (),
}

impl Drop for Emptying<'_> {
    fn drop(&mut self) {
        self.cx.emptying.set(self.outer);
    }
}

impl Pool {
    fn while_emptying<R>(&self, cx: &ThreadContext, code: impl FnOnce() -> R) -> R {
        let emptying = Emptying { pool: self, cx, outer: cx.emptying.get() };
        cx.emptying.set((&raw const emptying).cast());
        code()
    }

    pub(super) fn is_emptying_any(cx: &ThreadContext) -> bool {
        !cx.emptying.get().is_null()
    }

    pub(super) fn cancel_demanded_where_emptying(cx: &ThreadContext) {
        let mut next = cx.emptying.get();
        // SAFETY: each is on this thread's stack, under the caller.
        while let Some(emptying) = unsafe { next.cast::<Emptying<'_>>().as_ref() } {
            emptying.pool.cancel_demanded(cx);
            next = emptying.outer;
        }
    }
}
