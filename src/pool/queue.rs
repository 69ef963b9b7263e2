//! The queue. From oldest to newest, its entries are in the outlet, the inbox and the lanes.
//!
//! Submitters push to the inbox under one lock, and workers pop from the outlet under another, swapping the
//! two when it is empty. An entry whose task was claimed by somebody else is dead, and stays until it is
//! popped or swept.

use super::Pool;
use super::state::{Intake, Locked};
use crate::error::Result;
use crate::sync::atomic::AtomicIsize;
use crate::sync::{Lock, Relaxed};
use crate::task::{Job, Offer, Ready, Task};
use arrayvec::ArrayVec;
use std::collections::VecDeque;

const LANE_CAPACITY: usize = 64;
/// Fewer dead entries than this are not worth a sweep.
const MIN_SWEEP: usize = 256;
/// Entries of spare capacity that a pool keeps when its workers sleep (256 KiB), and while they work (16 MiB).
const SPARE_WHEN_ASLEEP: usize = 1 << 14;
const SPARE_WHEN_BUSY: usize = 1 << 20;

#[derive(Default)]
#[repr(C)]
pub struct Inbox {
    jobs: VecDeque<Job>,
    pub submitted: u64,
    /// `jobs` has room for all that they can hold.
    open_lanes: usize,
    /// No less than [`OutletSide::surplus`], which is costly to read since workers keep writing it.
    surplus_bound: isize,
}

impl Inbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }
}

#[derive(Default)]
pub struct Outlet {
    jobs: VecDeque<Job>,
    /// Taking a task has consequences just now that only [`Locked::settle`] can draw.
    pub needs_both_locks: bool,
}

#[derive(Default)]
pub struct OutletSide {
    pub lock: Lock<Outlet>,
    /// Queued tasks, less the entries in the inbox. Written under the lock, and raised only under both.
    surplus: AtomicIsize,
}

impl OutletSide {
    #[inline]
    fn add(&self, tasks: isize) {
        self.surplus.store(self.surplus.load(Relaxed) + tasks, Relaxed);
    }

    /// The oldest task in `outlet`, which is this side's.
    #[inline]
    pub fn pop(&self, outlet: &mut Outlet) -> Option<Ready> {
        loop {
            if let Some(ready) = outlet.jobs.pop_front()?.claim() {
                self.add(-1);
                return Some(ready);
            }
        }
    }
}

/// A worker's own tail of the queue, for the tasks that its tasks submit. It is open only while admission has
/// nothing to decide and nobody to wake, so using it touches no memory that other threads do.
#[derive(Default)]
pub struct Lane {
    is_open: bool,
    jobs: ArrayVec<Job, LANE_CAPACITY>,
    pub submitted: u64,
}

impl Lane {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.is_open && !self.jobs.is_full()
    }

    #[inline]
    pub fn push(&mut self, offer: Offer) {
        if let Some(job) = offer.enqueue() {
            self.jobs.push(job);
            self.submitted += 1;
        }
    }

    /// False if its entry is elsewhere.
    #[inline]
    pub fn remove(&mut self, task: Task) -> bool {
        if self.jobs.last().is_some_and(|job| job.is(task)) {
            return self.jobs.pop().is_some();
        }
        self.jobs.iter().position(|job| job.is(task)).map(|place| self.jobs.remove(place)).is_some()
    }
}

impl Intake {
    #[inline]
    pub fn reserve(&mut self, entries: usize) -> Result {
        Ok(self.inbox.jobs.try_reserve(entries)?)
    }

    /// Needs closed lanes and reserved room.
    #[inline]
    pub fn push(&mut self, offer: Offer) {
        if let Some(job) = offer.enqueue() {
            self.inbox.jobs.push_back(job);
            self.inbox.submitted += 1;
        }
    }

    pub fn open_lane(&mut self, index: usize) -> Result {
        if self.crew.desk(index).lane.lock().is_open {
            self.close_lanes();
        }
        self.reserve((self.inbox.open_lanes + 1) * LANE_CAPACITY)?;
        self.inbox.open_lanes += 1;
        self.crew.desk(index).lane.lock().is_open = true;
        Ok(())
    }

