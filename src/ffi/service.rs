//! What a `pool_t` stands for: a pool, the pool that replaces it after a fork, or the user's own executor.

use super::boundary::status;
use super::handles::{Kind, Mortal, Stored};
use super::status::pool_status;
use super::types::pool_t;
use crate::compose::Scheduler;
use crate::error::{Result, error};
use crate::executor::{Delegate, Executor, Terms};
use crate::pool::Pool;
use crate::sync::Shared;
use crate::sys::process::SetUp;
use crate::task::{HomeId, Local, Offer};
use std::sync::OnceLock;

pub enum Service {
    Pool(Lineage),
    Delegate(Delegate),
}

pub struct Lineage {
    scheduler: Mortal<Scheduler>,
    succession: SetUp,
    successor: OnceLock<Shared<Lineage>>,
}

impl Lineage {
    pub fn new(make_pool: impl FnOnce() -> Result<Pool>) -> Result<Lineage> {
        Ok(Lineage {
            scheduler: Mortal::new(Scheduler::new(make_pool)?),
            succession: SetUp::new(),
            successor: OnceLock::new(),
        })
    }

    #[inline]
    pub fn current(&self, local: &Local) -> Result<&Scheduler> {
        self.scheduler.get().or_else(|_| self.after_fork(local))
    }

    #[cold]
    fn after_fork(&self, local: &Local) -> Result<&Scheduler> {
        let mut result = Ok(());
        self.succession.ensure(|| {
            let successor =
                Shared::try_new(|| Lineage::new(|| self.scheduler.remains().pool.successor(local)));
            result = successor.map(|successor| _ = self.successor.set(successor));
            result.is_ok()
        });
        result?;
        self.successor.get().expect("it has been set").current(local)
    }
}

impl Service {
    #[inline]
    pub fn scheduler(&self, local: &Local, handle: *mut pool_t) -> Result<&Scheduler> {
        match self {
            Service::Pool(lineage) => lineage.current(local),
            Service::Delegate(_) => {
                Err(error!(Invalid, "pool ({x}) is a wrapped executor, and has no threads", handle.addr()))
            }
        }
    }

    #[inline]
    pub fn home(&self, local: &Local) -> Result<Option<HomeId>> {
        match self {
            Service::Pool(lineage) => Ok(Some(lineage.current(local)?.pool.id())),
            Service::Delegate(_) => Ok(None),
        }
    }

    pub fn parallelism(&self, local: &Local) -> Result<usize> {
        match self {
            Service::Pool(lineage) => Ok(lineage.current(local)?.pool.parallelism()),
            Service::Delegate(_) => Ok(crate::sys::cpus::allowed()),
        }
    }
}

impl Executor for Service {
    #[inline(always)]
    fn execute(&self, local: &Local, offer: Offer) -> Result {
        match self {
            Service::Pool(lineage) => lineage.current(local)?.pool.execute(local, offer),
            Service::Delegate(delegate) => delegate.execute(local, offer),
        }
    }

    #[inline(always)]
    fn try_queue(&self, local: &Local, offer: Offer) -> bool {
        let Service::Pool(lineage) = self else { return false };
        let Ok(scheduler) = lineage.scheduler.get() else { return false };
        scheduler.pool.try_queue(local, offer)
    }

    fn execute_some(
        &self,
        local: &Local,
        offers: &mut dyn Iterator<Item = Offer>,
        terms: &Terms,
    ) -> Option<Result> {
        match self {
            Service::Pool(lineage) => match lineage.current(local) {
                Ok(scheduler) => scheduler.pool.execute_some(local, offers, terms),
                Err(error) => offers.next().map(|_| Err(error)),
            },
            Service::Delegate(delegate) => delegate.execute_some(local, offers, terms),
        }
    }
}

/// The executor, without the pin that would make all submitters write to one cache line. For one
/// submission: callers finish before the pool is freed, and a submission keeps what it needs while user code runs.
#[inline(always)]
pub unsafe fn executor<'a>(pool: *mut pool_t) -> Result<&'a Service> {
    pool_t::find(pool, |token| pool_t::table().peek(token))
}

/// For what only a pool with threads can do.
pub fn with_pool<T>(local: &Local, pool: *mut pool_t, action: impl FnOnce(&Pool) -> Result<T>) -> Result<T> {
    with_scheduler(local, pool, |scheduler| action(&scheduler.pool))
}

pub fn with_scheduler<T>(
    local: &Local,
    pool: *mut pool_t,
    action: impl FnOnce(&Scheduler) -> Result<T>,
) -> Result<T> {
    action(pool_t::pin(pool)?.scheduler(local, pool)?)
}

/// For an export that can fail only for its handle.
pub fn command(pool: *mut pool_t, action: impl FnOnce(&Scheduler, &Local)) -> pool_status {
    status(|local| {
        with_scheduler(local, pool, |scheduler| {
            action(scheduler, local);
            Ok(())
        })
    })
}
