//! The queue. From oldest to newest, its entries are in the ring, the overflow and the lanes.
//!
//! Submitters push under one lock and workers pop from the ring under another, so that all they share is the
//! entry. An entry whose task was claimed by somebody else is dead, and stays until it is popped or swept.

use super::Pool;
use super::ranks::Ranks;
use super::state::Locked;
use crate::error::{Result, error};
use crate::sync::atomic::AtomicU64;
use crate::sync::ring::{self, Reader, Watcher, Writer};
use crate::sync::{Lock, Relaxed};
use crate::task::{Job, Offer, Ready, Runnable};
use crossbeam_utils::CachePadded;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;

/// Fewer dead entries than this are not worth a sweep.
const MIN_SWEEP: usize = 256;
/// Entries of spare capacity that a pool keeps when its workers sleep (256 KiB), and while they work (16 MiB).
const SPARE_WHEN_ASLEEP: usize = 1 << 14;
const SPARE_WHEN_BUSY: usize = 1 << 20;
/// How far ahead a worker fetches the cells of tasks.
const PREFETCH: u64 = 8;

/// The submitters' end.
#[repr(C)]
pub struct Inbox {
    ring: Writer<Job>,
    /// Tasks that have been in the ring or the overflow.
    pub entered: u64,
    /// A recent [`Front::left`], which is costly to read since workers keep writing it.
    left_at_least: u64,
    pub open_lanes: usize,
    /// It has room for all that the open lanes can hold.
    overflow: VecDeque<Job>,
    /// If the pool has priorities, every entry is here instead.
    ranks: Option<Ranks>,
}

/// The workers' end.
pub struct Outlet {
    ring: Reader<Job>,
    /// Taking a task has consequences just now that only [`Locked::settle`] can draw.
    pub needs_both_locks: bool,
    /// The last stamp that was popped, and the position after it.
    stamp: (u64, u64),
}

impl Outlet {
    #[inline]
    pub fn position(&self) -> u64 {
        self.ring.position()
    }

    /// The stamp of the entry that has just been popped, if that is a bare one.
    #[inline]
    pub fn stamp(&self) -> Option<u64> {
        self.stamp_for(self.position().wrapping_sub(1))
    }

    /// That of the entry at `position`, if it is the last stamp that was popped.
    #[inline]
    pub fn stamp_for(&self, position: u64) -> Option<u64> {
        (self.stamp.1 == position).then_some(self.stamp.0)
    }
}

#[repr(C)]
pub struct Front {
    /// Tasks that have left the queue at its front, and in any other way. Both are written under the lock.
    popped: AtomicU64,
    buried: AtomicU64,
    pub outlet: Lock<Outlet>,
}

/// What a worker watches while it lingers. Both are only hints.
pub struct Lookout {
    pub ring: Watcher<Job>,
    /// There is something to do that the ring does not show.
    is_called: CachePadded<AtomicBool>,
}

impl Lookout {
    #[inline]
    pub fn is_called(&self) -> bool {
        self.is_called.load(Relaxed)
    }

    #[inline]
    pub fn call(&self, is_called: bool) {
        if self.is_called() != is_called {
            self.is_called.store(is_called, Relaxed);
        }
    }
}

pub fn new(has_priorities: bool) -> Result<(Inbox, Front, Lookout)> {
    let (writer, reader, watcher) = ring::new()?;
    Ok((
        Inbox {
            ring: writer,
            entered: 0,
            left_at_least: 0,
            open_lanes: 0,
            overflow: VecDeque::new(),
            ranks: has_priorities.then(Ranks::new).transpose()?,
        },
        Front {
            popped: 0.into(),
            buried: 0.into(),
            outlet: Lock::new(Outlet { ring: reader, needs_both_locks: false, stamp: (0, u64::MAX - 1) }),
        },
        Lookout { ring: watcher, is_called: Default::default() },
    ))
}

impl Front {
    #[inline]
    pub fn popped(&self) -> u64 {
        self.popped.load(Relaxed)
    }

    #[inline]
    fn count_popped(&self) {
        self.popped.store(self.popped() + 1, Relaxed);
    }

    #[inline]
    fn left(&self) -> u64 {
        self.popped() + self.buried.load(Relaxed)
    }

