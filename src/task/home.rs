//! All that a task knows of pools.

use super::cell::Task;
use super::job::Offer;
use super::local::Local;
use crate::error::Result;
use crate::sync::table::{Pin, Table, Token};
use std::num::NonZeroU64;

/// How a task stopped being a pool's concern.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Completed,
    Failed,
    Cancelled,
    /// Somebody took it away to run it.
    Returned,
}

/// The owner of a queue.
pub trait Home: Send + Sync {
    /// Says that somebody else claimed one of its queued tasks. Its entry is dead from then on.
    fn withdraw(&self, local: &Local, exit: Exit);
}

/// A thread that serves a [`Home`].
pub trait Worker {
    fn index(&self) -> usize;

    /// Runs a task of its own home if that is still queued. Fails if the stack has no room for it.
    fn help(&self, local: &Local, task: Task) -> Result;

    /// Fails if the stack has no room for one more task.
    fn check_stack(&self) -> Result;

    /// Whether another worker is about to take a task from the queue.
    fn has_free_peers(&self) -> bool;

    fn name_task(&self, name: &[u8]);

    /// Queues a task with its own home, if it has a way that touches nothing shared.
    fn stage(&self, offer: Offer) -> bool;
}

static HOMES: Table<Box<dyn Home>> = Table::new();

/// Names a home. A cell has room only for the index, which is enough while its task is queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HomeId(NonZeroU64);

impl HomeId {
    /// No table issues it.
    pub(super) const NOWHERE: HomeId = HomeId(NonZeroU64::MIN);

    fn of(token: Token) -> HomeId {
        HomeId(NonZeroU64::new(token.0).expect("no table issues index 0"))
    }

    #[inline]
    fn token(self) -> Token {
        Token(self.0.get())
    }

    pub fn register(make: impl FnOnce(HomeId) -> Result<Box<dyn Home>>) -> Result {
        HOMES.insert(|token| make(HomeId::of(token))).map(drop)
    }

    /// For a home that has no task left.
    pub fn unregister(self) {
        HOMES.pin(self.token()).inspect(|home| _ = home.remove());
    }

    /// Never 0.
    #[inline]
    pub fn index(self) -> u32 {
        self.token().index()
    }

    /// The home of a task that has left its queue and has yet to say so.
    pub(super) fn find(index: u32) -> Option<(HomeId, Pin<'static, Box<dyn Home>>)> {
        let token = HOMES.token_at(index)?;
        Some((HomeId::of(token), HOMES.pin(token)?))
    }
}
