//! The tasks of a group, and what is known of how they ended.

use crate::error::{Error, Result};
use crate::task::{Handle, HomeId, Local, Outcome, Progress, Task};
use smallvec::SmallVec;

/// Fewer members than this are not worth a sweep.
const MIN_SWEEP: usize = 4096;

#[derive(Default)]
pub struct Members {
    /// The oldest first. They only ever move towards the front.
    tasks: SmallVec<[Handle; 8]>,
    /// So many of the first have stopped, and how has been noted.
    stopped: usize,
    /// So many of the first are of no use to a helping worker.
    passed_over: usize,
    after_last_sweep: usize,
    endings: Endings,
}

#[derive(Clone, Copy, Default)]
pub struct Endings {
    /// The first error code.
    pub error: i32,
    pub any_cancelled: bool,
}

impl Endings {
    fn note(&mut self, member: Task) {
        match member.outcome(false) {
            Some(Outcome::Failure { error, .. }) if self.error == 0 => self.error = error,
            Some(Outcome::Cancelled) => self.any_cancelled = true,
            _ => {}
        }
    }
}

impl Members {
    #[inline]
    pub fn all(&self) -> &[Handle] {
        &self.tasks
    }

    #[inline]
    pub fn endings(&self) -> Endings {
        self.endings
    }

    pub fn note(&mut self, member: Task) {
        self.endings.note(member);
    }

    /// Makes room for one [`Members::add`].
    #[inline]
    pub fn reserve(&mut self) -> Result {
        let is_full = self.tasks.len() == self.tasks.capacity();
        if is_full { self.tasks.try_reserve(1).or(Err(Error::NO_MEMORY)) } else { Ok(()) }
    }

    /// True if it is time for a sweep.
    #[inline]
    pub fn add(&mut self, member: Handle) -> bool {
        self.tasks.push(member);
        self.tasks.len() > 2 * self.after_last_sweep + MIN_SWEEP
    }

    /// For a member that has not started.
    pub fn remove(&mut self, member: Task) -> Option<Handle> {
        let place = self.tasks.iter().rposition(|other| **other == member)?;
        (self.stopped, self.passed_over) = (self.stopped.min(place), self.passed_over.min(place));
        Some(self.tasks.remove(place))
    }

    /// The oldest member that has not stopped.
    #[inline]
    pub fn first_unstopped(&mut self) -> Option<Task> {
        for member in &self.tasks[self.stopped..] {
            if !member.has_stopped_well() {
                if !member.has_stopped() {
                    return Some(**member);
                }
                self.endings.note(**member);
            }
            self.stopped += 1;
            // Each cell is in the cache of a worker, and is about to be written here.
            self.tasks.get(self.stopped + 16).inspect(|ahead| ahead.prefetch(0));
        }
        None
    }

    /// The first that a worker of `home` may be able to run: it is queued there, or being submitted.
    pub fn first_for(&mut self, home: HomeId) -> Option<Task> {
        let is_for = |task: &Handle| task.is_queued_in(home) || task.progress() == Progress::New;
        self.passed_over += self.tasks[self.passed_over..].iter().take_while(|task| !is_for(task)).count();
        self.tasks.get(self.passed_over).map(|task| **task)
    }

    /// Lets go of them, once all have stopped, up to one that must be released outside the group's lock.
    #[inline]
    pub fn shed(&mut self, local: &Local) -> Option<Handle> {
        let with_user_code =
            std::iter::from_fn(|| self.tasks.pop()).find_map(|member| member.release_quietly(local));
        (self.stopped, self.passed_over) = (self.tasks.len(), self.tasks.len());
        with_user_code
    }

    /// Takes out every member that has stopped, so that a group which nobody waits for does not grow.
    #[cold]
    pub fn sweep(&mut self) -> Vec<Handle> {
        let mut stopped = Vec::new();
        if stopped.try_reserve(self.tasks.len()).is_ok() {
            let mut kept = 0;
            for place in 0..self.tasks.len() {
                if self.tasks[place].has_stopped() {
                    self.endings.note(*self.tasks[place]);
                } else {
                    self.tasks.swap(kept, place);
                    kept += 1;
                }
            }
            stopped.extend(self.tasks.drain(kept..));
        }
        (self.after_last_sweep, self.stopped, self.passed_over) = (self.tasks.len(), 0, 0);
        stopped
    }
}
