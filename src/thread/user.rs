//! The user's pointers and functions, in types whose constructors vouch for them, so that using them is safe.
#![allow(unsafe_code)]

use crate::sync::Arc;
use std::ffi::c_void;

pub type RunFn = unsafe extern "C" fn(*mut c_void);
pub type DropFn = unsafe extern "C" fn(*mut c_void);

/// A user's pointer. The library only carries it, from any thread to any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Pointer(pub *mut c_void);

// SAFETY: it is never dereferenced here.
unsafe impl Send for Pointer {}
// SAFETY: as above.
unsafe impl Sync for Pointer {}

impl Pointer {
    pub const NULL: Pointer = Pointer(std::ptr::null_mut());

    /// The address. A closure that calls this captures the whole value, which can go to other threads.
    #[inline]
    pub fn get(self) -> *mut c_void {
        self.0
    }

    /// A number dressed as a pointer.
    #[inline]
    pub fn of_number(number: u64) -> Pointer {
        Pointer(std::ptr::without_provenance_mut(number as usize))
    }

    #[inline]
    pub fn number(self) -> u64 {
        self.0.addr() as u64
    }
}

/// A pointer that is dropped exactly once, with its owner.
pub struct UserData {
    pointer: Pointer,
    drop: Option<DropFn>,
}

impl UserData {
    /// # Safety
    /// `drop` may be called once with `pointer`, on any thread.
    #[inline]
    pub unsafe fn new(pointer: *mut c_void, drop: Option<DropFn>) -> UserData {
        UserData { pointer: Pointer(pointer), drop }
    }

    pub fn get(&self) -> *mut c_void {
        self.pointer.0
    }

    /// Leaves the pointer with the user.
    pub fn disown(&mut self) {
        self.drop = None;
    }
}

impl Drop for UserData {
    #[inline]
    fn drop(&mut self) {
        if let Some(drop) = self.drop {
            // SAFETY: promised to `new`.
            unsafe { drop(self.pointer.0) }
        }
    }
}

/// A function and its argument, both borrowed from the user.
#[derive(Clone, Copy)]
pub struct Callback {
    function: RunFn,
    ctx: Pointer,
}

impl Callback {
    /// # Safety
    /// `function` may be called with `ctx` on any thread, as often as the receiver of this value documents.
    #[inline]
    pub unsafe fn new(function: RunFn, ctx: *mut c_void) -> Callback {
        Callback { function, ctx: Pointer(ctx) }
    }

    #[inline]
    pub fn call(self) {
        // SAFETY: promised to `new`.
        unsafe { (self.function)(self.ctx.0) }
    }

    /// Whether the user gave the same two pointers for both.
    pub fn is(self, other: Callback) -> bool {
        std::ptr::fn_addr_eq(self.function, other.function) && self.ctx == other.ctx
    }
}

/// A callback that several owners share. The last drops it.
pub type Hook<Argument, Answer = ()> = Arc<Box<dyn Fn(Argument) -> Answer + Send + Sync>>;
