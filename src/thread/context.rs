//! The part of a thread that only it touches. Each call into the library finds it once and passes it down.
#![allow(unsafe_code)]

use super::blocking::Deferred;
use super::frame::Frames;
use super::record::{OwnedThread, Thread, ThreadRef};
use super::stack::StackBounds;
use crate::error::{Error, Result, Status};
use crate::sync::ThreadKey;
use crate::sync::slab::Cache;
use crate::sync::spin::{Backoff, Spinner};
use crate::sync::table::Token;
use crate::sys::memory::try_box;
use std::cell::{Cell, RefCell};
use std::ptr::{null, without_provenance};
use std::sync::LazyLock;

/// A thread's context, or null, or the last status of a thread that could not have one.
static KEY: ThreadKey = ThreadKey::new();
const HIGHEST_STATUS: usize = Status::Internal as usize;

/// Stands in for the record of any thread that could not have one. Nobody sleeps on it.
static NOBODY: LazyLock<Thread> = LazyLock::new(Thread::default);

pub struct ThreadContext {
    pub thread: &'static Thread,
    pub(super) frames: Frames,
    pub(super) stack: StackBounds,
    /// The worker or spare that this thread is.
    pub worker: Attachment,
    /// Where the thread puts its forks, and the pool that this is for.
    pub forker: Attachment,
    pub forker_pool: Cell<Token>,
    /// The pool whose queue the thread is emptying after a stop.
    pub emptying: Attachment,
    pub spinner: Spinner,
    pub last_error: Cell<Option<Error>>,
    pub message: RefCell<String>,
    pub(super) deferred: Deferred,
    pub task_cache: Cache,
    pub(super) small_box_cache: Cache,
    pub queue_block_cache: Cache,
    pub group_cache: Cache,
    record: Option<OwnedThread>,
}

/// A pointer that a higher layer keeps with the thread. That layer knows its type, and clears it in time.
pub type Attachment = Cell<*const ()>;

/// A context made ahead for a thread that is about to start, so that the thread cannot lack one.
pub struct Preallocated(Box<ThreadContext>);

// SAFETY: it is unused, so it points to nothing on any thread's stack.
unsafe impl Send for Preallocated {}

impl Preallocated {
    pub fn new() -> Result<Preallocated> {
        let record = OwnedThread::acquire()?;
        Ok(Preallocated(try_box(|| ThreadContext::new(Some(record)))?))
    }

    pub fn thread(&self) -> &'static Thread {
        self.0.thread
    }

    /// Makes it the calling thread's until that ends.
    pub fn install(self) {
        let context = Box::into_raw(self.0);
        let mut backoff = Backoff::default();
        while !KEY.set(context.cast()) {
            backoff.pause();
        }
    }
}

impl ThreadContext {
    fn new(record: Option<OwnedThread>) -> ThreadContext {
        let thread = record.as_ref().map_or_else(|| &*NOBODY, OwnedThread::get);
        ThreadContext {
            thread,
            frames: Frames::new(thread),
            stack: StackBounds::default(),
            worker: Cell::new(null()),
            forker: Cell::new(null()),
            forker_pool: Cell::new(Token::NONE),
            emptying: Cell::new(null()),
            spinner: Spinner::hopeful(),
            last_error: Cell::new(None),
            message: RefCell::default(),
            deferred: Deferred::default(),
            task_cache: Cache::new(),
            small_box_cache: Cache::new(),
            queue_block_cache: Cache::new(),
            group_cache: Cache::new(),
            record,
        }
    }

    /// Calls `action` with the calling thread's context. Without memory for one, a temporary one serves for this call.
    #[inline(always)]
    pub fn with<R>(action: impl FnOnce(&ThreadContext) -> R) -> R {
        match ThreadContext::existing() {
            Some(cx) => action(cx),
            None => ThreadContext::with_new(action),
        }
    }