    #[inline]
    pub fn close_lanes(&mut self) {
        if self.inbox.open_lanes > 0 {
            self.gather_lanes();
        }
    }

    #[cold]
    fn gather_lanes(&mut self) {
        self.inbox.open_lanes = 0;
        for desk in self.crew.desks() {
            let mut lane = desk.lane.lock();
            lane.is_open = false;
            self.inbox.jobs.extend(lane.jobs.drain(..));
        }
    }
}

impl Pool {
    /// Whether fewer than `limit` tasks are queued. Needs only the intake's lock, and closed lanes.
    #[inline]
    pub(super) fn has_fewer_queued_than(&self, intake: &mut Intake, limit: usize) -> bool {
        let inbox = &mut intake.inbox;
        let is_below = |surplus| inbox.jobs.len().saturating_add_signed(surplus) < limit;
        is_below(inbox.surplus_bound) || {
            let surplus = self.outlet.surplus.load(Relaxed);
            inbox.surplus_bound = surplus;
            is_below(surplus)
        }
    }
}

impl Locked<'_> {
    /// A task counts until its claimant has reported it, so a pool does not terminate under a canceller.
    #[inline]
    pub fn queued(&self) -> usize {
        self.intake.inbox.jobs.len().saturating_add_signed(self.pool.outlet.surplus.load(Relaxed))
    }

    /// Dead ones included.
    #[inline]
    pub fn entries(&self) -> usize {
        self.outlet.jobs.len() + self.intake.inbox.jobs.len()
    }

    /// The oldest task.
    #[inline]
    pub fn pop(&mut self) -> Option<Ready> {
        self.pool.outlet.pop(&mut self.outlet).or_else(|| {
            self.refill();
            self.pool.outlet.pop(&mut self.outlet)
        })
    }

    /// The task to drop in favour of a new one, for which there is then room.
    pub fn evict(&mut self) -> Result<Option<Ready>> {
        // Popping may swap the buffers.
        self.outlet.jobs.try_reserve(1)?;
        self.intake.reserve(1)?;
        Ok(self.pop())
    }

    #[inline]
    fn refill(&mut self) {
        let arrived = self.intake.inbox.jobs.len();
        if arrived == 0 {
            return;
        }
        // Starting from the front again keeps a large buffer's other pages untouched.
        self.outlet.jobs.clear();
        std::mem::swap(&mut self.outlet.jobs, &mut self.intake.inbox.jobs);
        self.raise_surplus(arrived);
        if self.intake.inbox.jobs.capacity() > SPARE_WHEN_BUSY.max(8 * arrived) {
            let mut smaller = VecDeque::new();
            if smaller.try_reserve(arrived).is_ok() {
                self.intake.inbox.jobs = smaller;
            }
        }
    }

    #[inline]
    fn raise_surplus(&mut self, by: usize) {
        self.pool.outlet.add(by as isize);
        self.intake.inbox.surplus_bound = self.pool.outlet.surplus.load(Relaxed);
    }

    /// Notes that one entry has died. Sweeping only when most are dead makes that constant time on average.
    pub fn bury_one(&mut self) {
        self.pool.outlet.add(-1);
        let alive = self.queued();
        if self.entries() > 2 * alive + MIN_SWEEP {
            self.intake.close_lanes();
            self.outlet.jobs.retain(Job::is_alive);
            let before = self.intake.inbox.jobs.len();
            self.intake.inbox.jobs.retain(Job::is_alive);
            self.raise_surplus(before - self.intake.inbox.jobs.len());
            self.release_spare_memory();
        }
    }

    /// Needs closed lanes.
    pub fn release_spare_memory(&mut self) {
        for jobs in [&mut self.outlet.jobs, &mut self.intake.inbox.jobs] {
            if jobs.is_empty() && jobs.capacity() > SPARE_WHEN_ASLEEP {
                *jobs = VecDeque::new();
            }
        }
    }
}
