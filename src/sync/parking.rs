//! When a thread may sleep in parking_lot's process-wide table.
//!
//! The table has two faults for a library in someone else's process. A thread's first visit allocates, and aborts if it
//! cannot. And it has no fork handler, so a child can inherit it locked, or with dead threads in its queues. A thread
//! that must stay out of it sleeps by the clock instead.
#![allow(unsafe_code)]

use super::spin::Backoff;
use super::{Relaxed, SeqCst, ThreadKey};
use crate::sys::memory::try_vec;
use parking_lot::{Mutex, MutexGuard};
use parking_lot_core::{DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, FilterOp};
use std::ffi::c_void;
use std::ptr::without_provenance;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Threads that are in the table now.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
/// Whether this process, or an ancestor, was forked while a thread was inside.
static IS_DAMAGED: AtomicBool = AtomicBool::new(false);

/// Null, or one of the two values below.
static THREAD_STATE: ThreadKey = ThreadKey::new();
const HAS_VISITED: usize = 1;
const IS_EXITING: usize = 2;

/// Live threads that have visited. The table grows to at most six buckets of 64 bytes for each.
static VISITORS: AtomicUsize = AtomicUsize::new(0);
const TABLE_BYTES_PER_VISITOR: usize = 6 * 64;
/// Far more than a thread's own entry and its thread-local storage take.
const MARGIN: usize = 64 << 10;

pub fn set_up() -> bool {
    unsafe extern "C" fn at_thread_exit(state: *mut c_void) {
        if state.addr() == HAS_VISITED {
            VISITORS.fetch_sub(1, Relaxed);
        }
    }
    THREAD_STATE.create(at_thread_exit)
}

pub fn in_forked_child() {
    super::short_lock::in_forked_child();
    if INSIDE.load(SeqCst) > 0 {
        IS_DAMAGED.store(true, Relaxed);
    }
}

/// Keeps the calling thread from a first visit. Its thread-locals are gone, so that visit's entry would leak.
pub fn thread_is_exiting() {
    if THREAD_STATE.get().is_null() {
        THREAD_STATE.set(without_provenance(IS_EXITING));
    }
}

pub(super) fn may_enter() -> bool {
    if IS_DAMAGED.load(Relaxed) {
        return false;
    }
    match THREAD_STATE.get().addr() {
        HAS_VISITED => true,
        IS_EXITING => false,
        _ => prepare_first_visit(),
    }
}

/// Takes and frees more memory than the visit can need, so that the allocator has it at hand.
fn prepare_first_visit() -> bool {
    let bytes = MARGIN + TABLE_BYTES_PER_VISITOR * VISITORS.load(Relaxed);
    let Ok(memory) = std::hint::black_box(try_vec::<u8>(bytes)) else {
        return false;
    };
    if !THREAD_STATE.set(without_provenance(HAS_VISITED)) {
        return false;
    }
    drop(memory);
    VISITORS.fetch_add(1, Relaxed);
    // The visit is made at once, while the memory is there. It does not sleep.
    // SAFETY: the key is the address of a static of this file, and no callback panics or uses the table.
    inside_table(|| unsafe {
        parking_lot_core::park(
            (&raw const VISITORS).addr(),
            || false,
            || (),
            |_, _| (),
            DEFAULT_PARK_TOKEN,
            None,
        )
    });
    true
}

/// Runs `code`, which uses the table, so that a child forked meanwhile knows.
pub(super) fn inside_table<R>(code: impl FnOnce() -> R) -> R {
    INSIDE.fetch_add(1, SeqCst);
    let result = code();
    INSIDE.fetch_sub(1, SeqCst);
    result
}

#[cold]
pub fn lock_contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let mut backoff = Backoff::default();
    loop {
        if backoff.would_sleep() && may_enter() {
            return inside_table(|| lock_in_table(mutex));
        }
        backoff.pause();
        if let Some(guard) = mutex.try_lock() {
            return guard;
        }
    }
}

fn lock_in_table<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let guard = mutex.lock();
    // The thread that woke this one is not counted, and may still hold the mutex's bucket. Passing through the bucket
    // waits for it.
    // SAFETY: the raw mutex only gives its address, which is its key in the table, and no thread is unparked.
    unsafe {
        let key = std::ptr::from_ref(mutex.raw()).addr();
        parking_lot_core::unpark_filter(key, |_| FilterOp::Stop, |_| DEFAULT_UNPARK_TOKEN);
    }
    guard
}
