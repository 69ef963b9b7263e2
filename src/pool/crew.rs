//! Who the workers are, what each is doing, and which one to wake. All of it is under the intake's lock.

use super::lane::Lane;
use super::stats::Tally;
use crate::error::Result;
use crate::sync::{JoinHandle, Lock, Shared};
use crate::task::{Ready, Thread};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// How an idle worker waits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Rest {
    Asleep,
    /// It is about to look at the queue again by itself, so nobody need wake it or anyone else.
    Dozing,
    /// Waking it costs no system call.
    Spinning,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Busy,
    Idle(Rest),
    /// Free, and on its way to look at the queue.
    Summoned,
    /// These two will look at the queue as well, but only after a hook that may take any time.
    Starting,
    Retiring,
}

/// What a worker uses without the intake's lock. It passes on to the next worker with the same index.
#[derive(Default)]
#[repr(align(128))]
pub struct Desk {
    pub tally: Tally<AtomicU64>,
    pub is_active: AtomicBool,
    pub lane: Lock<Lane>,
    pub diary: super::view::Diary,
    pub first_task: Lock<Option<Ready>>,
}

struct Seat {
    desk: Shared<Desk>,
    occupant: Option<(&'static Thread, JoinHandle)>,
    activity: Activity,
}

/// The fields that each submission reads come first.
#[derive(Default)]
#[repr(C)]
pub struct Crew {
    size: u32,
    summoned: u32,
    starting: u32,
    retiring: u32,
    /// The next to be woken is last: the most alert, and of those the one that fell idle last.
    idle: Vec<(u32, Rest, &'static Thread)>,
    seats: Vec<Seat>,
    largest: usize,
    /// Each thread that leaves joins the one before it, so joining this one joins them all.
    pub last_to_leave: Option<JoinHandle>,
}

impl Crew {
    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    pub fn largest(&self) -> usize {
        self.largest
    }

    pub fn staying(&self) -> usize {
        (self.size - self.retiring) as usize
    }

    /// The workers that will take a queued task without finishing another first.
    #[inline]
    pub fn free(&self) -> usize {
        self.idle.len() + (self.summoned + self.starting + self.retiring) as usize
    }

    /// The free workers that are in no hook.
    #[inline]
    pub fn outside_hooks(&self) -> usize {
        self.idle.len() + self.summoned as usize
    }

    pub fn busy(&self) -> usize {
        self.size() - self.free()
    }

    /// Whether no worker is in a task or a hook.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.outside_hooks() == self.size()
    }

    /// Whether one of the next two workers to be woken rests in this way.
    #[inline]
    pub fn has(&self, rest: Rest) -> bool {
        self.idle.iter().rev().take(2).any(|idle| idle.1 == rest)
    }

    pub fn desk(&self, index: usize) -> &Shared<Desk> {
        &self.seats[index].desk
    }

    pub fn desks(&self) -> impl Iterator<Item = &Desk> {
        self.seats.iter().map(|seat| &*seat.desk)
    }

    /// `None` past the last seat.
    pub fn thread_at(&self, index: usize) -> Option<Option<&'static Thread>> {
        Some(self.seats.get(index)?.occupant.as_ref().map(|occupant| occupant.0))
    }

    /// The lowest free index, with all the memory that a worker there will need.
    pub fn reserve_seat(&mut self) -> Result<usize> {
        if self.size() < self.seats.len() {
            return Ok(self.seats.iter().position(|seat| seat.occupant.is_none()).expect("a seat is empty"));
        }
        self.seats.try_reserve(1)?;
        self.idle.try_reserve(self.seats.len() + 1)?;
        self.seats.push(Seat { desk: Shared::new(Desk::default)?, occupant: None, activity: Activity::Busy });
        Ok(self.size())
    }

    pub fn occupy(&mut self, index: usize, thread: &'static Thread, handle: JoinHandle, activity: Activity) {
        self.size += 1;
        self.largest = self.largest.max(self.size());
        self.seats[index].occupant = Some((thread, handle));
        self.set(index, activity);
    }

