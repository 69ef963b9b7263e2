//! Starting and joining threads. `std::thread` aborts when it cannot allocate, and has its own stack size.

use super::cpus::CpuSet;
use super::memory::try_box;
use super::{errno, os};
use crate::error::{Result, error};
use arrayvec::ArrayString;
use std::ffi::{CStr, c_void};
use std::fmt::Write;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

pub use os::stack;

/// What a thread would otherwise inherit from whichever thread happens to start it.
#[derive(Clone, Copy)]
pub struct Environment {
    signals: libc::sigset_t,
    affinity: Option<CpuSet>,
    nice: Option<i32>,
}

impl Environment {
    /// That of the calling thread, but for the given changes. Fails if the system would refuse them.
    pub fn capture(affinity: Option<CpuSet>, nice: Option<i32>, block_signals: bool) -> Result<Environment> {
        if let Some(set) = affinity {
            let refused = |code| error!(Invalid, "affinity names no CPU that may be used (error {})", code);
            try_on_a_thread(move || os::set_affinity(&set))?.map_err(refused)?;
        }
        if let Some(level) = nice {
            let refused = |code| error!(Invalid, "nice level {i} is not permitted (error {})", level, code);
            try_on_a_thread(move || os::set_nice(level))?.map_err(refused)?;
        }
        Ok(Environment {
            signals: if block_signals { asynchronous_signals() } else { swap_signal_mask(None) },
            affinity: affinity.or_else(os::affinity),
            nice: nice.or_else(os::nice),
        })
    }

    /// How many CPUs its threads may run on.
    pub fn cpus(&self) -> usize {
        self.affinity.map_or_else(super::cpus::allowed, |set| set.count())
    }

    /// Gives it to the calling thread. A CPU or a privilege that has gone since is done without.
    pub fn adopt(&self, name: std::fmt::Arguments<'_>) {
        self.affinity.as_ref().map(os::set_affinity);
        self.nice.map(os::set_nice);
        let mut text = ArrayString::<64>::new();
        if write!(text, "{name}\0").is_ok() {
            os::set_name(CStr::from_bytes_until_nul(text.as_bytes()).unwrap_or_default());
        }
        swap_signal_mask(Some(&self.signals));
    }
}

/// Only the kernel knows what it permits, and a nice level cannot be taken back. The inner error is `errno`.
fn try_on_a_thread(change: impl FnOnce() -> bool + Send) -> Result<std::result::Result<(), i32>> {
    let code = AtomicI32::new(-1);
    let attempt = || code.store(if change() { 0 } else { errno().max(1) }, Relaxed);
    // SAFETY: the thread is joined before what it borrows goes away.
    unsafe { spawn_unchecked(0, attempt) }?.join();
    Ok(match code.into_inner() {
        0 => Ok(()),
        code => Err(code),
    })
}

/// All signals but those that a thread raises by its own fault, which must stay deliverable.
fn asynchronous_signals() -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigfillset` initialises the set.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigdelset(set.as_mut_ptr(), fault);
        }
        set.assume_init()
    }
}

fn swap_signal_mask(new: Option<&libc::sigset_t>) -> libc::sigset_t {
    let mut old = MaybeUninit::zeroed();
    // SAFETY: `new` is a set or null, and `old` is writable.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, new.map_or(std::ptr::null(), |set| set), old.as_mut_ptr());
        old.assume_init()
    }
}

/// Dropping it detaches the thread.
pub struct JoinHandle(libc::pthread_t);

impl JoinHandle {
    /// Waits for the thread to end, unless it is the calling one.
    pub fn join(self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe {
            if libc::pthread_equal(self.0, libc::pthread_self()) == 0 {
                libc::pthread_join(ManuallyDrop::new(self).0, null_mut());
            }
        }
    }
}

impl Drop for JoinHandle {
    fn drop(&mut self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.0) };
    }
}

/// Starts a thread with signals blocked, until it adopts an [`Environment`]. A size of 0 is the system's.
pub fn spawn(stack_size: usize, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle> {
    // SAFETY: `body` borrows nothing.
    unsafe { spawn_unchecked(stack_size, body) }
}

/// # Safety
/// What `body` borrows outlives the thread.
unsafe fn spawn_unchecked<F: FnOnce() + Send>(stack_size: usize, body: F) -> Result<JoinHandle> {
    extern "C" fn start<F: FnOnce()>(body: *mut c_void) -> *mut c_void {
        // SAFETY: this is the box made below, and the thread is its only owner.
        let body = unsafe { Box::from_raw(body.cast::<F>()) };
        // A panic is a bug here, but no reason to end the host.
        let _ = catch_unwind(AssertUnwindSafe(body));
        null_mut()
    }
    let body = Box::into_raw(try_box(|| body)?);
    let (mut thread, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let signals = swap_signal_mask(Some(&asynchronous_signals()));
    // SAFETY: the attributes are initialised before use. The box goes to the thread, or comes back here.
    unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        if stack_size != 0 {
            let rounded = stack_size.next_multiple_of(super::memory::page_size());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), rounded.max(libc::PTHREAD_STACK_MIN));
        }
        let code = libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), start::<F>, body.cast());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        swap_signal_mask(Some(&signals));
        if code != 0 {
            drop(Box::from_raw(body));
            return Err(error!(
                NoResources,
                "no thread could start: pthread_create failed with error {}", code
            ));
        }
        Ok(JoinHandle(thread.assume_init()))
    }
}
