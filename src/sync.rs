//! Synchronisation primitives, and the one switch between the real ones and loom's.

pub mod fork;
mod lock;
mod parker;
pub mod ring;
mod shared;
pub mod spin;
pub mod table;

pub use lock::{Guard, Lock};
pub use parker::Parker;
pub use shared::Shared;
pub use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

#[cfg(not(loom))]
pub use {
    crate::sys::clock::now,
    crate::sys::process::ThreadKey,
    crate::sys::thread::{JoinHandle, spawn},
    std::sync::{Condvar, Mutex, atomic},
    std::thread::yield_now,
};

#[cfg(loom)]
pub mod model;
#[cfg(loom)]
pub use {
    loom::sync::{Condvar, Mutex, atomic},
    loom::thread::yield_now,
    model::{JoinHandle, ThreadKey, now, spawn},
};
