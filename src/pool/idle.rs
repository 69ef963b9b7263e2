//! How workers sleep and are woken. All that this module knows of the queues is the answer to "is there work?".
//!
//! A worker without work is *searching*, which means that it will look for work again without anybody's help, or
//! *sleeping*. The steps are:
//!
//! - **Notify.** Whoever makes work publishes it, fences, and reads the counts. If nobody is searching, it turns a sleeper
//!   into a searcher.
//! - **Sleep.** A searcher counts itself as sleeping, fences, and asks whether there is work. If so, it searches on.
//! - **Stop searching.** A searcher that takes work, or leaves, counts itself out, fences, and, if it was the last and
//!   there is still work, notifies.
//!
//! The feared race is that there is work, a worker sleeps, and nobody is coming. Take a piece of work that stays
//! published, and the fence that followed it. If any worker stops searching, to sleep or as the last searcher, with a later
//! fence, it sees the work, and searches on or notifies. If none does, the notifier's read saw the counts as they stay: a
//! searcher, which will look; or none, and it woke a sleeper; or no sleeper either. So while there is work and a sleeper,
//! there is a searcher or one is being woken. `idle_models.rs` checks this with loom.
#![allow(unsafe_code)]

use crate::error::Result;
use crate::sync::atomic::AtomicU64;
use crate::sync::{Mutex, Records, Relaxed, SeqCst, fence, now};
use crate::thread::{Thread, WaitList};

static RECORDS: Records<Idle> = Records::new();

const SEARCHING: u64 = 1;
const SLEEPING: u64 = 1 << 32;

#[derive(Clone, Copy)]
struct Counts(u64);

impl Counts {
    fn searching(self) -> usize {
        self.0 as u32 as usize
    }

    fn sleeping(self) -> usize {
        (self.0 / SLEEPING) as usize
    }
}

/// A submitter notifies after publishing its task, which may have freed the pool by then. So this is a record that is
/// never freed, and a late notice only wakes some other pool's worker in vain.
#[derive(Default)]
#[repr(align(128))]
pub struct Idle {
    counts: AtomicU64,
    /// The one that fell asleep last is woken first: its cache is the warmest, and the others can time out.
    sleepers: Mutex<WaitList>,
}

/// One pool's use of an [`Idle`].
pub struct OwnedIdle {
    index: u32,
    pub idle: &'static Idle,
}

impl OwnedIdle {
    pub fn new() -> Result<OwnedIdle> {
        let (index, idle) = RECORDS.acquire(|_| Idle::default())?;
        Ok(OwnedIdle { index, idle })
    }
}

impl Drop for OwnedIdle {
    fn drop(&mut self) {
        // SAFETY: this value stands for the one acquisition.
        unsafe { RECORDS.release(self.index) };
    }
}

impl Idle {
    #[inline(always)]
    fn counts(&self) -> Counts {
        Counts(self.counts.load(Relaxed))
    }

    /// How many workers have no work. It is only a hint.
    pub fn len(&self) -> usize {
        let counts = self.counts();
        counts.searching() + counts.sleeping()
    }

    /// Wakes sleepers until `wanted` workers are searching. The caller has published work, and then fenced.
    #[inline(always)]
    pub fn notify(&self, wanted: usize) {
        let counts = self.counts();
        if counts.sleeping() > 0 && counts.searching() < wanted {
            self.wake(wanted - counts.searching(), WaitList::pop_newest);
        }
    }

    /// Has every worker look again. The caller has changed what they look at, and then fenced.
    pub fn notify_all(&self) {
        // The oldest go first, or one that falls asleep again meanwhile would take the turn of another.
        self.wake(self.counts().sleeping(), WaitList::pop_oldest);
    }

    #[cold]
    fn wake(&self, count: usize, pop: fn(&mut WaitList) -> Option<&'static Thread>) {
        for _ in 0..count {
            let mut sleepers = self.sleepers.lock();
            if sleepers.len() == 0 {
                return;
            }
            self.counts.fetch_sub(SLEEPING - SEARCHING, SeqCst);
            let sleeper = pop(&mut sleepers);
            drop(sleepers);
            if let Some(sleeper) = sleeper {
                sleeper.unpark();
            }
        }
    }

    /// Counts the calling worker as searching, for as long as it has the result.
    pub fn search(&self) -> Searcher<'_> {
        self.counts.fetch_add(SEARCHING, SeqCst);
        Searcher { idle: self, has_slept: false }
    }
}

pub struct Searcher<'a> {
    idle: &'a Idle,
    has_slept: bool,
}

impl Searcher<'_> {
    /// How many are searching, this one included. It is only a hint.
    pub fn searching(&self) -> usize {
        self.idle.counts().searching()
    }

    /// Sleeps until notified or until `deadline`, unless there is work. Returns when it was woken, if it slept.
    pub fn sleep(
        &mut self,
        thread: &'static Thread,
        deadline: Option<u64>,
        has_work: impl FnOnce() -> bool,
    ) -> Option<u64> {
        let mut sleepers = self.idle.sleepers.lock();
        sleepers.push(thread);
        self.idle.counts.fetch_add(SLEEPING - SEARCHING, SeqCst);
        drop(sleepers);
        fence::after_atomic();

        let mut woken_at = None;
        if !has_work() {
            while thread.is_listed() && deadline.is_none_or(|deadline| now() < deadline) {
                woken_at = Some(thread.parker.park(deadline));
            }
            self.has_slept = true;
        }
        if thread.is_listed() {
            let mut sleepers = self.idle.sleepers.lock();
            if sleepers.remove(thread) {
                self.idle.counts.fetch_sub(SLEEPING - SEARCHING, SeqCst);
            }
        }
        woken_at
    }

    /// Passes the search on if there is more work. A worker that was woken wakes two more, up to `most_searching`, so that a
    /// burst of single tasks wakes many workers in few steps.
    pub fn stop(self, most_searching: usize, has_work: impl FnOnce() -> bool) {
        let idle = std::mem::ManuallyDrop::new(self);
        let others = Counts(idle.idle.counts.fetch_sub(SEARCHING, SeqCst) - SEARCHING);
        fence::after_atomic();
        let wanted = if idle.has_slept { most_searching.min(others.searching() + 2) } else { 1 };
        if others.sleeping() > 0 && others.searching() < wanted && has_work() {
            idle.idle.notify(wanted);
        }
    }
}

/// A worker that panics while it searches passes the search on.
impl Drop for Searcher<'_> {
    fn drop(&mut self) {
        Searcher { idle: self.idle, has_slept: false }.stop(1, || true);
    }
}

#[cfg(all(test, loom))]
#[path = "idle_models.rs"]
mod models;
