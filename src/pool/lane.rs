//! A worker's own tail of the queue, for the tasks that its tasks submit. It is open only while admission has
//! nothing to decide and nobody to wake, so using it touches no memory that other threads do.

use super::state::Intake;
use crate::error::Result;
use crate::task::{Job, Offer, Task};
use arrayvec::ArrayVec;

const CAPACITY: usize = 64;

#[derive(Default)]
pub struct Lane {
    is_open: bool,
    jobs: ArrayVec<Job, CAPACITY>,
    /// Tasks that the worker took back and ran.
    pub taken_back: u64,
}

impl Lane {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.is_open && !self.jobs.is_full()
    }

    #[inline(always)]
    pub fn push(&mut self, offer: Offer) {
        if let Some(job) = offer.enqueue() {
            self.jobs.push(job);
        }
    }

    /// False if its entry is elsewhere.
    #[inline]
    pub fn remove(&mut self, task: Task) -> bool {
        let Some(place) = self.jobs.iter().rposition(|job| job.is(task)) else { return false };
        if place + 1 < self.jobs.len() {
            self.jobs.copy_within(place + 1.., place);
        }
        self.jobs.pop();
        self.taken_back += 1;
        true
    }
}

impl Intake {
    pub fn open_lane(&mut self, index: usize) -> Result {
        if self.crew.desk(index).lane.lock().is_open {
            self.close_lanes();
        }
        self.inbox.reserve((self.inbox.open_lanes + 1) * CAPACITY)?;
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
            lane.jobs.drain(..).for_each(|job| self.inbox.append(job));
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::{CAPACITY, Lane};
    use crate::task::{Handle, Local, Offer, Work};

    #[test]
    fn a_lane_takes_tasks_while_it_is_open_and_gives_any_back() {
        let tasks = Local::with(|local| [(); CAPACITY].map(|()| Handle::new(local, Work::PROMISE).unwrap()));
        let mut lane = Lane::default();
        assert!(!lane.has_room());
        lane.is_open = true;
        for task in &tasks {
            assert!(lane.has_room());
            lane.push(Offer::Private(**task));
        }
        assert!(!lane.has_room() && lane.remove(*tasks[1]) && !lane.remove(*tasks[1]));
        assert!(lane.jobs[1..].iter().zip(&tasks[2..]).all(|(job, task)| job.is(**task)));
    }
}
