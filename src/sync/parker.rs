//! Where one thread sleeps until another wakes it.

use super::atomic::AtomicU32;
use super::{AcqRel, Acquire, Condvar, Mutex, Relaxed, now};
use std::sync::PoisonError;

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;
const NOTIFIED: u32 = 2;

/// A wake-up that comes before the sleep is remembered. A sleep may also end for no reason.
#[derive(Default)]
pub struct Parker {
    state: AtomicU32,
    /// When the sleeper was last called for, which is well before it runs again.
    notified_at: Mutex<u64>,
    bell: Condvar,
}

impl Parker {
    /// Sleeps until notified, or until the clock reaches `deadline`. Returns when that was.
    pub fn park(&self, deadline: Option<u64>) -> u64 {
        let mut notified_at = self.notified_at.lock().unwrap_or_else(PoisonError::into_inner);
        *notified_at = 0;
        if self.state.compare_exchange(AWAKE, ASLEEP, Acquire, Acquire).is_ok() {
            notified_at = match deadline {
                None => self.bell.wait(notified_at).unwrap_or_else(PoisonError::into_inner),
                #[cfg(not(loom))]
                Some(deadline) => {
                    let left = std::time::Duration::from_nanos(deadline.saturating_sub(now()));
                    self.bell.wait_timeout(notified_at, left).unwrap_or_else(PoisonError::into_inner).0
                }
                #[cfg(loom)]
                Some(deadline) => {
                    super::model::sleep_until(deadline);
                    notified_at
                }
            };
        }
        self.state.swap(AWAKE, AcqRel);
        if *notified_at == 0 { now() } else { *notified_at }
    }

    /// Consumes a wake-up if there is one. A thread can spin on this before it parks.
    #[inline]
    pub fn poll(&self) -> bool {
        self.state.load(Relaxed) == NOTIFIED && self.state.swap(AWAKE, AcqRel) == NOTIFIED
    }

    /// Makes a system call only if the thread really sleeps.
    #[inline]
    pub fn unpark(&self) {
        if self.state.swap(NOTIFIED, AcqRel) == ASLEEP {
            self.ring();
        }
    }

    #[cold]
    fn ring(&self) {
        // The sleeper holds the mutex until it waits, so the bell cannot ring too early.
        *self.notified_at.lock().unwrap_or_else(PoisonError::into_inner) = now();
        self.bell.notify_one();
    }
}
