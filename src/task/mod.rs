//! FutureTask: a body that runs at most once, its outcome, and those who wait for it.
//!
//! A task is one cell of memory, named by a [`Task`]. Who may touch which part of it:
//!
//! 1. `state` changes only through the transitions in `state.rs`.
//! 2. A cell is in use while it has a handle or its body is not over. Whoever ends the last of those two
//!    recycles it. Its memory stays readable for ever, so a stale [`Task`] fails on the generation.
//! 3. The body and its context belong to whoever holds the [`Claim`]; there is at most one.
//! 4. The outcome shares its memory with the body. It is written only by the thread that entered COMPLETING,
//!    so a reader of the body looks *afterwards* whether the task is still NEW.
//! 5. The listeners belong to whoever has locked `state`, and nobody else changes that meanwhile.
//!    Leaving NEW takes that lock until the outcome is published, unless user code runs in between.
//! 6. A queued task has a [`Home`], which cannot go away until it has been told that the task left.
//! 7. A cancel's interrupt is a bit in the task's own `state`, not in a thread, so it can reach no other task.

mod backlog;
mod cell;
mod claim;
mod continuation;
mod control;
mod frame;
mod handle;
mod help;
mod home;
mod interrupt;
mod job;
mod listeners;
mod local;
mod outcome;
mod parcel;
mod signal;
#[cfg_attr(loom, path = "slab_model.rs")]
mod slab;
mod sources;
pub mod spare;
mod state;
mod thread;
mod wait;
mod work;

#[cfg(all(test, loom))]
mod models;

pub use backlog::{Backlog, Entry};
pub use cell::Task;
pub use claim::{Aftermath, Claim};
pub use frame::{Role, Scope, StopSignal};
pub use handle::Handle;
pub use home::{Exit, Home, HomeId, Worker};
pub use job::{Job, Offer, Ready};
pub use listeners::Listener;
pub use local::{Local, Provision};
pub use outcome::{FailureHook, Outcome, Progress};
pub use signal::Signal;
pub use thread::{Thread, ThreadRef};
pub use wait::Patience;
pub use work::{Body, Context, Hook, Pointer, Runnable, Work};