    /// The calling thread's context, if it has called the library before. It must not be kept past the call.
    #[inline(always)]
    pub fn existing<'a>() -> Option<&'a ThreadContext> {
        let context = KEY.get();
        // SAFETY: it is this thread's, and lives until the thread ends or an enclosing call returns.
        (context.addr() > HIGHEST_STATUS).then(|| unsafe { &*context.cast() })
    }

    #[cold]
    #[inline(never)]
    fn with_new<R>(action: impl FnOnce(&ThreadContext) -> R) -> R {
        let mut action = Some(action);
        let mut result = None;
        ThreadContext::attach(&mut |cx| result = action.take().map(|action| action(cx)));
        result.expect("the action has been called")
    }

    fn attach(action: &mut dyn FnMut(&ThreadContext)) {
        let lost_message = &"there was no memory for this thread's message";
        let last_status = Status::from_code(KEY.get().addr() as i32);
        let last_error = last_status.map(|status| Error::new(status, lost_message, &[]));
        if !process::set_up() {
            return ThreadContext::stand_in(Some(Error::NO_MEMORY), action);
        }
        match Preallocated::new() {
            Ok(Preallocated(context)) if KEY.set((&raw const *context).cast()) => {
                context.last_error.set(last_error);
                action(Box::leak(context));
            }
            _ => ThreadContext::stand_in(last_error, action),
        }
    }

    /// Serves a thread for one call. Only the status of its last error outlasts it.
    #[inline(never)]
    fn stand_in(last_error: Option<Error>, action: &mut dyn FnMut(&ThreadContext)) {
        struct StandIn(ThreadContext);

        impl Drop for StandIn {
            fn drop(&mut self) {
                KEY.set(
                    self.0.last_error.get().map_or(null(), |error| without_provenance(error.status as usize)),
                );
            }
        }
        let stand_in = StandIn(ThreadContext::new(None));
        stand_in.0.last_error.set(last_error);
        KEY.set((&raw const stand_in.0).cast());
        action(&stand_in.0);
    }

    /// Fails for a temporary context, whose thread cannot be woken or interrupted.
    pub fn require_own_thread(&self) -> Result {
        if self.record.is_some() { Ok(()) } else { Err(Error::NO_MEMORY) }
    }

    /// For a thread that is about to sleep, and may not use its caches for a long time.
    pub fn trim_caches(&self) {
        for cache in [&self.task_cache, &self.small_box_cache, &self.group_cache] {
            cache.trim();
        }
    }

    pub fn thread_ref(&self) -> Result<ThreadRef> {
        self.require_own_thread()?;
        Ok(ThreadRef::of(self.thread))
    }
}

impl Drop for ThreadContext {
    fn drop(&mut self) {
        self.end_handlers();
    }
}

#[cfg(not(loom))]
mod process {
    use super::{HIGHEST_STATUS, KEY, ThreadContext};
    use crate::sync::{fork, parking, slab};
    use crate::sys::process::{RetryOnce, on_fork};
    use std::ffi::c_void;

    static SET_UP: RetryOnce = RetryOnce::new();

    // Registering first means that the host's own fork handlers run outside ours, and may call the library.
    crate::sys::at_load!(|| _ = set_up());

    pub fn set_up() -> bool {
        SET_UP.ensure(|| {
            crate::sys::sanitizer::detect();
            std::sync::LazyLock::force(&super::NOBODY);
            KEY.create(at_thread_exit)
                && parking::set_up()
                && on_fork(fork::before, fork::in_parent, in_child)
        })
    }

    unsafe extern "C" fn at_thread_exit(context: *mut c_void) {
        if context.addr() > HIGHEST_STATUS {
            parking::thread_is_exiting();
            // SAFETY: this is the box that the key held, and no call on this thread is using it.
            drop(unsafe { Box::from_raw(context.cast::<ThreadContext>()) });
        }
    }

    extern "C" fn in_child() {
        SET_UP.mark_done();
        fork::in_child();
        parking::in_forked_child();
        slab::abandon_after_fork();
        // The thread starts afresh: it is no worker and runs no task here.
        KEY.set(std::ptr::null());
    }
}

#[cfg(loom)]
mod process {
    pub fn set_up() -> bool {
        true
    }
}
