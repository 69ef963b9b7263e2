//! A worker's life: starting, going from one task to the next, and leaving.

use super::Pool;
use super::crew::{Activity, Desk};
use super::pace::Habits;
use super::state::{Intake, RunState};
use super::view::Notes;
use crate::error::Result;
use crate::sync::{JoinHandle, Relaxed, Shared, spawn};
use crate::task::{Claim, Local, Offer, Provision, Role};
use std::cell::Cell;

pub struct Worker {
    pub pool: Pool,
    pub index: usize,
    pub habits: Habits,
    pub notes: Notes,
    pub desk: Shared<Desk>,
    /// The continuation that it runs next.
    pub successor: Cell<Option<Claim>>,
    /// The addresses at which the stack is too full, once known.
    pub stack_reserve: Cell<Option<(usize, usize)>>,
}

impl Pool {
    /// Under the lock, so that no task is ever queued on the strength of a thread that then fails to start.
    #[cold]
    pub(super) fn start_worker(&self, intake: &mut Intake, first_task: Option<Offer>) -> Result {
        let index = intake.crew.reserve_seat()?;
        let provision = Provision::new()?;
        let (thread, desk) = (provision.thread(), intake.crew.desk(index).clone());
        let mut handed_over = desk.first_task.lock();
        let worker = Worker {
            pool: self.clone(),
            index,
            habits: Habits::default(),
            notes: Notes::default(),
            desk: desk.clone(),
            successor: Cell::new(None),
            stack_reserve: Cell::new(None),
        };
        let handle = spawn(self.setup.stack_size, move || {
            provision.install();
            Local::with(|local| local.serve_as(worker.pool.id, &worker, || worker.live(local)));
        })?;
        *handed_over = first_task.and_then(Offer::claim);
        let has_task = handed_over.is_some();
        intake.tally.unqueued += u64::from(has_task);
        desk.is_active.store(has_task, Relaxed);
        intake.crew.occupy(index, thread, handle, if has_task { Activity::Busy } else { Activity::Starting });
        Ok(())
    }

    /// Starts a thread that is no worker, but is like one to the system and belongs to the pool.
    pub fn spawn_aide(
        &self,
        title: &'static str,
        body: impl FnOnce(&Local) + Send + 'static,
    ) -> Result<JoinHandle> {
        let (pool, provision) = (self.clone(), Provision::new()?);
        spawn(self.setup.stack_size, move || {
            provision.install();
            pool.settle_thread(title);
            Local::with(|local| local.enter(pool.scope(Role::Guest), None, || body(local)));
        })
    }

    fn settle_thread(&self, title: impl std::fmt::Display) {
        match self.setup.name.as_str() {
            _ if cfg!(loom) => {}
            "" => self.environment.adopt(format_args!("pool-{}-{title}", self.number)),
            name => self.environment.adopt(format_args!("{name}-{title}")),
        }
    }
}

impl Worker {
    fn live(&self, local: &Local) {
        let (pool, index) = (&self.pool, self.index);
        pool.settle_thread(index);
        let mut next = self.desk.first_task.lock().take();
        let mut locked = loop {
            self.call(local, &pool.setup.on_start, index);
            let mut locked = loop {
                self.notes.forget_time();
                match next.take().map_or_else(|| self.seek(local), Ok) {
                    Ok(ready) if pool.view.is_on() => next = self.work::<true>(local, ready),
                    Ok(ready) => next = self.work::<false>(local, ready),
                    Err(locked) => break locked,
                }
            };
            if pool.setup.on_stop.is_none() {
                break locked;
            }
            // The worker keeps its index during the hook, so tasks may be queued for it, and call it back.
            locked.intake.crew.set(index, Activity::Retiring);
            locked.settle(local);
            self.call(local, &pool.setup.on_stop, index);
            let mut locked = pool.lock();
            if locked.entries() == 0
                || locked.intake.run_state >= RunState::Stop
                || locked.intake.crew.staying() >= locked.intake.limits.max
            {
                break locked;
            }
            locked.intake.crew.set(index, Activity::Starting);
            locked.settle(local);
        };
        let predecessor = locked.intake.crew.vacate(index);
        locked.release_spare_memory();
        locked.settle(local);
        if let Some(predecessor) = predecessor {
            predecessor.join();
        }
    }
}
