//! `Arc`, but its allocation can fail and a host's ThreadSanitizer can follow it.
#![allow(unsafe_code)]

use crate::error::Result;
use crate::sys::{memory::try_box, sanitizer};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

#[repr(C)]
struct Counted<T> {
    owners: AtomicUsize,
    value: T,
}

pub struct Shared<T>(NonNull<Counted<T>>);

// SAFETY: as for `Arc`: any owner may read the value, and any may drop it.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// `make` is not called if there is no memory.
    pub fn new(make: impl FnOnce() -> T) -> Result<Shared<T>> {
        Shared::try_new(|| Ok(make()))
    }

    pub fn try_new(make: impl FnOnce() -> Result<T>) -> Result<Shared<T>> {
        let memory = try_box(MaybeUninit::<Counted<T>>::uninit)?;
        let value = make()?;
        Ok(Shared(NonNull::from(Box::leak(memory).write(Counted { owners: AtomicUsize::new(1), value }))))
    }

    pub fn into_raw(self) -> *mut c_void {
        std::mem::ManuallyDrop::new(self).0.as_ptr().cast()
    }

    /// # Safety
    /// `raw` came from [`Shared::into_raw`] with this `T`, and that ownership is used once.
    pub unsafe fn from_raw(raw: *mut c_void) -> Shared<T> {
        // SAFETY: the caller's promise.
        Shared(unsafe { NonNull::new_unchecked(raw.cast()) })
    }

    #[inline(never)]
    unsafe fn free(&mut self) {
        sanitizer::acquire(&self.counted().owners);
        // SAFETY: the caller is the last owner, and the memory came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }

    #[inline]
    fn counted(&self) -> &Counted<T> {
        // SAFETY: this owner keeps the allocation alive.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Shared<T> {
        self.counted().owners.fetch_add(1, Ordering::Relaxed);
        Shared(self.0)
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let owners = &self.counted().owners;
        sanitizer::release(owners);
        // Nobody can clone the last owner, so it need not count itself out.
        if owners.load(Ordering::Acquire) == 1 || owners.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: that was the last owner.
            unsafe { self.free() };
        }
    }
}
