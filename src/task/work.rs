//! The user's code and data, in types whose constructors vouch for them, so that calling them is safe.
#![allow(unsafe_code)]

use super::local::Local;
use super::spare;
use crate::error::Result;
use crate::sync::Shared;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

pub type RawRunnable = unsafe extern "C" fn(*mut c_void);
pub type RawCallable = unsafe extern "C" fn(*mut c_void, *mut *mut c_void) -> c_int;
pub type RawContinuation = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut *mut c_void) -> c_int;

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
}

/// A pointer that is dropped exactly once, with its owner.
pub struct Context {
    pointer: Pointer,
    drop: Option<RawRunnable>,
}

impl Context {
    pub const NONE: Context = Context { pointer: Pointer::NULL, drop: None };

    /// # Safety
    /// `drop` may be called once with `pointer`, on any thread.
    pub unsafe fn new(pointer: *mut c_void, drop: Option<RawRunnable>) -> Context {
        Context { pointer: Pointer(pointer), drop }
    }

    pub fn get(&self) -> *mut c_void {
        self.pointer.0
    }

    /// Leaves the pointer with the user.
    pub fn disown(&mut self) {
        self.drop = None;
    }
}

impl Drop for Context {
    #[inline]
    fn drop(&mut self) {
        if let Some(drop) = self.drop {
            // SAFETY: promised to `new`.
            unsafe { drop(self.pointer.0) }
        }
    }
}

/// A callback that several owners share. The last drops it.
pub type Hook<Argument, Answer = ()> = Shared<Box<dyn Fn(Argument) -> Answer + Send + Sync>>;

/// A function and its argument: all that a task without a future needs.
#[derive(Clone, Copy)]
pub struct Runnable(pub(super) RawRunnable, pub(super) Pointer);

impl Runnable {
    /// # Safety
    /// `function` may be called with `ctx` on any thread, as the receiver of this value documents.
    #[inline]
    pub unsafe fn new(function: RawRunnable, ctx: *mut c_void) -> Runnable {
        Runnable(function, Pointer(ctx))
    }

    #[inline]
    pub fn run(self) {
        // SAFETY: promised to `new`.
        unsafe { (self.0)(self.1.0) }
    }

    pub fn is(self, other: Runnable) -> bool {
        std::ptr::fn_addr_eq(self.0, other.0) && self.1 == other.1
    }
}

#[derive(Clone, Copy)]
pub enum Body {
    Runnable(RawRunnable),
    Callable(RawCallable),
    Continuation(RawContinuation),
    /// A promise: only a call from outside can end it.
    Missing,
}

/// What a task is made from. It owns nothing until a task has taken it over.
#[derive(Clone, Copy)]
pub struct Work {
    pub(super) body: Body,
    pub(super) ctx: Pointer,
    pub(super) drop_ctx: Option<RawRunnable>,
    pub(super) drop_result: Option<RawRunnable>,
}

impl Work {
    pub const PROMISE: Work =
        Work { body: Body::Missing, ctx: Pointer::NULL, drop_ctx: None, drop_result: None };

    /// # Safety
    /// On any thread, `body` may be called with `ctx`, then `drop_ctx` once, and `drop_result` once with each
    /// result. At most one task takes the value over.
    #[inline]
    pub unsafe fn new(
        body: Body,
        ctx: *mut c_void,
        drop_ctx: Option<RawRunnable>,
        drop_result: Option<RawRunnable>,
    ) -> Work {
        Work { body, ctx: Pointer(ctx), drop_ctx, drop_result }
    }

    /// The library's own work. The caller passes it to a task, or calls [`Work::discard`].
    pub(super) fn of_closure<F>(local: &Local, closure: F, drop_result: Option<RawRunnable>) -> Result<Work>
    where
        F: FnMut(&mut Pointer) -> c_int + Send + 'static,
    {
        unsafe extern "C" fn call<F: FnMut(&mut Pointer) -> c_int>(
            f: *mut c_void,
            out: *mut *mut c_void,
        ) -> c_int {
            // SAFETY: `f` is allocated below, used by one claimant at a time, and `out` is that one's own.
            unsafe { (*f.cast::<F>())(&mut *out.cast()) }
        }
        unsafe extern "C" fn free<F>(f: *mut c_void) {
            // SAFETY: `f` is allocated below, and a context is dropped once.
            drop(Local::with(|local| unsafe { spare::take(local, NonNull::new_unchecked(f.cast::<F>())) }));
        }
        let ctx = Pointer(spare::put(local, || closure)?.as_ptr().cast());
        Ok(Work { body: Body::Callable(call::<F>), ctx, drop_ctx: Some(free::<F>), drop_result })
    }

    /// Drops the context.
    #[inline]
    pub fn discard(&self) {
        drop(Context { pointer: self.ctx, drop: self.drop_ctx });
    }
}
