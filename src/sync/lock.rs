//! The one lock.
//!
//! It wraps the standard mutex, which on Linux is a bare futex: it never allocates, and shares no table with
//! other locks that a `fork` could leave broken.

use super::spin::Backoff;
use super::{Mutex, MutexGuard};
use crate::sys::sanitizer;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;

#[derive(Default)]
pub struct Lock<T>(Mutex<T>);

pub struct Guard<'a, T>(MutexGuard<'a, T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Lock<T> {
        Lock(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        let guard = self.try_lock().unwrap_or_else(|| self.contend());
        sanitizer::acquire::<T>(&guard);
        Guard(guard)
    }

    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        if cfg!(loom) { None } else { self.0.try_lock().ok() }
    }

    /// Locks are held for nanoseconds and a sleep costs microseconds, so sleeping comes last.
    #[cold]
    fn contend(&self) -> MutexGuard<'_, T> {
        let mut backoff = Backoff::default();
        while backoff.pause_briefly() {
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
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
