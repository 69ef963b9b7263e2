//! ThreadPoolExecutor. `README.md` beside this file explains the locks and proves that no wake-up is lost.

mod admission;
mod config;
mod crew;
mod histogram;
mod lane;
mod lifecycle;
mod nesting;
mod pace;
mod queue;
mod ranks;
mod rejection;
mod rest;
mod running;
mod state;
mod stats;
mod trace;
mod tuning;
mod view;
mod worker;

#[cfg(all(test, loom))]
pub mod models;

pub use config::{Config, Growth, Limits, Rejection};
pub use lifecycle::Farewell;
pub use state::RunState;
pub use stats::pool_stats_t;

use crate::error::Result;
use crate::sync::fork::Heirloom;
use crate::sync::{Lock, Shared};
use crate::sys::memory::try_box;
use crate::sys::thread::Environment;
use crate::task::{FailureHook, HomeId, Local, Role, Scope, Signal, StopSignal};
use config::Setup;
use crossbeam_utils::CachePadded;
use queue::{Front, Lookout};
use state::Intake;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// A pool lives on without owners until it has terminated.
#[derive(Clone)]
pub struct Pool(Shared<Parts>);

pub struct Parts {
    id: HomeId,
    /// Tells this pool's threads from another's, by name.
    number: u32,
    stop: StopSignal,
    setup: Setup,
    environment: Environment,
    /// Whether admission asks how many workers are free, so that each must say so before its result shows.
    counts_free_workers: AtomicBool,
    view: view::View,
    trace: CachePadded<view::Trace>,
    intake: CachePadded<Lock<Intake>>,
    front: CachePadded<Front>,
    lookout: Lookout,
    /// The pool became idle, or terminated.
    quiet: CachePadded<Signal>,
    /// A blocked submitter may try again.
    room: Signal,
    /// These two are copies of what can change, for a forked child.
    settings: Heirloom<(Limits, Rejection)>,
    was_shut_down: AtomicBool,
}

impl std::ops::Deref for Pool {
    type Target = Parts;

    #[inline]
    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Pool {
    pub fn new(local: &Local, config: Config) -> Result<Pool> {
        local.require_own_thread()?;
        let Setup { affinity, nice, blocks_signals, .. } = config.setup;
        Pool::in_environment(local, config, Environment::capture(affinity, nice, blocks_signals)?)
    }

    /// What stands in for this pool in a forked child: the same settings, and nothing else.
    pub fn successor(&self, local: &Local) -> Result<Pool> {
        let (limits, rejection) = self.settings.with(|settings| settings.clone());
        let mut setup = self.setup.clone();
        let was_shut_down = self.was_shut_down.load(Relaxed);
        if was_shut_down {
            (setup.prestarts, setup.on_terminated) = (false, None);
        }
        let pool = Pool::in_environment(local, Config { limits, rejection, setup }, self.environment)?;
        if was_shut_down {
            pool.shutdown(local);
        }
        Ok(pool)
    }

    fn in_environment(local: &Local, config: Config, environment: Environment) -> Result<Pool> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let Config { limits, rejection, setup } = config;
        let (inbox, front, lookout) = queue::new(setup.has_priorities)?;
        let mut made = None;
        HomeId::register(|id| {
            let parts = Shared::new(|| Parts {
                id,
                number: MADE.fetch_add(1, Relaxed).wrapping_add(1),
                stop: StopSignal::default(),
                setup,
                environment,
                counts_free_workers: limits.counts_free_workers().into(),
                view: Default::default(),
                trace: Default::default(),
                intake: Lock::new(Intake::new(inbox, limits, rejection.clone())).into(),
                front: front.into(),
                lookout,
                quiet: Default::default(),
                room: Signal::default(),
                settings: Heirloom::new((limits, rejection)),
                was_shut_down: false.into(),
            })?;
            let pool = made.insert(Pool(parts));
            Ok(try_box(|| pool.clone())?)
        })?;
        let pool = made.expect("it was registered");
        if pool.setup.prestarts {
            pool.prestart(local, usize::MAX).inspect_err(|_| _ = pool.free(local, None))?;
        }
        Ok(pool)
    }

    #[inline]
    pub fn id(&self) -> HomeId {
        self.id
    }

    pub fn failure_hook(&self) -> Option<&FailureHook> {
        self.setup.on_unread_failure.as_ref()
    }

    /// How many threads a loop should use, counting its caller.
    pub fn parallelism(&self) -> usize {
        let Limits { core, max, .. } = self.intake.lock().limits;
        if core == max { max } else { max.min(core.max(crate::sys::cpus::allowed())) }
    }

    /// For its callbacks.
    #[inline]
    pub fn scope(&self, role: Role) -> Scope<'static> {
        Scope { home: Some(self.id), role, stop: None }
    }

    #[inline]
    pub fn task_scope(&self, role: Role) -> Scope<'_> {
        Scope { stop: Some(&self.stop), ..self.scope(role) }
    }
}
