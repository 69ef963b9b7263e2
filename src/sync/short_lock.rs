//! A lock for the few instructions that every task passes through. Locking takes one atomic operation and unlocking none,
//! where parking_lot's mutex takes one for each. It sleeps in the same table.
//!
//! A sleeper counts itself and then reads the lock. The holder writes the lock and then reads the count, with only the
//! light side of an asymmetric fence between. So a sleeper's first sleep is timed, and it pays for the heavy side only if
//! nobody has woken it by then.
#![allow(unsafe_code)]

use super::spin::Backoff;
use super::{Acquire, Relaxed, Release, SeqCst, fence, parking};
use crate::sys::sanitizer;
use parking_lot::lock_api::{self, GuardNoSend, RawMutex};
use parking_lot_core::{DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, ParkResult};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

pub type ShortLock<T> = lock_api::Mutex<RawShortLock, T>;
pub type ShortGuard<'a, T> = lock_api::MutexGuard<'a, RawShortLock, T>;

const TIMED_SLEEP: Duration = Duration::from_millis(20);

/// How many threads sleep on the locks whose addresses hash to each place. The counts are not in the locks, since a lock
/// may be freed as soon as it has been unlocked.
static SLEEPERS: [AtomicU32; 256] = [const { AtomicU32::new(0) }; 256];

/// A child has none of its parent's sleepers.
pub fn in_forked_child() {
    for count in &SLEEPERS {
        count.store(0, Relaxed);
    }
}

#[inline(always)]
fn sleepers_on(key: usize) -> &'static AtomicU32 {
    &SLEEPERS[key / 128 % SLEEPERS.len()]
}

pub struct RawShortLock(AtomicBool);

// SAFETY: only the thread whose swap found it unlocked holds it.
unsafe impl RawMutex for RawShortLock {
    const INIT: RawShortLock = RawShortLock(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        let has_locked = !self.0.swap(true, Acquire);
        sanitizer::acquire(self);
        has_locked
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        #[cold]
        fn wake_one(key: usize) {
            // SAFETY: the key is a lock's address, and whoever sleeps on that address now looks at its lock again.
            parking::inside_table(|| unsafe { parking_lot_core::unpark_one(key, |_| DEFAULT_UNPARK_TOKEN) });
        }
        let key = self.key();
        sanitizer::release(self);
        self.0.store(false, Release);
        fence::light();
        if sleepers_on(key).load(Relaxed) != 0 {
            wake_one(key);
        }
    }
}

impl RawShortLock {
    #[inline(always)]
    fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[cold]
    fn lock_contended(&self) {
        let mut backoff = Backoff::default();
        loop {
            if backoff.would_sleep() && parking::may_enter() {
                self.sleep();
            } else {
                backoff.pause();
            }
            if !self.0.load(Relaxed) && self.try_lock() {
                return;
            }
        }
    }

    /// Returns when the lock has been unlocked.
    fn sleep(&self) {
        let sleepers = sleepers_on(self.key());
        sleepers.fetch_add(1, SeqCst);
        let mut is_seen = false;
        while self.park((!is_seen).then(|| Instant::now() + TIMED_SLEEP)) == ParkResult::TimedOut {
            is_seen = fence::has_heavy() && fence::heavy();
        }
        sleepers.fetch_sub(1, Relaxed);
    }

    fn park(&self, deadline: Option<Instant>) -> ParkResult {
        let is_locked = || self.0.load(SeqCst);
        // SAFETY: the key is this lock's own, and no callback panics or uses the table.
        parking::inside_table(|| unsafe {
            parking_lot_core::park(self.key(), is_locked, || (), |_, _| (), DEFAULT_PARK_TOKEN, deadline)
        })
    }
}
