//! What a worker does for the task that it is in: queueing subtasks, and running those that the task waits for.

use super::worker::Worker;
use crate::error::{Error, Result, error};
use crate::sync::Relaxed;
use crate::sys::thread::stack;
use crate::task::{self, Claim, Local, Offer, Ready, Task};

/// The stack that a task run inside another can count on, unless that is more than a quarter of all of it.
const NESTED_STACK: usize = 256 << 10;
/// For the library's own frames between the check and the task.
const STACK_MARGIN: usize = 4 << 10;

impl Worker {
    #[cold]
    fn measure_stack(&self) -> Result<(usize, usize)> {
        let (lowest, size) = stack().ok_or(Error::NO_MEMORY)?;
        let reserve = (lowest, lowest + NESTED_STACK.min(size / 4) + STACK_MARGIN);
        self.stack_reserve.set(Some(reserve));
        Ok(reserve)
    }

    #[inline(never)]
    fn run_nested_observed(&self, local: &Local, claim: Claim) {
        self.run::<true>(local, Ready::Task(claim), false);
    }
}

impl task::Worker for Worker {
    fn index(&self) -> usize {
        self.index
    }

    fn help(&self, local: &Local, task: Task) -> Result {
        if self.pool.stop.is_raised() {
            // It must not start any more, and its cancel may be due on this very thread.
            task.end_unheld(local, |task| task.cancel_if_queued_in(local, self.pool.id));
            return Ok(());
        }
        self.check_stack()?;
        if let Some(claim) = task.claim_queued() {
            if !task.is_in(self.pool.id) {
                // It has just been drained from here and queued elsewhere.
                task.leave_home(local);
                Ready::Task(claim).run(local, task::Scope::NONE, None);
                return Ok(());
            }
            if !self.desk.lane.lock().remove(task) {
                self.pool.forget_entry(local, None);
            }
            let was_active = self.desk.is_active.load(Relaxed);
            if self.pool.view.is_on() {
                self.run_nested_observed(local, claim);
            } else {
                self.run::<false>(local, Ready::Task(claim), false);
            }
            self.desk.is_active.store(was_active, Relaxed);
        }
        Ok(())
    }

    #[inline]
    fn check_stack(&self) -> Result {
        if cfg!(loom) {
            return Ok(());
        }
        let (lowest, floor) = self.stack_reserve.get().map_or_else(|| self.measure_stack(), Ok)?;
        let here = (&raw const lowest).addr();
        if (lowest..floor).contains(&here) {
            return Err(error!(
                NoResources,
                "tasks are nested too deeply: {} bytes of stack are left",
                here - lowest
            ));
        }
        Ok(())
    }

    fn has_free_peers(&self) -> bool {
        let intake = self.pool.intake.lock();
        // One that is in a hook may be this one.
        intake.crew.outside_hooks() > 0 && !intake.is_paused && !self.pool.stop.is_raised()
    }

    fn name_task(&self, name: &[u8]) {
        self.desk.diary.name_task(name);
    }

    fn stage(&self, offer: Offer) -> bool {
        let mut lane = self.desk.lane.lock();
        if !lane.has_room() {
            drop(lane);
            let mut intake = self.pool.intake.lock();
            if !intake.only_queues() || intake.crew.free() > 0 || intake.open_lane(self.index).is_err() {
                return false;
            }
            self.pool.lookout.call(true);
            lane = self.desk.lane.lock();
        }
        lane.push(offer);
        true
    }
}
