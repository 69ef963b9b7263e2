//! A condition variable whose waits can be interrupted, and which needs no lock to notify.
//!
//! A waiter counts itself and then looks at its condition. A notifier changes the condition and then looks at the
//! count. With a fence between the two steps on each side, at least one sees the other.

use super::context::ThreadContext;
use super::deadline::Deadline;
use super::record::Thread;
use super::wait_list::WaitList;
use crate::error::Result;
use crate::sync::atomic::AtomicU32;
use crate::sync::{AcqRel, Acquire, Mutex, Relaxed, SeqCst, fence};

#[derive(Default)]
pub struct EventCount {
    /// Threads in `wait_for`, asleep or not.
    waiters: AtomicU32,
    /// How many notices they have been given.
    epoch: AtomicU32,
    sleepers: Mutex<WaitList>,
}

struct Counted<'a>(&'a EventCount);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.waiters.fetch_sub(1, SeqCst);
    }
}

struct Listed<'a>(&'a EventCount, &'static Thread);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        if self.1.is_listed() {
            self.0.sleepers.lock().remove(self.1);
        }
    }
}

impl EventCount {
    /// Calls `attempt` again after each notice until it has an answer. An answer beats an interrupt.
    pub fn wait_for<T>(
        &self,
        cx: &ThreadContext,
        deadline: &Deadline,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        self.waiters.fetch_add(1, SeqCst);
        let _counted = Counted(self);
        fence::after_atomic();
        loop {
            let seen = self.epoch.load(Acquire);
            if let Some(answer) = attempt() {
                return Ok(answer);
            }
            deadline.check(cx)?;
            let enlist = || {
                self.sleepers.lock().push(cx.thread);
                Ok(Listed(self, cx.thread))
            };
            cx.block(deadline, || self.epoch.load(Acquire) != seen, enlist);
        }
    }

    /// For a notifier that has fenced already, and so can skip a notice that nobody waits for.
    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.waiters.load(Relaxed) > 0
    }

    /// Has one thread make another attempt: one that is awake, or else the one that has slept longest. So a thread that
    /// stops waiting must pass the notice on if the condition may still hold.
    pub fn notify_one(&self) {
        fence::full();
        if !self.has_waiters() {
            return;
        }
        self.epoch.fetch_add(1, SeqCst);
        fence::after_atomic();
        let mut sleepers = self.sleepers.lock();
        let is_any_awake = self.waiters.load(Relaxed) as usize > sleepers.len();
        let sleeper = if is_any_awake { None } else { sleepers.pop_oldest() };
        drop(sleepers);
        if let Some(sleeper) = sleeper {
            sleeper.unpark();
        }
    }

    #[inline]
    pub fn notify_all(&self) {
        fence::full();
        let waiters = self.waiters.load(Relaxed);
        if waiters > 0 {
            self.wake(waiters);
        }
    }

    #[cold]
    fn wake(&self, count: u32) {
        self.epoch.fetch_add(1, AcqRel);
        for _ in 0..count {
            let Some(sleeper) = self.sleepers.lock().pop_oldest() else { return };
            sleeper.unpark();
        }
    }
}
