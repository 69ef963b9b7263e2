//! The one way in which a caller blocks.
#![allow(unsafe_code)]

use super::home::HomeId;
use super::listeners::{Listeners, Waiter};
use super::local::Local;
use crate::error::{Result, error};
use crate::sync::atomic::fence;
use crate::sync::{SeqCst, now};

/// How long a call may wait, and whether an interrupt ends that.
#[derive(Clone, Copy)]
pub struct Patience {
    timeout: i64,
    deadline: Option<u64>,
    is_interruptible: bool,
}

impl Patience {
    pub const FOREVER: Patience = Patience { timeout: i64::MAX, deadline: None, is_interruptible: true };

    /// Starts the clock.
    #[inline]
    pub fn of(timeout: i64) -> Patience {
        let deadline = match timeout {
            i64::MAX => None,
            ..=0 => Some(0),
            _ => Some(now().saturating_add(timeout as u64)),
        };
        Patience { timeout, deadline, is_interruptible: true }
    }

    pub const fn ignoring_interrupts(self) -> Patience {
        Patience { is_interruptible: false, ..self }
    }

    #[inline]
    pub fn has_run_out(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline == 0 || now() >= deadline)
    }

    /// The pool whose queued tasks this thread may deal with itself, if it is waiting for them.
    #[inline]
    pub fn helped_home(&self, local: &Local) -> Option<HomeId> {
        local.helped_home().filter(|_| self.deadline.is_none() && !self.is_interrupted(local))
    }

    /// Whichever runs out first.
    pub fn or_sooner(self, other: Patience) -> Patience {
        if other.deadline.unwrap_or(u64::MAX) < self.deadline.unwrap_or(u64::MAX) { other } else { self }
    }

    /// An interrupt beats a timeout.
    #[inline]
    pub fn check(&self, local: &Local) -> Result {
        if self.is_interruptible && local.take_interrupt() {
            Err(error!(Interrupted, "the waiting thread was interrupted"))
        } else if self.has_run_out() {
            Err(error!(Timeout, "timeout_ns ({i}) ran out", self.timeout))
        } else {
            Ok(())
        }
    }

    #[inline]
    fn is_interrupted(&self, local: &Local) -> bool {
        self.is_interruptible && local.is_interrupted()
    }
}

/// Something to wait for.
pub(super) trait Event {
    fn has_happened(&self) -> bool;

    /// Locks its listeners. Whoever makes it happen then takes the waiters off under that lock.
    fn with_listeners(&self, edit: impl FnOnce(&mut Listeners) -> bool) -> bool;
}

impl Local {
    /// Returns when the event may have happened or patience may have run out. The caller looks, and loops.
    pub(super) fn block_on(&self, event: &impl Event, patience: &Patience) {
        if self.run_deferred() {
            return;
        }
        let Err(began) = self.spinner.spin(0, patience.deadline, || event.has_happened()) else { return };
        let waiter = Waiter::new(self.thread);
        let is_listed = event.with_listeners(|listeners| {
            // SAFETY: this function does not return before the waiter is removed or released.
            (!event.has_happened()).then(|| unsafe { listeners.add_waiter(&waiter) }).is_some()
        });
        let mut ended = began;
        if is_listed {
            ended = self.park_until(patience, || waiter.is_released()).max(began);
            if !waiter.is_released() && !event.with_listeners(|listeners| listeners.remove(&waiter)) {
                self.park_until(&Patience::FOREVER.ignoring_interrupts(), || waiter.is_released());
            }
        }
        self.spinner.learn(began, ended);
    }

    /// Returns when it was last woken.
    fn park_until(&self, patience: &Patience, is_over: impl Fn() -> bool) -> u64 {
        let mut woken_at = 0;
        // Pairs with the fence in `poke`.
        fence(SeqCst);
        while !is_over() && !patience.is_interrupted(self) && !patience.has_run_out() {
            match self.require_own_thread() {
                Ok(()) => woken_at = self.thread.parker.park(patience.deadline),
                Err(_) => std::thread::sleep(std::time::Duration::from_millis(1)),
            }
        }
        woken_at
    }

    pub fn sleep(&self, duration: i64) -> Result {
        let patience = Patience::of(duration);
        loop {
            self.park_until(&patience, || false);
            match patience.check(self) {
                Err(error) if error.status == crate::error::Status::Timeout => return Ok(()),
                other => other?,
            }
        }
    }
}
