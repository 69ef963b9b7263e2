//! The part of a thread that other threads may touch.

use super::interrupt::Handler;
use crate::error::Result;
use crate::sync::atomic::AtomicU64;
use crate::sync::fork::Heirloom;
use crate::sync::{AcqRel, Acquire, Lock, Parker, Relaxed};
use crate::sys::{memory::try_box, sanitizer};

/// Records are reused but never freed, and waking one is always harmless. So a waker need not care whether
/// the thread is still waiting, or still exists.
#[derive(Default)]
#[repr(align(64))]
pub struct Thread {
    pub parker: Parker,
    /// The interrupt flag, below a count of the threads that have had this record.
    flag: AtomicU64,
    pub(super) handlers: Lock<Vec<Handler>>,
}

/// The records not in use, and how many exist. There is room for all, so giving one back cannot fail.
static SPARE: Heirloom<(Vec<&'static Thread>, usize)> = Heirloom::new((Vec::new(), 0));

impl Thread {
    pub(super) fn acquire() -> Result<&'static Thread> {
        SPARE.with(|(spare, total)| {
            if let Some(thread) = spare.pop().filter(|_| !cfg!(loom)) {
                return Ok(thread);
            }
            spare.try_reserve(*total + 1)?;
            *total += 1;
            Ok(&*Box::leak(try_box(Thread::default)?))
        })
    }

    pub(super) fn retire(&'static self) {
        self.flag.store((self.flag.load(Relaxed) | 1) + 1, Relaxed);
        SPARE.with(|(spare, _)| spare.push(self));
    }

    /// A late waker in the parent may have held their locks.
    pub(super) fn abandon_spares_after_fork() {
        SPARE.with(|(spare, _)| spare.clear());
    }

    #[inline]
    pub fn unpark(&self) {
        self.parker.unpark();
    }

    #[inline]
    pub(super) fn has_flag(&self) -> bool {
        self.flag.load(Acquire) & 1 != 0
    }

    #[inline(always)]
    pub(super) fn take_flag(&self) -> bool {
        let was_set = self.has_flag() && self.flag.fetch_and(!1, AcqRel) & 1 != 0;
        if was_set {
            sanitizer::acquire(self);
        }
        was_set
    }

    pub(super) fn restore_flag(&self) {
        self.flag.fetch_or(1, AcqRel);
    }
}

/// One thread, as opposed to all those that use its record in turn.
#[derive(Clone, Copy)]
pub struct ThreadRef {
    pub(super) thread: &'static Thread,
    tenant: u64,
}

impl PartialEq for ThreadRef {
    fn eq(&self, other: &ThreadRef) -> bool {
        std::ptr::eq(self.thread, other.thread) && self.tenant == other.tenant
    }
}

impl ThreadRef {
    pub(super) fn of(thread: &'static Thread) -> ThreadRef {
        ThreadRef { thread, tenant: thread.flag.load(Relaxed) >> 1 }
    }

    /// False if the thread has ended.
    pub(super) fn set_flag(self) -> bool {
        sanitizer::release(self.thread);
        self.thread
            .flag
            .fetch_update(AcqRel, Acquire, |flag| (flag >> 1 == self.tenant).then_some(flag | 1))
            .is_ok()
    }
}