    /// The oldest task in the ring. A worker that is alone there also fetches a cell that it will want soon.
    #[inline(always)]
    pub fn pop(&self, outlet: &mut Outlet, is_alone: bool) -> Option<Ready> {
        loop {
            let job = outlet.ring.pop()?;
            if !job.is_bare() {
                if let Some(task) = job.task() {
                    task.prefetch(0);
                    is_alone.then(|| outlet.ring.peek(PREFETCH)?.task().inspect(|ahead| ahead.prefetch(0)));
                } else if let Some(stamp) = job.stamp() {
                    outlet.stamp = (stamp, outlet.position());
                }
            }
            if let Some(ready) = job.claim() {
                self.count_popped();
                return Some(ready);
            }
        }
    }
}

impl Inbox {
    #[inline(always)]
    pub fn reserve(&mut self, entries: usize) -> Result {
        let has_room = self.overflow.capacity() - self.overflow.len() >= entries;
        if has_room { Ok(()) } else { Ok(self.overflow.try_reserve(entries)?) }
    }

    /// Needs reserved room.
    #[inline(always)]
    pub fn append(&mut self, job: Job) {
        self.entered += 1;
        self.append_uncounted(job);
    }

    #[inline(always)]
    fn append_uncounted(&mut self, job: Job) {
        if !self.overflow.is_empty() || !self.ring.push(job) {
            self.overflow.push_back(job);
        }
    }

    #[inline(always)]
    pub fn is_ranked(&self) -> bool {
        self.ranks.is_some()
    }

    #[inline]
    pub fn check_priority(&self, priority: i32) -> Result {
        match priority {
            0 => Ok(()),
            _ if self.is_ranked() => Ranks::check(priority),
            _ => Err(error!(Invalid, "priority is {i}, but the pool was not made with priorities", priority)),
        }
    }

    #[inline]
    pub fn reserve_one(&mut self, priority: i32) -> Result {
        match &mut self.ranks {
            Some(ranks) => ranks.reserve(priority),
            None => self.reserve(1),
        }
    }

    /// Needs closed lanes and reserved room.
    #[inline(always)]
    pub fn push(&mut self, offer: Offer, priority: i32) {
        match (offer.enqueue(), &mut self.ranks) {
            (Some(job), Some(ranks)) => {
                ranks.push(job, priority);
                self.entered += 1;
            }
            (Some(job), None) => self.append(job),
            (None, _) => {}
        }
    }

    /// Whether pushing that many entries needs only stores. A worker knows of an overflow that is in use.
    #[inline(always)]
    fn is_easy(&mut self, entries: usize) -> bool {
        self.open_lanes == 0
            && if self.overflow.is_empty() {
                self.ring.has_room(entries as u64)
            } else {
                self.overflow.len() + entries <= self.overflow.capacity()
            }
    }

    /// As [`Inbox::push`], if that is easy.
    #[inline(always)]
    pub fn try_push(&mut self, offer: Offer) -> bool {
        let is_easy = self.is_easy(1);
        if let Some(job) = is_easy.then(|| offer.enqueue()).flatten() {
            self.append(job);
        }
        is_easy
    }

    #[inline]
    pub fn try_push_stamped(&mut self, runnable: Runnable, stamp: u64) -> bool {
        let is_easy = self.is_easy(2);
        if is_easy {
            self.append_uncounted(Job::of_stamp(stamp));
            self.append(runnable.into());
        }
        is_easy
    }

    /// Whether there may be entries that the ring does not show.
    #[inline]
    pub fn has_hidden_entries(&self) -> bool {
        !self.overflow.is_empty() || self.open_lanes > 0 || self.is_ranked()
    }

    fn release_spare_memory(&mut self, most: usize) {
        if self.overflow.capacity() > most && !self.has_hidden_entries() {
            let mut smaller = VecDeque::new();
            // Whoever has reserved room counts on it.
            if smaller.try_reserve(1).is_ok() {
                self.overflow = smaller;
            }
        }
    }
}

impl Pool {
    /// Whether fewer than `limit` tasks are queued. Needs only the intake's lock, and closed lanes.
    #[inline]
    pub(super) fn has_fewer_queued_than(&self, inbox: &mut Inbox, limit: usize) -> bool {
        let is_below = |inbox: &Inbox| inbox.entered.saturating_sub(inbox.left_at_least) < limit as u64;
        is_below(inbox) || {
            inbox.left_at_least = self.front.left();
            is_below(inbox)
        }
    }
}

