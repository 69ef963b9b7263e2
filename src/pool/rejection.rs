//! What becomes of a task that admission turned down.

use super::Pool;
use super::config::Rejection;
use super::state::Intake;
use crate::error::{Error, Result, Status};
use crate::executor::{IfFull, Terms};
use crate::sync::Guard;
use crate::task::{Exit, Local, Offer, Patience, Ready, Role};

impl Pool {
    #[cold]
    pub(super) fn reject(
        &self,
        local: &Local,
        mut intake: Guard<'_, Intake>,
        offer: Offer,
        terms: &Terms,
        why: Error,
    ) -> Result {
        let is_users = terms.if_full == IfFull::AskPolicy && why.status != Status::Invalid;
        let policy = match (&intake.rejection, why.status) {
            (policy, Status::Full) | (policy @ Rejection::Handler(_), Status::Shutdown) if is_users => {
                policy.clone()
            }
            _ => Rejection::Refuse,
        };
        if is_users && !matches!(policy, Rejection::Block) {
            intake.tally.rejected += 1;
        }
        let timeout = intake.limits.block_timeout;
        // User code may free the pool from here on.
        let pool = self.clone();
        drop(intake);
        let result = match policy {
            Rejection::Refuse => Err(why),
            Rejection::CallerRuns => pool.run_on_caller(local, offer),
            Rejection::Discard => pool.discard(local, offer),
            Rejection::DiscardOldest => pool.displace_oldest(local, offer, terms),
            Rejection::Block => pool.wait_for_room(local, offer, terms, timeout),
            Rejection::Handler(handler) => {
                offer.move_out();
                let task = offer.to_handle(local)?;
                return local.enter(pool.scope(Role::Guest), None, || handler((task, why.status)));
            }
        };
        result.inspect_err(|_| offer.move_out())
    }

    fn run_on_caller(&self, local: &Local, offer: Offer) -> Result {
        local.worker().map_or(Ok(()), |worker| worker.check_stack())?;
        let role = if local.worker_of(self.id).is_some() { Role::Task } else { Role::Guest };
        if let Some(ready) = offer.claim() {
            ready.run(local, self.task_scope(role), self.failure_hook());
        }
        Ok(())
    }

    fn discard(&self, local: &Local, offer: Offer) -> Result {
        if let Some(doomed) = offer.claim().map(Ready::doom) {
            doomed.finish(local, self.scope(Role::Guest));
        }
        Ok(())
    }

    fn displace_oldest(&self, local: &Local, offer: Offer, terms: &Terms) -> Result {
        let mut locked = self.lock();
        let mut doomed = None;
        let mut result = self.admit(&mut locked.intake, offer, terms);
        if result.is_err_and(|why| why.status == Status::Full) {
            locked.intake.inbox.reserve_one(terms.priority)?;
            // Tasks that free workers are about to take are as good as started.
            let has_waiting = locked.queued() > locked.intake.takers();
            let Some(evicted) = has_waiting.then(|| locked.pop_least_urgent(terms.priority)).flatten() else {
                drop(locked);
                return self.discard(local, offer);
            };
            doomed = Some(evicted.doom());
            locked.intake.tally.count(Exit::Cancelled);
            locked.intake.inbox.push(offer, terms.priority);
            result = Ok(());
        }
        locked.settle(local);
        if let Some(doomed) = doomed {
            doomed.finish(local, self.scope(Role::Guest));
        }
        result
    }

    fn wait_for_room(&self, local: &Local, offer: Offer, terms: &Terms, timeout: i64) -> Result {
        // A worker that waited for its own pool could be waiting for itself.
        if local.worker_of(self.id).is_some() {
            self.intake.lock().tally.rejected += 1;
            return self.run_on_caller(local, offer);
        }
        let patience = Patience::of(timeout).or_sooner(terms.patience);
        let mut locked = self.lock();
        locked.intake.blocked_submitters += 1;
        locked.settle(local);

        let attempt = || Some(self.admit(&mut self.intake.lock(), offer, terms));
        let is_final = |result: &Result| !result.is_err_and(|why| why.status == Status::Full);
        let result =
            self.room.wait_for(local, &patience, || attempt().filter(is_final)).and_then(|result| result);

        let mut locked = self.lock();
        locked.intake.blocked_submitters -= 1;
        locked.intake.tally.rejected += u64::from(result.is_err());
        locked.settle(local);
        result
    }
}
