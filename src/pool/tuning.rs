//! Changing a pool while it runs.

use super::Pool;
use super::config::{Limits, Rejection};
use super::lifecycle::Freeing;
use super::state::{Locked, RunState};
use crate::error::Result;
use crate::sync::Relaxed;
use crate::task::{Local, Task};

impl Pool {
    /// Applies `change` in one step. Workers too many leave when they are free; tasks too many stay queued.
    pub fn change_limits(&self, local: &Local, change: impl FnOnce(&mut Limits) -> Result) -> Result {
        let mut locked = self.lock();
        change(&mut locked.intake.limits)?;
        let limits = locked.intake.limits;
        self.settings.with(|settings| settings.0 = limits);
        self.counts_free_workers.store(limits.counts_free_workers(), Relaxed);
        self.reconsider(local, locked);
        Ok(())
    }

    /// While paused, workers start no task. A pool that is being freed cannot be paused.
    pub fn set_paused(&self, local: &Local, is_paused: bool) {
        let mut locked = self.lock();
        locked.intake.is_paused = is_paused && matches!(locked.intake.freeing, Freeing::No);
        self.reconsider(local, locked);
    }

    fn reconsider(&self, local: &Local, mut locked: Locked<'_>) {
        while locked.has_work()
            && locked.queued() > locked.intake.crew.free()
            && locked.intake.crew.size() < locked.intake.limits.eager_size()
            // The tasks have the old workers still, and the next submission tries again.
            && self.start_worker(&mut locked.intake, None).is_ok()
        {}
        locked.intake.crew.summon_all();
        locked.settle(local);
    }

    /// Submitters that are blocked already go on waiting.
    pub fn set_rejection(&self, rejection: Rejection) {
        let mut intake = self.intake.lock();
        let old_copy = self.settings.with(|settings| std::mem::replace(&mut settings.1, rejection.clone()));
        let old = std::mem::replace(&mut intake.rejection, rejection);
        // Dropping a handler runs user code.
        drop(intake);
        drop((old, old_copy));
    }

    /// Starts up to `most` of the missing core workers, and returns how many.
    pub fn prestart(&self, local: &Local, most: usize) -> Result<usize> {
        let mut locked = self.lock();
        let missing = locked.intake.limits.core.saturating_sub(locked.intake.crew.size());
        let count = if locked.intake.run_state == RunState::Running { missing.min(most) } else { 0 };
        let result = (0..count).try_for_each(|_| self.start_worker(&mut locked.intake, None));
        locked.settle(local);
        result.map(|()| count)
    }

    /// Cancels the task if it is queued here.
    pub fn remove(&self, local: &Local, task: Task) -> bool {
        task.cancel_if_queued_in(local, self.id)
    }
}
