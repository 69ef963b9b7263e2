//! What the rest of the library needs to survive `fork`.
//!
//! The child has only the forking thread, so any lock may be held for ever and anything behind it may be half
//! changed. The child therefore abandons what it inherits and builds anew, from the few values kept in a
//! [`Heirloom`].
#![allow(unsafe_code)]

use crate::sys::sanitizer;
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Guards every heirloom, and is held across each fork.
static GATE: Mutex<()> = Mutex::new(());
static HELD_GATE: HeldGate = HeldGate(UnsafeCell::new(None));

struct HeldGate(UnsafeCell<Option<MutexGuard<'static, ()>>>);

// SAFETY: only the thread that holds the gate touches it.
unsafe impl Sync for HeldGate {}

/// How many forks lie between this process and the one that loaded the library.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

pub extern "C" fn before() {
    let gate = GATE.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: this thread holds the gate.
    unsafe { *HELD_GATE.0.get() = Some(gate) };
}

pub extern "C" fn in_parent() {
    // SAFETY: this thread has held the gate since `before`.
    drop(unsafe { (*HELD_GATE.0.get()).take() });
}

pub fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    in_parent();
}

/// A value that a forked child finds whole and unlocked. All share one lock, so none is for a hot path.
pub struct Heirloom<T>(UnsafeCell<T>);

// SAFETY: the gate gives one thread at a time access to the value.
unsafe impl<T: Send> Sync for Heirloom<T> {}

impl<T> Heirloom<T> {
    pub const fn new(value: T) -> Heirloom<T> {
        Heirloom(UnsafeCell::new(value))
    }

    /// `access` must not use another heirloom, or run user code.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        let _gate = GATE.lock().unwrap_or_else(PoisonError::into_inner);
        sanitizer::acquire(self);
        // SAFETY: this thread holds the gate.
        let result = access(unsafe { &mut *self.0.get() });
        sanitizer::release(self);
        result
    }
}
