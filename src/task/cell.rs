//! The 64 bytes of a task. The rules for them are in the module above.
#![allow(unsafe_code)]

use super::continuation;
use super::home::HomeId;
use super::listeners::{Listeners, Node};
use super::local::Local;
use super::outcome::{FailureHook, Outcome};
use super::slab;
use super::state::{Phase, Snapshot, Stage, State};
use super::thread::Thread;
use super::work::{Body, Context, Pointer, RawCallable, RawContinuation, RawRunnable, Work};
use crate::error::Result;
use crate::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32};
use crate::sync::table::Token;
use crate::sync::{AcqRel, Acquire, Relaxed, Release};
use std::ffi::c_void;
use std::mem::transmute;
use std::ptr::null_mut;

const CALLABLE: i32 = 0;
const RUNNABLE: i32 = 1;
const CONTINUATION: i32 = 2;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Cell {
    /// This and `home` are all that a stale [`Task`] reads, so `spare.rs` leaves them alone.
    pub(super) state: State,
    home: AtomicU32,
    kind_or_error: AtomicI32,
    body_or_result: AtomicPtr<c_void>,
    ctx_or_failure_hook: AtomicPtr<c_void>,
    drop_ctx: AtomicPtr<c_void>,
    drop_result: AtomicPtr<c_void>,
    listeners: AtomicPtr<Node>,
    runner: AtomicPtr<Thread>,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Cell>() == 64);

/// Names a task without keeping it. Only those methods that say so may be called without a handle or claim.
#[derive(Clone, Copy)]
pub struct Task {
    cell: &'static Cell,
    token: Token,
}

impl PartialEq for Task {
    fn eq(&self, other: &Task) -> bool {
        self.token == other.token
    }
}

#[inline]
fn erase(function: Option<RawRunnable>) -> *mut c_void {
    function.map_or(null_mut(), |function| function as *mut c_void)
}

#[inline]
fn load_function(slot: &AtomicPtr<c_void>) -> Option<RawRunnable> {
    // SAFETY: `erase` made it.
    unsafe { transmute::<*mut c_void, Option<RawRunnable>>(slot.load(Relaxed)) }
}

impl Task {
    /// A new task with one handle, which the caller owns.
    #[inline(always)]
    pub(super) fn create(local: &Local, work: Work, phase: Phase) -> Result<Task> {
        let (index, cell) = local.cells.take()?;
        let (body, kind) = match work.body {
            Body::Runnable(function) => (function as *mut c_void, RUNNABLE),
            Body::Callable(function) => (function as *mut c_void, CALLABLE),
            Body::Continuation(function) => (function as *mut c_void, CONTINUATION),
            Body::Missing => (null_mut(), CALLABLE),
        };
        cell.body_or_result.store(body, Relaxed);
        cell.kind_or_error.store(kind, Relaxed);
        cell.home.store(0, Relaxed);
        cell.ctx_or_failure_hook.store(work.ctx.0, Relaxed);
        cell.drop_ctx.store(erase(work.drop_ctx), Relaxed);
        cell.drop_result.store(erase(work.drop_result), Relaxed);
        cell.listeners.store(null_mut(), Relaxed);
        cell.runner.store(null_mut(), Relaxed);
        Ok(Task { cell, token: Token::new(index, cell.state.occupy(phase)) })
    }

    /// The task that `token` names or once named.
    #[inline(always)]
    pub fn named(token: Token) -> Option<Task> {
        Some(Task { cell: slab::cell(token.index())?, token })
    }

    /// As [`Task::named`], for a token that the library issued itself.
    #[inline]
    pub fn issued(token: Token) -> Task {
        Task::named(token).expect("a cell is never unmapped")
    }

    /// As [`Task::named`], for a token that is likely to be stale: it leaves alone memory that has been given back.
    #[inline]
    pub fn remembered(token: Token) -> Option<Task> {
        Task::named(token).filter(|_| !slab::is_cold(token.index()))
    }

    #[inline]
    pub fn token(self) -> Token {
        self.token
    }

