//! How a worker gets its next task, and how it waits when there is none.

use super::crew::{Activity, Rest};
use super::state::{Locked, RunState};
use super::worker::Worker;
use crate::sync::now;
use crate::sync::spin::Spinner;
use crate::task::{Local, Ready};

/// How long a dozing worker leaves the queue to the others.
const DOZE: u64 = 50_000;
/// With fewer tasks than this per doze, waking a worker for each costs less than dozing.
const TASKS_PER_DOZE: u64 = 16;

/// What a worker has learnt about the load.
pub struct Habits {
    spinner: Spinner,
}

impl Default for Habits {
    fn default() -> Habits {
        Habits { spinner: Spinner::new() }
    }
}

/// One stretch without a task.
#[derive(Default)]
struct Lull {
    last_rest: Option<Rest>,
    /// When the worker stopped spinning.
    began: Option<u64>,
    /// Since when it has been one that may time out.
    expendable_since: Option<u64>,
    submitted: u64,
}

impl Worker {
    /// The next task, or both locks if the worker is to leave.
    #[inline]
    pub fn next_task(&self, local: &Local, is_counted_busy: bool) -> Result<Ready, Locked<'_>> {
        let mut outlet = self.pool.outlet.lock.lock();
        if is_counted_busy && !outlet.needs_both_locks {
            if let Some(ready) = self.pool.outlet.pop(&mut outlet) {
                return Ok(ready);
            }
        }
        self.seek(local, self.pool.lock_rest(outlet))
    }

    #[inline(never)]
    fn seek<'a>(&'a self, local: &Local, mut locked: Locked<'a>) -> Result<Ready, Locked<'a>> {
        let mut lull = Lull::default();
        loop {
            locked.intake.crew.set(self.index, Activity::Busy);
            let (limits, staying) = (locked.intake.limits, locked.intake.crew.staying());
            if locked.intake.run_state >= RunState::Stop || staying > limits.max {
                return Err(locked);
            }
            if let Some(ready) = locked.pop() {
                locked.settle(local);
                return Ok(ready);
            }
            let is_expendable = limits.core_times_out || staying > limits.core;
            lull.expendable_since = is_expendable.then(|| lull.expendable_since.unwrap_or_else(now));
            let expiry = lull.expendable_since.map(|since| since.saturating_add(limits.keep_alive));
            if locked.is_finished() || expiry.is_some_and(|expiry| now() >= expiry) {
                return Err(locked);
            }
            let rest = self.choose_rest(&locked, &mut lull);
            if rest == Rest::Asleep {
                locked.release_spare_memory();
            }
            locked.intake.crew.set(self.index, Activity::Idle(rest));
            locked.settle(local);
            self.rest(local, rest, expiry, &mut lull);
            locked = self.pool.lock();
        }
    }

    fn choose_rest(&self, locked: &Locked<'_>, lull: &mut Lull) -> Rest {
        let crew = &locked.intake.crew;
        let submitted = locked.intake.inbox.submitted;
        let arrivals = submitted - std::mem::replace(&mut lull.submitted, submitted);
        let rest = if lull.began.is_none() && self.habits.spinner.pays() && !crew.has(Rest::Spinning) {
            Rest::Spinning
        } else if cfg!(loom) || crew.has(Rest::Dozing) {
            Rest::Asleep
        } else {
            let others_keep_up = match lull.last_rest {
                None => crew.has(Rest::Spinning),
                Some(_) => arrivals >= TASKS_PER_DOZE,
            };
            if others_keep_up { Rest::Dozing } else { Rest::Asleep }
        };
        *lull.last_rest.insert(rest)
    }

    fn rest(&self, local: &Local, rest: Rest, expiry: Option<u64>, lull: &mut Lull) {
        let (parker, spinner) = (&local.thread.parker, &self.habits.spinner);
        match rest {
            Rest::Spinning => lull.began = spinner.spin(0, expiry, || parker.poll()).err(),
            Rest::Dozing => _ = parker.park(Some(now() + DOZE)),
            Rest::Asleep => {
                // An interrupt aimed at the thread, that no task took, ends here.
                local.take_interrupt();
                let began = lull.began.take().unwrap_or_else(now);
                spinner.learn(began, parker.park(expiry));
            }
        }
    }
}
