//! The part of a thread that only it touches. Each call into the library finds it once and passes it down.
#![allow(unsafe_code)]

use super::claim::Deferred;
use super::frame::Frames;
use super::home::{HomeId, Worker};
use super::slab::Cache;
use super::thread::{Thread, ThreadRef};
use crate::error::{Error, Result, Status};
use crate::sync::ThreadKey;
use crate::sync::spin::{Backoff, Spinner};
use crate::sys::memory::try_box;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null, without_provenance};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A thread's `Local`, or null, or the last status of a thread that could not have one.
static KEY: ThreadKey = ThreadKey::new();
const HIGHEST_STATUS: usize = Status::Internal as usize;

/// Stands in for the record of any thread that could not have one. Nobody sleeps on it.
static NOBODY: LazyLock<Thread> = LazyLock::new(Thread::default);

/// The golden ratio, whose multiples are spread evenly however they are sampled.
const DICE_STEP: u32 = 0x9e37_79b9;
static SEED: AtomicU32 = AtomicU32::new(0);

pub struct Local {
    pub thread: &'static Thread,
    pub last_error: Cell<Option<Error>>,
    pub message: RefCell<String>,
    pub(super) frames: Frames,
    pub(super) cells: Cache,
    pub(super) spinner: Spinner,
    pub(super) deferred: Deferred,
    dice: Cell<u32>,
    employment: Cell<Option<(HomeId, NonNull<dyn Worker>)>>,
}

/// A `Local` made ahead for a thread that is about to start, so that the thread cannot lack one.
pub struct Provision(Box<Local>);

// SAFETY: it is unused, so it points to nothing on any thread's stack.
unsafe impl Send for Provision {}

impl Provision {
    pub fn new() -> Result<Provision> {
        let (cells, thread) = (Cache::new()?, Thread::acquire()?);
        Ok(Provision(try_box(|| Local::new(thread, cells)).inspect_err(|_| thread.retire())?))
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

/// Serves a thread for one call. Only the status of its last error outlasts it.
pub struct StandIn(ManuallyDrop<Local>);

impl Drop for StandIn {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        KEY.set(self.0.last_error.get().map_or(null(), |error| without_provenance(error.status as usize)));
        // SAFETY: it is not used again. Dropping it here keeps that code out of every export.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

impl Local {
    fn new(thread: &'static Thread, cells: Cache) -> Local {
        Local {
            thread,
            last_error: Cell::new(None),
            message: RefCell::default(),
            frames: Frames::new(),
            cells,
            spinner: Spinner::default(),
            deferred: Deferred::default(),
            dice: Cell::new(if cfg!(loom) { u32::MAX } else { SEED.fetch_add(DICE_STEP, Relaxed) }),
            employment: Cell::new(None),
        }
    }

    /// Never fails: without memory, a temporary one serves for this call.
    #[inline(always)]
    pub fn with<R>(action: impl FnOnce(&Local) -> R) -> R {
        action(Local::current(&mut None))
    }

    /// As [`Local::with`]. The temporary one, if needed, is put in `room`.
    #[inline(always)]
    pub fn current(room: &mut Option<StandIn>) -> &Local {
        let local = KEY.get();
        if local.addr() > HIGHEST_STATUS {
            // SAFETY: it is this thread's, and lives until the thread ends or an enclosing call returns.
            unsafe { &*local.cast() }
        } else {
            Local::attach(local.addr(), room)
        }
    }

    #[cold]
    #[inline(never)]
    fn attach(last_status: usize, room: &mut Option<StandIn>) -> &Local {
        let lost_message = &"there was no memory for this thread's message";
        let last_error =
            Status::from_code(last_status as i32).map(|status| Error::new(status, lost_message, &[]));
        let is_set_up = process::set_up();
        if let Some(Ok(Provision(local))) = is_set_up.then(Provision::new) {
            if KEY.set((&raw const *local).cast()) {
                local.last_error.set(last_error);
                return Box::leak(local);
            }
        }
        let local = &*room.insert(StandIn(ManuallyDrop::new(Local::new(&NOBODY, Cache::default())))).0;
        local.last_error.set(if is_set_up { last_error } else { Some(Error::NO_MEMORY) });
        KEY.set(std::ptr::from_ref(local).cast());
        local
    }

    #[inline]
    pub(super) fn roll_dice(&self) -> u32 {
        self.dice.replace(self.dice.get().wrapping_add(DICE_STEP))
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
        self.employment.get().map(|(_, worker)| unsafe { worker.as_ref() })
    }

    /// The home that this thread is a worker of, if any.
    #[inline]
    pub fn employer(&self) -> Option<HomeId> {
        self.employment.get().map(|(home, _)| home)
    }

    #[inline]
    pub fn worker_of(&self, home: HomeId) -> Option<&dyn Worker> {
        self.worker().filter(|_| self.employer() == Some(home))
    }

    pub fn serve_as(&self, home: HomeId, worker: &(dyn Worker + 'static), life: impl FnOnce()) {
        struct Service<'a>(&'a Local);

        impl Drop for Service<'_> {
            fn drop(&mut self) {
                self.0.employment.set(None);
            }
        }
        self.employment.set(Some((home, NonNull::from(worker))));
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

    // Registering first means that the host's own fork handlers run outside ours, and may call the library.
    crate::sys::at_load!(|| _ = set_up());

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