    #[inline]
    pub(super) fn state(self) -> &'static State {
        &self.cell.state
    }

    /// Starts to fetch the cell that many places on. It may be stale.
    #[inline]
    pub fn prefetch(self, ahead: usize) {
        crate::sys::memory::prefetch(std::ptr::from_ref(self.cell).wrapping_add(ahead));
    }

    /// Whether it was made before this process was forked. It may be stale.
    #[inline]
    pub fn is_inherited(self) -> bool {
        slab::is_inherited(self.token.index())
    }

    /// The body, unless the task has left NEW and an outcome may have taken its place.
    #[inline(always)]
    pub(super) fn body(self) -> Option<Body> {
        let (function, kind) =
            (self.cell.body_or_result.load(Acquire), self.cell.kind_or_error.load(Acquire));
        (self.cell.state.load().stage() == Stage::New).then(|| match kind {
            _ if function.is_null() => Body::Missing,
            // SAFETY: this is the type that `create` erased.
            CALLABLE => Body::Callable(unsafe { transmute::<*mut c_void, RawCallable>(function) }),
            // SAFETY: as above.
            RUNNABLE => Body::Runnable(unsafe { transmute::<*mut c_void, RawRunnable>(function) }),
            // SAFETY: as above.
            _ => Body::Continuation(unsafe { transmute::<*mut c_void, RawContinuation>(function) }),
        })
    }

    /// For the claimant, as are the next four. Returns the body's error code.
    #[inline(always)]
    pub(super) fn call_if_new(self, result: &mut Pointer) -> i32 {
        let ctx = self.cell.ctx_or_failure_hook.load(Relaxed);
        match self.body() {
            Some(Body::Runnable(function)) => {
                // SAFETY: promised to `Work::new`.
                unsafe { function(ctx) };
                0
            }
            // SAFETY: as above.
            Some(Body::Callable(function)) => unsafe { function(ctx, &mut result.0) },
            // SAFETY: these are its body and context.
            Some(Body::Continuation(function)) => unsafe { continuation::call(function, ctx, result) },
            Some(Body::Missing) | None => 0,
        }
    }

    #[inline]
    pub(super) fn has_context_drop(self) -> bool {
        !self.cell.drop_ctx.load(Relaxed).is_null()
    }

    /// Once, before the body is over.
    #[inline(always)]
    pub(super) fn drop_context(self) {
        let ctx = self.forget_context();
        // SAFETY: promised to `Work::new`.
        drop(unsafe { Context::new(ctx, load_function(&self.cell.drop_ctx)) });
    }

    /// Instead of dropping it.
    #[inline(always)]
    pub(super) fn forget_context(self) -> *mut c_void {
        let ctx = self.cell.ctx_or_failure_hook.load(Relaxed);
        self.cell.ctx_or_failure_hook.store(null_mut(), Relaxed);
        ctx
    }

    pub(super) fn context(self) -> *mut c_void {
        self.cell.ctx_or_failure_hook.load(Relaxed)
    }

    /// # Safety
    /// The caller has the lock of a task that is not claimed, and `drop` may be called once with `ctx`.
    #[inline]
    pub(super) unsafe fn swap_context(self, ctx: *mut c_void, drop: RawRunnable) -> Context {
        // SAFETY: promised to `Work::new`.
        let old = unsafe { Context::new(self.forget_context(), load_function(&self.cell.drop_ctx)) };
        self.cell.ctx_or_failure_hook.store(ctx, Relaxed);
        self.cell.drop_ctx.store(erase(Some(drop)), Relaxed);
        old
    }

    /// Once the context has gone.
    pub(super) fn watch_failure(self, hook: &FailureHook) {
        self.cell.ctx_or_failure_hook.store(hook.clone().into_raw(), Relaxed);
    }

    /// For the thread that ends a task whose body will never run.
    pub(super) fn set_drop_result(self, drop: RawRunnable) {
        self.cell.drop_result.store(erase(Some(drop)), Relaxed);
    }

    pub(super) fn drops_result_by(self, drop: RawRunnable) -> bool {
        self.cell.drop_result.load(Relaxed) == erase(Some(drop))
    }

    #[inline]
    pub(super) fn drop_result(self, result: Pointer) {
        drop(self.own(result));
    }

    #[inline(always)]
    fn own(self, result: Pointer) -> Context {
        // SAFETY: promised to `Work::new`; each caller is the last to have this result.
        unsafe {
            Context::new(result.0, load_function(&self.cell.drop_result).filter(|_| result != Pointer::NULL))
        }
    }

    /// For the thread that entered COMPLETING. Returns the stage to publish.
    #[inline(always)]
    pub(super) fn write_outcome(self, result: Pointer, error: i32) -> Stage {
        self.cell.body_or_result.store(result.0, Release);
        self.cell.kind_or_error.store(error, Release);
        if error == 0 { Stage::Normal } else { Stage::Exceptional }
    }

    /// For a task that is NORMAL or EXCEPTIONAL, as is [`Task::read_error`].
    #[inline]
    pub(super) fn read_result(self, take: bool) -> Pointer {
        let slot = &self.cell.body_or_result;
        Pointer(if take { slot.swap(null_mut(), Relaxed) } else { slot.load(Relaxed) })
    }

    pub(super) fn read_error(self) -> i32 {
        self.cell.kind_or_error.load(Relaxed)
    }

    /// Whether it has been handed to `home`. It may be stale.
    #[inline]
    pub fn is_in(self, home: HomeId) -> bool {
        self.home_index() == home.index()
    }

    #[inline]
    pub fn home_index(self) -> u32 {
        self.cell.home.load(Relaxed)
    }

    /// False if it has a home already.
    #[inline]
    pub(super) fn move_in(self, home: HomeId, is_private: bool) -> bool {
        if is_private {
            self.cell.home.store(home.index(), Relaxed);
        }
        is_private || self.cell.home.compare_exchange(0, home.index(), AcqRel, Acquire).is_ok()
    }

    pub(super) fn move_out(self) {
        self.cell.home.store(0, Release);
    }

    #[inline]
    pub(super) fn set_runner(self, thread: &'static Thread) {
        self.cell.runner.store(std::ptr::from_ref(thread).cast_mut(), Release);
    }

    pub(super) fn runner(self) -> Option<&'static Thread> {
        // SAFETY: it is null, or an odd stamp or source, or came from `set_runner`.
        Some(self.cell.runner.load(Acquire))
            .filter(|runner| runner.is_aligned())
            .and_then(|runner| unsafe { runner.as_ref() })
    }

    /// Keeps 63 bits from its submission until it starts, in the place of its runner.
    #[inline]
    pub(super) fn set_stamp(self, stamp: u64, is_private: bool) {
        let stamp = std::ptr::without_provenance_mut((stamp << 1 | 1) as usize);
        if is_private {
            self.cell.runner.store(stamp, Relaxed);
        } else {
            let _ = self.cell.runner.compare_exchange(null_mut(), stamp, Relaxed, Relaxed);
        }
    }

    #[inline]
    pub(super) fn stamp(self) -> Option<u64> {
        Some(self.cell.runner.load(Relaxed).addr() as u64).filter(|bits| bits & 1 == 1).map(|bits| bits >> 1)
    }

    /// The task that a continuation awaits, in the same place until it is fed.
    #[inline]
    pub(super) fn set_source(self, source: Option<Task>) {
        let bits = source.map_or(0, |source| source.token.0 << 1 | 1);
        self.cell.runner.store(std::ptr::without_provenance_mut(bits as usize), Relaxed);
    }

    pub(super) fn source(self) -> Option<Task> {
        Task::named(Token(self.stamp()?))
    }

    /// For the holder of the listeners' lock. Returns also whether any are left.
    pub(super) fn edit_listeners<R>(self, edit: impl FnOnce(&mut Listeners) -> R) -> (R, bool) {
        // SAFETY: rule 5 makes the list ours until it is stored again.
        let mut listeners = unsafe { Listeners::from_raw(self.cell.listeners.load(Relaxed)) };
        let result = edit(&mut listeners);
        let head = listeners.into_raw();
        self.cell.listeners.store(head, Relaxed);
        (result, !head.is_null())
    }

    /// Frees the cell and drops its result. For the thread whose transition left it unused.
    #[inline(always)]
    pub(super) fn recycle(self, local: &Local, last: Snapshot) {
        let has_result = matches!(last.stage(), Stage::Normal | Stage::Exceptional);
        let result = if has_result { self.read_result(false) } else { Pointer::NULL };
        let owned = self.own(result);
        if last.stage() == Stage::Exceptional {
            self.report_if_unread(last, result);
        }
        self.vacate(local);
        drop(owned);
    }

    /// As [`Task::recycle`], for a task that has nothing to drop.
    #[inline(always)]
    pub(super) fn vacate(self, local: &Local) {
        self.cell.state.vacate(self.token.generation().wrapping_add(1));
        local.cells.put(self.token.index());
    }

    /// Drops the result of a task that is done, now rather than at its last release.
    pub fn discard_result(self) {
        if let Some(Outcome::Value(result) | Outcome::Failure { detail: result, .. }) = self.outcome(true) {
            self.drop_result(result);
        }
    }

    /// Whether [`Task::recycle`] would run user code.
    #[inline]
    pub(super) fn recycling_calls_user(self, last: Snapshot) -> bool {
        last.stage() == Stage::Exceptional && !self.cell.ctx_or_failure_hook.load(Relaxed).is_null()
            || load_function(&self.cell.drop_result).is_some()
    }

    #[cold]
    fn report_if_unread(self, last: Snapshot, detail: Pointer) {
        let hook = self.cell.ctx_or_failure_hook.swap(null_mut(), Relaxed);
        if !hook.is_null() {
            // SAFETY: `watch_failure` put this ownership here, and a cell is recycled once.
            let hook = unsafe { FailureHook::from_raw(hook) };
            if !last.was_read() {
                hook((self.read_error(), detail));
            }
        }
    }
}
