//! A pool's state under its two locks, and the one place that draws the consequences of a change to it.

use super::Pool;
use super::config::{Limits, Rejection};
use super::crew::Crew;
use super::lifecycle::Freeing;
use super::queue::{Inbox, Outlet};
use super::stats::Tally;
use crate::sync::Guard;
use crate::task::{Exit, Home, Local};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunState {
    Running,
    Shutdown,
    Stop,
    Tidying,
    Terminated,
}

/// What submitters lock. The fields that each of them writes come first, to share the lock's cache line.
#[repr(C)]
pub struct Intake {
    pub inbox: Inbox,
    pub crew: Crew,
    pub run_state: RunState,
    pub is_paused: bool,
    pub limits: Limits,
    pub rejection: Rejection,
    pub blocked_submitters: usize,
    /// Work outside the queue that termination waits for.
    pub holds: usize,
    pub freeing: Freeing,
    /// What no worker has counted.
    pub tally: Tally<u64>,
}

impl Intake {
    pub fn new(inbox: Inbox, limits: Limits, rejection: Rejection) -> Intake {
        Intake {
            inbox,
            crew: Crew::default(),
            run_state: RunState::Running,
            is_paused: false,
            limits,
            rejection,
            blocked_submitters: 0,
            holds: 0,
            freeing: Freeing::No,
            tally: Tally::default(),
        }
    }
}

/// Both locks. Whoever changes anything under them ends with [`Locked::settle`].
pub struct Locked<'a> {
    pub pool: &'a Pool,
    pub intake: Guard<'a, Intake>,
    pub outlet: Guard<'a, Outlet>,
}

impl Pool {
    /// Locks everything, with every queued task in plain sight.
    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        let outlet = self.front.outlet.lock();
        let mut intake = self.intake.lock();
        intake.close_lanes();
        Locked { pool: self, intake, outlet }
    }
}

impl Locked<'_> {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.intake.crew.is_quiet() && self.queued() == 0
    }

    /// Whether a free worker should take a task.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.intake.run_state < RunState::Stop && !self.intake.is_paused && self.entries() > 0
    }

    /// Whether no worker will ever be needed again.
    #[inline]
    pub fn is_finished(&self) -> bool {
        match self.intake.run_state {
            RunState::Running => false,
            RunState::Shutdown => self.queued() == 0 && self.intake.holds == 0,
            _ => true,
        }
    }

    /// Unlocks, and wakes whoever the present state concerns. It may run the terminated hook.
    #[inline]
    pub fn settle(mut self, local: &Local) {
        let pool = self.pool;
        let is_idle = self.is_idle();
        if is_idle
            && self.intake.holds == 0
            && self.intake.run_state == RunState::Running
            && !matches!(self.intake.freeing, Freeing::No)
        {
            self.intake.run_state = RunState::Shutdown;
        }
        let is_finished = self.is_finished();
        if is_finished {
            self.intake.crew.summon_all();
        }
        let worker = if self.has_work() { self.intake.crew.summon() } else { None };
        let Intake { run_state, blocked_submitters, holds, .. } = *self.intake;
        let has_room =
            blocked_submitters > 0 && (run_state != RunState::Running || pool.could_admit(&mut self.intake));
        let terminates =
            is_finished && is_idle && self.intake.crew.size() + holds == 0 && run_state < RunState::Tidying;
        if terminates {
            self.intake.run_state = RunState::Tidying;
        }
        self.outlet.needs_both_locks = run_state >= RunState::Stop
            || self.intake.is_paused
            || blocked_submitters > 0
            || self.intake.crew.staying() > self.intake.limits.max;
        pool.lookout
            .call(self.outlet.needs_both_locks || is_finished || self.intake.inbox.has_hidden_entries());
        drop(self);

        if let Some(worker) = worker {
            worker.unpark();
        }
        if has_room {
            pool.room.notify_one();
        }
        if is_idle {
            pool.quiet.notify_all();
        }
        if terminates {
            pool.terminate(local);
        }
    }
}

impl Pool {
    /// Accounts for a queued task that was claimed without its entry being popped.
    pub(super) fn forget_entry(&self, local: &Local, exit: Option<Exit>) {
        // Lanes stay open, or two workers that run their own subtasks would keep closing each other's.
        let outlet = self.front.outlet.lock();
        let mut locked = Locked { pool: self, intake: self.intake.lock(), outlet };
        exit.inspect(|&exit| locked.intake.tally.count(exit));
        locked.bury_one();
        locked.settle(local);
    }
}

impl Home for Pool {
    fn withdraw(&self, local: &Local, exit: Exit) {
        self.forget_entry(local, Some(exit));
    }
}