impl Locked<'_> {
    /// A task counts until its claimant has reported it, so a pool does not terminate under a canceller.
    #[inline]
    pub fn queued(&self) -> usize {
        self.intake.inbox.entered.saturating_sub(self.pool.front.left()) as usize
    }

    #[inline]
    fn in_ring(&self) -> usize {
        (self.intake.inbox.ring.position() - self.outlet.position()) as usize
    }

    /// Dead ones and stamps included.
    #[inline]
    pub fn entries(&self) -> usize {
        self.in_ring()
            + self.intake.inbox.overflow.len()
            + self.intake.inbox.ranks.as_ref().map_or(0, |ranks| ranks.len)
    }

    /// The task to evict for one of that priority.
    pub fn pop_least_urgent(&mut self, priority: i32) -> Option<Ready> {
        if self.intake.inbox.is_ranked() {
            self.pop_ranked(|ranks| ranks.pop_least_urgent(priority))
        } else {
            self.pop()
        }
    }

    fn pop_ranked(&mut self, pop: impl Fn(&mut Ranks) -> Option<Job>) -> Option<Ready> {
        let ranks = self.intake.inbox.ranks.as_mut()?;
        std::iter::from_fn(|| pop(ranks)).find_map(Job::claim).inspect(|_| self.pool.front.count_popped())
    }

    /// The next task to run.
    #[inline]
    pub fn pop(&mut self) -> Option<Ready> {
        if self.intake.inbox.is_ranked() {
            return self.pop_ranked(Ranks::pop_most_urgent);
        }
        loop {
            let ready = self.pool.front.pop(&mut self.outlet, false);
            if ready.is_some() || self.intake.inbox.overflow.is_empty() {
                return ready;
            }
            self.outlet.ring.make_room();
            let Inbox { ring, overflow, .. } = &mut self.intake.inbox;
            let moved = overflow.iter().take_while(|&&job| ring.push(job)).count();
            overflow.drain(..moved);
            self.intake.inbox.release_spare_memory(SPARE_WHEN_BUSY);
        }
    }

    /// Notes that one entry has died. Sweeping only when most are dead makes that constant time on average.
    pub fn bury_one(&mut self) {
        let buried = &self.pool.front.buried;
        buried.store(buried.load(Relaxed) + 1, Relaxed);
        // A task has up to two entries.
        if self.entries() > 3 * self.queued() + MIN_SWEEP {
            self.intake.close_lanes();
            let in_ring = self.in_ring();
            let Inbox { ring, overflow, .. } = &mut self.intake.inbox;
            for _ in 0..in_ring {
                if let Some(job) = self.outlet.ring.pop().filter(Job::is_alive) {
                    self.outlet.ring.make_room();
                    ring.push(job);
                }
            }
            overflow.retain(Job::is_alive);
            self.intake.inbox.ranks.as_mut().map(Ranks::sweep);
            self.release_spare_memory();
        }
    }

    pub fn release_spare_memory(&mut self) {
        self.intake.inbox.release_spare_memory(SPARE_WHEN_ASLEEP);
        if let Some(ranks) = self.intake.inbox.ranks.as_mut() {
            ranks.release_spare_memory(SPARE_WHEN_ASLEEP);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use crate::task::{Handle, Local, Offer, Work};

    #[test]
    fn the_easy_push_never_allocates_and_the_ring_hides_nothing() {
        let (mut inbox, _, lookout) = super::new(false).unwrap();
        let tasks = Local::with(|local| [(); 2000].map(|()| Handle::new(local, Work::PROMISE).unwrap()));
        let mut offers = tasks.iter().map(|task| Offer::Private(**task));
        while inbox.try_push(offers.next().unwrap()) {}
        assert!(inbox.entered == 1024 && !inbox.has_hidden_entries() && lookout.ring.has_reached(1023));
        inbox.reserve(100).unwrap();
        let capacity = inbox.overflow.capacity();
        inbox.push(offers.next().unwrap(), 0);
        while inbox.try_push(offers.next().unwrap()) {}
        assert!(
            inbox.has_hidden_entries()
                && (inbox.overflow.len(), inbox.overflow.capacity()) == (capacity, capacity)
        );
        inbox.overflow.clear();
        inbox.release_spare_memory(capacity);
        assert_eq!(inbox.overflow.capacity(), capacity);
        inbox.release_spare_memory(capacity - 1);
        assert!(inbox.overflow.capacity() < capacity);
        inbox.open_lanes = 1;
        assert!(inbox.has_hidden_entries());
        for is_called in [true, true, false] {
            lookout.call(is_called);
            assert_eq!(lookout.is_called(), is_called);
        }
    }
}
