//! How a worker runs one task: hooks, counting, and what follows from its end.

use super::state::Flags;
use super::worker::Worker;
use super::worker_set::Kind;
use crate::error::Result;
use crate::task::{Future, RawTask, Runnable, Wakeups};
use crate::thread::{Hook, PoolId, Role, Stack, ThreadContext};

impl Worker<'_> {
    /// A task is outermost unless the worker runs it inside another task's wait.
    #[inline(always)]
    pub(super) fn run_task<const IS_OUTERMOST: bool>(&self, cx: &ThreadContext, task: Runnable) {
        let (pool, counters) = (self.pool, &self.slot.shared.counters);
        let stays_active = !IS_OUTERMOST && counters.is_active();
        let stopwatch = pool.observer.start_task(self, task.task());
        counters.set_active(true);
        self.run_task_hook(cx, &pool.fixed.before, ());

        let completing = task.run(cx, pool.task_scope(Role::Task), pool.failure_hook(), || drop(stopwatch));
        let outcome = (completing.exit, completing.error);
        counters.count(completing.exit);
        counters.set_active(stays_active);
        // A submitter that has seen the result must find the worker free.
        if IS_OUTERMOST && pool.has_flag(Flags::COUNTS_FREE_WORKERS) && self.is_done_after(&completing) {
            self.count_as_free();
        }
        if let Some(wakeups) = completing.publish() {
            if IS_OUTERMOST && wakeups.has_listeners() {
                self.notify_listeners(cx, wakeups);
            } else {
                wakeups.run(cx);
            }
        }
        self.run_task_hook(cx, &pool.fixed.after, outcome);
    }

    fn is_done_after(&self, completing: &crate::task::Completing) -> bool {
        self.kind == Kind::Worker && self.pool.fixed.after.is_none() && completing.is_last_step()
    }

    #[inline(always)]
    fn run_task_hook<A>(&self, cx: &ThreadContext, hook: &Option<Hook<A>>, argument: A) {
        #[inline(never)]
        fn run<A>(worker: &Worker<'_>, cx: &ThreadContext, hook: &Hook<A>, argument: A) {
            cx.enter(worker.pool.scope(Role::Guest), || hook(argument));
        }
        if let Some(hook) = hook {
            run(self, cx, hook, argument);
        }
    }

    /// A continuation that would be first in the queue stays with this worker, which spares the queue and a wake-up.
    #[inline(never)]
    fn notify_listeners(&self, cx: &ThreadContext, mut wakeups: Wakeups) {
        let is_ordinary =
            !self.pool.has_flag(Flags::HALTED | Flags::SHUT_DOWN) && self.pool.fixed.after.is_none();
        let may_follow =
            wakeups.wake_and_find_one_continuation(cx) && is_ordinary && self.kind == Kind::Worker;
        self.offers_to_follow.set(may_follow && self.has_nothing_queued());
        wakeups.run(cx);
    }

    /// For the listener of a continuation, before it does anything else: the calling worker, if that has just ended the
    /// continuation's source and would run it next.
    #[inline]
    pub fn take_offer_to_follow<'a>(cx: &'a ThreadContext, pool: PoolId) -> Option<&'a Worker<'a>> {
        Worker::current(cx).filter(|worker| worker.offers_to_follow.take() && worker.pool.id == pool)
    }

    /// Feeds `continuation`, and keeps it as the worker's next task.
    #[inline]
    pub fn follow(&self, cx: &ThreadContext, continuation: RawTask, input: Future) {
        let Some(task) = continuation.feed_and_claim(cx, input, self.pool.queue.owner()) else { return };
        self.pool.observer.note_submission(self, continuation.token());
        self.slot.shared.counters.count_unqueued();
        self.next_task.set(Some(task));
    }

    /// Runs `task` inside the calling code, if it is queued in this worker's pool. False if it is not, or the stack is not
    /// the thread's own. Fails if the stack is too full.
    #[inline(always)]
    pub fn run_if_queued(&self, cx: &ThreadContext, task: RawTask) -> Result<bool> {
        let (pool, local_queue) = (self.pool, &self.slot.shared.queue);
        let is_local = task.is_owned_by(local_queue.owner());
        if !task.is_queued() || !is_local && !task.is_owned_by(pool.queue.owner()) && task.pool() != pool.id {
            return Ok(false);
        }
        if pool.has_flag(Flags::STOPPED) {
            // It must not start any more, and its cancel may be due on this very thread.
            return Ok(task.cancel_if_queued_in(cx, pool.id));
        }
        if cx.check_stack()? == Stack::Foreign {
            return Ok(false);
        }
        let claimed = if is_local {
            task.claim_from(local_queue.owner(), cx.thread)
        } else {
            task.claim_in(cx, pool.id)
        };
        let Some(runnable) = claimed else { return Ok(false) };
        if is_local {
            local_queue.take_back();
        }
        self.run_task::<false>(cx, runnable);
        Ok(true)
    }
}
