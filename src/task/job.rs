//! A task on its way through a queue: offered, queued, and ready to run.

use super::cell::Task;
use super::claim::{Claim, Doomed};
use super::frame::Scope;
use super::handle::Handle;
use super::home::HomeId;
use super::listeners::Listeners;
use super::local::Local;
use super::outcome::FailureHook;
use super::state::Phase;
use super::work::{Pointer, RawRunnable, Runnable};
use crate::error::{Result, error};
use crate::sync::table::Token;

/// Work that is still the submitter's, who has a handle to its task.
#[derive(Clone, Copy)]
pub enum Offer {
    /// It has no future, so it needs no cell.
    Bare(Runnable),
    /// No other thread knows the task yet, which saves two atomic operations.
    Private(Task),
    Known(Task),
}

impl Offer {
    #[inline(always)]
    pub fn task(self) -> Option<Task> {
        match self {
            Offer::Bare(_) => None,
            Offer::Private(task) | Offer::Known(task) => Some(task),
        }
    }

    #[inline(always)]
    fn is_private(self) -> bool {
        !matches!(self, Offer::Known(_))
    }

    /// The first step in offering it to a pool. It ends with a job, a claim or [`Offer::move_out`].
    #[inline(always)]
    pub fn move_in(self, home: HomeId) -> Result {
        match self.task() {
            Some(task) if !self.is_private() && task.is_inherited() => task.check_not_forked(),
            Some(task) if !task.move_in(home, self.is_private()) => {
                Err(error!(Invalid, "the future is running, or has been handed to a pool already"))
            }
            _ => Ok(()),
        }
    }

    pub fn move_out(self) {
        if let Some(task) = self.task() {
            task.move_out();
        }
    }

    #[inline]
    pub fn set_stamp(self, stamp: u64) {
        self.task().inspect(|task| task.set_stamp(stamp, self.is_private()));
    }

    /// The entry to queue, or nothing if the task has been cancelled or run meanwhile.
    #[inline(always)]
    pub fn enqueue(self) -> Option<Job> {
        match self {
            Offer::Bare(runnable) => Some(runnable.into()),
            Offer::Private(task) | Offer::Known(task) => {
                let job = task.state().enqueue(self.is_private()).then(|| Job::of_number(task.token().0));
                if job.is_some() && !self.is_private() && task.state().load().is_listened_to() {
                    // A worker that waits for it may have to run it.
                    task.with_listeners(Listeners::take_waiters).wake();
                }
                self.or_move_out(job)
            }
        }
    }

    /// As [`Offer::enqueue`], for running it at once.
    pub fn claim(self) -> Option<Ready> {
        match self {
            Offer::Bare(runnable) => Some(Ready::Bare(runnable)),
            Offer::Private(task) | Offer::Known(task) => {
                self.or_move_out(task.claim(Phase::Loose).map(Ready::Task))
            }
        }
    }

    #[inline(always)]
    fn or_move_out<T>(self, taken: Option<T>) -> Option<T> {
        if taken.is_none() {
            self.move_out();
        }
        taken
    }

    pub fn to_handle(self, local: &Local) -> Result<Handle> {
        match self {
            Offer::Bare(runnable) => Handle::new(local, runnable.into_work(local)),
            Offer::Known(task) if task.is_lent() => {
                Err(error!(Invalid, "the future has been handed to an executor already"))
            }
            Offer::Private(task) | Offer::Known(task) => Ok(task.share()),
        }
    }
}

/// A queue entry. It does not keep its task: a cancel frees that at once and leaves the entry dead.
///
/// As an enum it would be larger, and would not be passed in registers.
#[derive(Clone, Copy)]
pub struct Job {
    function: Option<RawRunnable>,
    /// The function's argument. Without one, a task's token or a stamp.
    word: Pointer,
}

const IS_STAMP: u64 = 1 << 63;

impl From<Runnable> for Job {
    #[inline(always)]
    fn from(Runnable(function, word): Runnable) -> Job {
        Job { function: Some(function), word }
    }
}

impl Job {
    #[inline(always)]
    fn of_number(number: u64) -> Job {
        Job { function: None, word: Pointer(std::ptr::without_provenance_mut(number as usize)) }
    }

    #[inline(always)]
    fn number(self) -> Option<u64> {
        self.function.is_none().then_some(self.word.0.addr() as u64)
    }

    #[inline(always)]
    pub fn is_bare(self) -> bool {
        self.function.is_some()
    }

    /// Holds the stamp of the bare entry behind it, which has no cell for one.
    #[inline]
    pub fn of_stamp(stamp: u64) -> Job {
        Job::of_number(stamp | IS_STAMP)
    }

    #[inline(always)]
    pub fn stamp(self) -> Option<u64> {
        self.number().filter(|number| number & IS_STAMP != 0).map(|number| number & !IS_STAMP)
    }

    #[inline(always)]
    pub fn task(self) -> Option<Task> {
        Task::named(Token(self.number().filter(|number| number & IS_STAMP == 0)?))
    }

    pub fn is_alive(&self) -> bool {
        self.task().is_none_or(|task| Task::remembered(task.token()).is_some_and(Task::is_queued))
    }

    #[inline]
    pub fn is(&self, task: Task) -> bool {
        self.number() == Some(task.token().0)
    }

    /// Nothing, if the entry is dead or a stamp.
    #[inline(always)]
    pub fn claim(self) -> Option<Ready> {
        match self.function {
            Some(function) => Some(Ready::Bare(Runnable(function, self.word))),
            None => self.task()?.claim_queued().map(Ready::Task),
        }
    }
}

/// Work that its holder must run or cancel.
pub enum Ready {
    Bare(Runnable),
    Task(Claim),
}

impl Ready {
    #[inline(never)]
    pub fn run(self, local: &Local, scope: Scope<'_>, if_unread: Option<&FailureHook>) {
        match self {
            Ready::Bare(runnable) => local.enter(scope, None, || runnable.run()),
            Ready::Task(claim) => claim.run(local, scope, if_unread).publish().finish(local),
        }
    }

    /// As [`Claim::doom`].
    pub fn doom(self) -> Doomed {
        match self {
            Ready::Bare(runnable) => Doomed::Bare(runnable),
            Ready::Task(claim) => claim.doom(),
        }
    }
}
