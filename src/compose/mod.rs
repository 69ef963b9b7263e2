//! Layers over tasks and pools. A pool that does not use one pays nothing for it.

mod chain;
mod group;
mod members;
mod parallel;
mod scheduler;
mod timetable;

#[cfg(all(test, loom))]
mod models;

pub use chain::{all_of, any_of, then};
pub use group::Group;
pub use members::Endings;
pub use parallel::parallel_for;
pub use scheduler::Scheduler;
pub use timetable::Repeat;
