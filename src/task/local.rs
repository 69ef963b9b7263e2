//! The part of a thread that only it touches. Each call into the library finds it once and passes it down.
#![allow(unsafe_code)]

use super::claim::Deferred;
use super::frame::Frames;
use super::home::Worker;
use super::slab::Cache;
use super::thread::{Thread, ThreadRef};
use crate::error::{Error, Result, Status};
use crate::sync::ThreadKey;
use crate::sync::spin::{Backoff, Spinner};
use crate::sys::memory::try_box;
use arrayvec::ArrayString;
use std::cell::{Cell, RefCell};
use std::ptr::{NonNull, null, without_provenance};
use std::sync::LazyLock;

/// A thread's `Local`, or null, or the last status of a thread that could not have one.
static KEY: ThreadKey = ThreadKey::new();
const HIGHEST_STATUS: usize = Status::Internal as usize;

/// Stands in for the record of any thread that could not have one. Nobody sleeps on it.
static NOBODY: LazyLock<Thread> = LazyLock::new(Thread::default);

pub struct Local {
    pub thread: &'static Thread,
    pub last_error: Cell<Option<Error>>,
    pub message: RefCell<ArrayString<256>>,
    pub(super) frames: Frames,
    pub(super) cells: Cache,
    pub(super) spinner: Spinner,
    pub(super) deferred: Deferred,
    worker: Cell<Option<NonNull<dyn Worker>>>,
}

/// A `Local` made ahead for a thread that is about to start, so that the thread cannot lack one.
pub struct Provision(Box<Local>);

// SAFETY: it is unused, so it points to nothing on any thread's stack.
unsafe impl Send for Provision {}

impl Provision {
    pub fn new() -> Result<Provision> {
        let thread = Thread::acquire()?;
        Ok(Provision(try_box(|| Local::new(thread)).inspect_err(|_| thread.retire())?))
    }

    pub fn thread(&self) -> &'static Thread {
        self.0.thread
    }

    /// Makes it the calling thread's until that ends.
    pub fn install(self) {
        let local = Box::into_raw(self.0);
        let mut backoff = Backoff::default();
        while !KEY.set(local.cast()) {
            backoff.pause();
        }
    }
}

impl Local {
    fn new(thread: &'static Thread) -> Local {
        Local {
            thread,
            last_error: Cell::new(None),
            message: RefCell::default(),
            frames: Frames::new(),
            cells: Cache::default(),
            spinner: Spinner::new(),
            deferred: Deferred::default(),
            worker: Cell::new(None),
        }
    }

    /// Never fails: without memory, a temporary one serves for this call.
    #[inline]
    pub fn with<R>(action: impl FnOnce(&Local) -> R) -> R {
        let local = KEY.get();
        if local.addr() > HIGHEST_STATUS {
            // SAFETY: it is this thread's, and lives until the thread ends or an enclosing call returns.
            action(unsafe { &*local.cast() })
        } else {
            Local::with_first(local.addr(), action)
        }
    }

    #[cold]
    #[inline(never)]
    fn with_first<R>(last_status: usize, action: impl FnOnce(&Local) -> R) -> R {
        let (mut action, mut result) = (Some(action), None);
        Local::attach(last_status, &mut |local| result = action.take().map(|action| action(local)));
        result.expect("the action has run")
    }

    fn attach(last_status: usize, action: &mut dyn FnMut(&Local)) {
        let lost_message = &"there was no memory for this thread's message";
        let last_error = Status::from_code(last_status as i32).map(|status| Error::new(status, lost_message, &[]));
        let is_set_up = process::set_up();
        if let Some(Ok(Provision(local))) = is_set_up.then(Provision::new) {
            if KEY.set((&raw const *local).cast()) {
                local.last_error.set(last_error);
                return action(Box::leak(local));
            }
        }
        let stand_in = Local::new(&NOBODY);
        stand_in.last_error.set(if is_set_up { last_error } else { Some(Error::NO_MEMORY) });
        let _lease = Lease(&stand_in);
        KEY.set((&raw const stand_in).cast());
        action(&stand_in);

        struct Lease<'a>(&'a Local);

        impl Drop for Lease<'_> {
            fn drop(&mut self) {
                KEY.set(self.0.last_error.get().map_or(null(), |error| without_provenance(error.status as usize)));
            }
        }
    }

    /// Fails for a stand-in, which cannot be woken or interrupted.
    pub fn require_own_thread(&self) -> Result {
        if !cfg!(loom) && std::ptr::eq(self.thread, &*NOBODY) { Err(Error::NO_MEMORY) } else { Ok(()) }
    }

    pub fn thread_ref(&self) -> Result<ThreadRef> {
        self.require_own_thread().map(|()| ThreadRef::of(self.thread))
    }

    /// The worker that this thread is, if any.
    #[inline]
    pub fn worker(&self) -> Option<&dyn Worker> {
        // SAFETY: `serve_as` outlasts every call made inside it.
        self.worker.get().map(|worker| unsafe { worker.as_ref() })
    }

    pub fn serve_as(&self, worker: &(dyn Worker + 'static), life: impl FnOnce()) {
        struct Service<'a>(&'a Local);

        impl Drop for Service<'_> {
            fn drop(&mut self) {
                self.0.worker.set(None);
            }
        }
        self.worker.set(Some(NonNull::from(worker)));
        let _service = Service(self);
        life();
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if self.require_own_thread().is_ok() {
            self.end_handlers();
            self.thread.retire();
        }
    }
}

#[cfg(not(loom))]
mod process {
    use super::{HIGHEST_STATUS, KEY, Local, Thread};
    use crate::sync::fork;
    use crate::sys::process::{SetUp, on_fork};
    use std::ffi::c_void;

    static SET_UP: SetUp = SetUp::new();

    pub fn set_up() -> bool {
        SET_UP.ensure(|| {
            crate::sys::sanitizer::detect();
            std::sync::LazyLock::force(&super::NOBODY);
            KEY.create(at_thread_exit) && on_fork(fork::before, fork::in_parent, in_child)
        })
    }

    unsafe extern "C" fn at_thread_exit(local: *mut c_void) {
        if local.addr() > HIGHEST_STATUS {
            // SAFETY: this is the box that the key held, and no call on this thread is using it.
            drop(unsafe { Box::from_raw(local.cast::<Local>()) });
        }
    }

    extern "C" fn in_child() {
        SET_UP.mark_done();
        fork::in_child();
        crate::task::slab::abandon_after_fork();
        Thread::abandon_spares_after_fork();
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
