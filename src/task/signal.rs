//! A condition variable whose waits can be interrupted, and which needs no lock to notify.

use super::listeners::Listeners;
use super::local::Local;
use super::wait::{Event, Patience};
use crate::error::Result;
use crate::sync::atomic::AtomicU64;
use crate::sync::{AcqRel, Acquire, Lock};

const HAS_WAITERS: u64 = 1;
const NOTICE: u64 = 2;

#[derive(Default)]
pub struct Signal {
    /// A count of notices, above the flag.
    word: AtomicU64,
    waiters: Lock<Listeners>,
}

impl Signal {
    /// Calls `attempt` again after each notice until it has an answer. An answer beats an interrupt.
    pub fn wait_for<T>(
        &self,
        local: &Local,
        patience: &Patience,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        loop {
            let seen = self.word.load(Acquire) / NOTICE;
            if let Some(answer) = attempt() {
                return Ok(answer);
            }
            patience.check(local)?;
            local.block_on(&NoticeAfter(self, seen), patience);
        }
    }

    #[inline]
    pub fn notify_all(&self) {
        self.notify(Listeners::take_all);
    }

    /// Wakes the thread that has waited longest.
    pub fn notify_one(&self) {
        self.notify(Listeners::take_oldest);
    }

    #[inline]
    fn notify(&self, choose: fn(&mut Listeners) -> Listeners) {
        if self.word.fetch_add(NOTICE, AcqRel) & HAS_WAITERS != 0 {
            let mut waiters = self.waiters.lock();
            let chosen = choose(&mut waiters);
            if waiters.is_empty() {
                self.word.fetch_and(!HAS_WAITERS, AcqRel);
            }
            drop(waiters);
            chosen.wake();
        }
    }
}

struct NoticeAfter<'a>(&'a Signal, u64);

impl Event for NoticeAfter<'_> {
    fn has_happened(&self) -> bool {
        self.0.word.load(Acquire) / NOTICE != self.1
    }

    fn with_listeners(&self, edit: impl FnOnce(&mut Listeners) -> bool) -> bool {
        let mut waiters = self.0.waiters.lock();
        // A notice either sees the flag, or came first and is seen by `edit`.
        self.0.word.fetch_or(HAS_WAITERS, AcqRel);
        edit(&mut waiters)
    }
}
