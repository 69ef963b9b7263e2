//! Waiting without sleeping, for as long as that pays.

use super::{now, yield_now};
use std::cell::Cell;
use std::hint::spin_loop;

/// Ever longer pauses between attempts on something that another thread holds for an instant.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn pause(&mut self) {
        match self.0 {
            _ if cfg!(loom) => yield_now(),
            n @ 0..3 => pause(8 << n),
            3..16 => yield_now(),
            // So that a holder of lower priority gets to run.
            _ => std::thread::sleep(std::time::Duration::from_micros(50)),
        }
        self.0 = self.0.saturating_add(1);
    }
}

/// Keeps off shared memory for that many times some tens of nanoseconds.
#[inline]
pub fn pause(length: u32) {
    (0..length).for_each(|_| spin_loop());
}

/// About what it costs to put a thread to sleep and wake it again. Spinning for longer cannot pay.
pub const SPIN_LIMIT: u64 = 60_000;

/// One thread's memory of whether its recent waits were short enough to spin through.
#[derive(Default)]
pub struct Spinner {
    budget: Cell<u64>,
    /// Whether the last yield ran another thread, which may well be the one being waited for.
    shares_core: Cell<bool>,
    /// Time lost in a yield, less what the work found waiting afterwards has made up for.
    lost: Cell<u64>,
    /// Until when it sleeps rather than yields.
    wary_until: Cell<u64>,
}

impl Spinner {
    /// Polls between yields, in a pause of some tens of nanoseconds each.
    const POLLS: u32 = 32;
    /// A yield that takes longer than this has run another thread.
    const LONE_YIELD: u64 = 1_000;
    /// One that takes longer than this has lost a whole time slice. Unless tasks got done meanwhile, that went to
    /// some other work, and a sleeper would have had the core back sooner. So the thread does without yields for
    /// many times that long.
    const LOST_SLICE: u64 = 1_000_000;
    const WORTH_OF_A_TASK: u64 = 20_000;
    const WARINESS: u64 = 50;

    /// Notes a task or a result that was there without waiting.
    #[inline(always)]
    pub fn note_progress(&self) {
        self.lost.set(self.lost.get().saturating_sub(Self::WORTH_OF_A_TASK));
    }

    pub fn pays(&self) -> bool {
        !cfg!(loom) && self.budget.get() > 0
    }

    pub fn has_own_core(&self) -> bool {
        !self.shares_core.get()
    }

    /// Spins for a microsecond or so, unless another thread wants the core. False if it is still not `ready`.
    #[inline]
    pub fn poll(&self, ready: impl Fn() -> bool) -> bool {
        self.has_own_core() && (0..Self::POLLS).any(|_| (pause(2), ready()).1)
    }

    /// Spins until `ready`, or returns the time at which the wait began. `at_least` extends the budget.
    #[inline]
    pub fn spin(&self, at_least: u64, deadline: Option<u64>, ready: impl Fn() -> bool) -> Result<(), u64> {
        let poll = || self.poll(&ready);
        if at_least == 0 && !self.pays() {
            return Err(now());
        }
        if poll() {
            return Ok(());
        }
        let began = now();
        let end = began.saturating_add(self.budget.get().max(at_least)).min(deadline.unwrap_or(u64::MAX));
        let mut time = began;
        let lost = self.lost.take();
        if lost > Self::LOST_SLICE / 2 {
            self.wary_until.set(began + Self::WARINESS * lost.min(10 * Self::LOST_SLICE));
        }
        while time < end && time >= self.wary_until.get() {
            yield_now();
            let away = now() - time;
            self.shares_core.set((Self::LONE_YIELD..Self::LOST_SLICE).contains(&away));
            self.lost.set(if away >= Self::LOST_SLICE { away } else { 0 });
            if ready() || poll() {
                return Ok(());
            }
            time = now();
        }
        Err(began)
    }

    /// Takes note of a wait that ended in a sleep.
    pub fn learn(&self, began: u64, ended: u64) {
        let was_short = ended.saturating_sub(began) < SPIN_LIMIT;
        let shrunk = Some(self.budget.get() / 4).filter(|&budget| budget >= 2_000);
        self.budget.set(if was_short { SPIN_LIMIT } else { shrunk.unwrap_or(0) });
    }
}
