//! The one lock.
//!
//! Locks here are held for nanoseconds, so a contender spins, then yields, and only then sleeps, by the clock.
//! With nobody to wake, unlocking is a plain store, which halves the cost of a lock. It never allocates, and
//! shares no table with other locks that a `fork` could leave broken.

use super::spin::Backoff;
use crate::sys::sanitizer;
#[cfg(loom)]
use loom::sync::{Mutex, MutexGuard};
#[cfg(not(loom))]
use spin::mutex::{SpinMutex as Mutex, SpinMutexGuard as MutexGuard};
use std::ops::{Deref, DerefMut};

#[derive(Default)]
pub struct Lock<T>(Mutex<T>);

pub struct Guard<'a, T>(MutexGuard<'a, T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Lock<T> {
        Lock(Mutex::new(value))
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.lock_noting_delay(|| ())
    }

    /// Calls `on_delay` first if it has to wait.
    #[inline(always)]
    pub fn lock_noting_delay(&self, on_delay: impl FnOnce()) -> Guard<'_, T> {
        #[cfg(loom)]
        let guard = (on_delay(), self.0.lock().unwrap()).1;
        #[cfg(not(loom))]
        let guard = self.0.try_lock().unwrap_or_else(|| (on_delay(), self.contend()).1);
        sanitizer::acquire::<T>(&guard);
        Guard(guard)
    }

    #[cold]
    #[cfg(not(loom))]
    fn contend(&self) -> MutexGuard<'_, T> {
        let mut backoff = Backoff::default();
        loop {
            backoff.pause();
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
        }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        sanitizer::release::<T>(&self.0);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