    /// Returns the thread that the leaver must join.
    pub fn vacate(&mut self, index: usize) -> Option<JoinHandle> {
        self.set(index, Activity::Busy);
        self.size -= 1;
        std::mem::replace(
            &mut self.last_to_leave,
            self.seats[index].occupant.take().map(|occupant| occupant.1),
        )
    }

    #[inline]
    pub fn set(&mut self, index: usize, activity: Activity) {
        let seat = &mut self.seats[index];
        match std::mem::replace(&mut seat.activity, activity) {
            Activity::Busy => {}
            Activity::Idle(_) => match self.idle.iter().rposition(|idle| idle.0 as usize == index) {
                Some(place) => _ = self.idle.remove(place),
                None => self.summoned -= 1,
            },
            Activity::Summoned => self.summoned -= 1,
            Activity::Starting => self.starting -= 1,
            Activity::Retiring => self.retiring -= 1,
        }
        match activity {
            Activity::Busy => {}
            Activity::Idle(rest) => {
                let more_alert = self.idle.iter().rev().take_while(|other| other.1 > rest).count();
                let thread = seat.occupant.as_ref().expect("a worker has a seat").0;
                self.idle.insert(self.idle.len() - more_alert, (index as u32, rest, thread));
            }
            Activity::Summoned => self.summoned += 1,
            Activity::Starting => self.starting += 1,
            Activity::Retiring => self.retiring += 1,
        }
    }

    /// Sees to it that some free worker looks at the queue. The caller unparks the result after unlocking.
    ///
    /// The worker's seat still says idle: that it is off the list is how it learns that it was summoned.
    #[inline(always)]
    pub fn summon(&mut self) -> Option<&'static Thread> {
        let &(_, rest, thread) = self.idle.last()?;
        if rest == Rest::Dozing || rest == Rest::Asleep && self.summoned > 0 {
            return None;
        }
        self.idle.pop();
        self.summoned += 1;
        Some(thread)
    }

    /// Makes every idle worker look at the pool's state.
    pub fn summon_all(&mut self) {
        self.summoned += self.idle.len() as u32;
        self.idle.drain(..).for_each(|(_, _, thread)| thread.unpark());
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::{Activity, Crew, Rest};

    fn crew_of(activities: &[Activity]) -> Crew {
        let mut crew = Crew::default();
        for &activity in activities {
            let index = crew.reserve_seat().unwrap();
            assert!(crew.idle.capacity() > index);
            crew.occupy(index, Box::leak(Box::default()), crate::sync::spawn(0, || ()).unwrap(), activity);
        }
        crew
    }

    fn summon(crew: &mut Crew) -> Option<usize> {
        let thread = crew.summon()?;
        (0..).find(|&index| std::ptr::eq(crew.thread_at(index).unwrap().unwrap(), thread))
    }

    #[test]
    fn the_most_alert_worker_is_summoned_and_no_more_than_are_needed() {
        let [asleep, dozing, spinning] = [Rest::Asleep, Rest::Dozing, Rest::Spinning].map(Activity::Idle);
        let mut crew = crew_of(&[spinning, asleep, dozing, asleep, Activity::Busy, Activity::Starting]);
        assert_eq!(
            (crew.free(), crew.busy(), crew.has(Rest::Dozing), crew.has(Rest::Asleep)),
            (5, 1, true, false)
        );
        assert_eq!(summon(&mut crew), Some(0));
        crew.set(0, Activity::Busy);
        assert_eq!(summon(&mut crew), None);
        crew.set(2, Activity::Busy);
        assert_eq!([summon(&mut crew), summon(&mut crew)], [Some(3), None]);
        crew.set(3, spinning);
        crew.set(4, Activity::Summoned);
        assert_eq!([summon(&mut crew), summon(&mut crew)], [Some(3), None]);
    }
}
