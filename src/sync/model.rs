//! Threads and time under loom, which has no clock: a timed sleep ends at once, at its deadline.

use crate::error::Result;
use std::cell::Cell;
use std::ffi::c_void;

const STACK: usize = 1 << 14;

loom::thread_local!(static CLOCK: Cell<u64> = Cell::new(1));

pub fn now() -> u64 {
    CLOCK.with(Cell::get)
}

pub fn sleep_until(deadline: u64) {
    CLOCK.with(|clock| clock.set(deadline));
}

loom::thread_local!(static POINTER: Cell<*mut c_void> = Cell::new(std::ptr::null_mut()));

pub struct ThreadKey;

impl ThreadKey {
    pub const fn new() -> ThreadKey {
        ThreadKey
    }

    pub fn get(&self) -> *mut c_void {
        POINTER.with(Cell::get)
    }

    pub fn set(&self, pointer: *const c_void) -> bool {
        POINTER.with(|slot| slot.set(pointer.cast_mut()));
        true
    }
}

pub struct JoinHandle(loom::thread::JoinHandle<()>);

impl JoinHandle {
    pub fn join(self) {
        self.0.join().unwrap();
    }
}

pub fn spawn(_stack_size: usize, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle> {
    Ok(JoinHandle(loom::thread::Builder::new().stack_size(STACK).spawn(body).unwrap()))
}

/// Runs `model` under every schedule with at most this many preemptions.
pub fn check(preemptions: usize, model: impl Fn() + Send + Sync + Copy + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 20_000;
    // Loom's first thread has too small a stack for the real code.
    builder.check(move || {
        super::slab::reset();
        spawn(0, model).unwrap().join();
    });
}

/// Starts `body`, and returns what joins it.
pub fn in_parallel<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> impl FnOnce() -> T {
    let thread = loom::thread::Builder::new().stack_size(STACK).spawn(body).unwrap();
    || thread.join().unwrap()
}

/// Relaxed, so that a model which reads the right count has shown that the write was made visible.
#[derive(Clone, Default)]
pub struct Count(std::sync::Arc<loom::sync::atomic::AtomicI32>);

impl Count {
    /// Returns the count before.
    pub fn add(&self) -> i32 {
        self.0.fetch_add(1, super::Relaxed)
    }

    pub fn get(&self) -> i32 {
        self.0.load(super::Relaxed)
    }

    pub fn on_drop(&self) -> impl Send + use<> {
        struct Adder(Count);

        impl Drop for Adder {
            fn drop(&mut self) {
                self.0.add();
            }
        }
        Adder(self.clone())
    }
}
