//! The tasks that a wait depends on, so that a waiting worker can run those that are queued in its own pool.

use super::cell::Task;
use super::home::HomeId;
use super::listeners::Watcher;
use super::local::Local;
use super::signal::Signal;
use super::state::Phase;
use super::wait::Patience;
use crate::error::Result;
use crate::sync::table::Token;
use crate::sync::{Lock, Shared};
use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};

/// It keeps no task: entries go stale, and are dropped when they are met or the list has doubled.
#[derive(Default)]
pub struct Backlog {
    tasks: VecDeque<Task>,
    reserved: usize,
    after_last_sweep: usize,
    /// So many at the front are known to be of no use to a worker of the home with this index. As an
    /// `Option` it compiles to a branch on bytes that are not set, which Memcheck reports.
    passed_over: (u32, usize),
    /// Tasks that will come back when they are queued or end. Each has a place reserved.
    watched: HashSet<Token, BuildHasherDefault<DefaultHasher>>,
}

impl Backlog {
    /// Makes room for one [`Backlog::add`].
    pub fn reserve(&mut self) -> Result {
        if self.tasks.len() > 2 * self.after_last_sweep + 1024 {
            self.tasks.retain(|task| task.is_new());
            (self.after_last_sweep, self.passed_over) = (self.tasks.len(), (0, 0));
        }
        self.tasks.try_reserve(self.reserved + 1)?;
        self.reserved += 1;
        Ok(())
    }

    /// For a task that its executor has accepted, or none if it refused.
    pub fn add(&mut self, task: Option<Task>) {
        self.reserved -= 1;
        self.tasks.extend(task);
    }

    /// What `on_news` must lead to.
    pub fn take_back(&mut self, watched: Task) {
        self.watched.remove(&watched.token());
        self.add(Some(watched));
    }

    /// The oldest task that is queued in `home`. So that the caller's lock is held briefly, it may instead be one that
    /// has just been found elsewhere. `on_news` is called when such a one is queued or ends, maybe under a pool's lock.
    pub fn next_in(
        &mut self,
        home: HomeId,
        on_news: impl FnOnce(Task) + Clone + Send + 'static,
    ) -> Result<Option<Task>> {
        if self.passed_over.0 != home.index() {
            self.passed_over = (home.index(), 0);
        }
        while let Some(&task) = self.tasks.get(self.passed_over.1) {
            let is_found = !task.is_queued_in(home) && self.watch(task, on_news.clone())?;
            if task.is_queued_in(home) {
                return Ok(Some(task));
            } else if task.is_queued() {
                self.passed_over.1 += 1;
            } else {
                self.tasks.swap_remove_front(self.passed_over.1);
            }
            if is_found {
                return Ok(Some(task));
            }
        }
        Ok(None)
    }

    /// Also adds the tasks that it awaits. False if it has ended, or is watched already.
    fn watch(&mut self, task: Task, on_news: impl FnOnce(Task) + Send + 'static) -> Result<bool> {
        if !task.is_new() || self.watched.contains(&task.token()) {
            return Ok(false);
        }
        self.watched.try_reserve(1)?;
        let watcher = Watcher::new(move || on_news(task))?;
        let is_watched = task.watch(watcher, |sources| {
            self.tasks.try_reserve(self.reserved + 1 + sources.len())?;
            self.tasks.extend(sources);
            Ok(())
        })?;
        if is_watched {
            self.reserved += 1;
            self.watched.insert(task.token());
        }
        Ok(is_watched)
    }
}

impl Task {
    /// Runs what it awaits, directly or not, as that is queued in `home`. Returns once it awaits nothing.
    #[cold]
    pub(super) fn help_sources(self, local: &Local, home: HomeId, patience: &Patience) -> Result {
        let shared = Shared::new(<(Lock<Backlog>, Signal)>::default)?;
        let ((backlog, news), for_watchers) = (&*shared, shared.clone());
        let on_news = move |task| (for_watchers.0.lock().take_back(task), for_watchers.1.notify_all()).1;
        backlog.lock().reserve()?;
        backlog.lock().add(Some(self));
        let next = || match backlog.lock().next_in(home, on_news.clone()) {
            // Asked second, since it must be watched before this thread sleeps.
            _ if !self.state().load().is_in(Phase::Awaiting) => Some(Ok(None)),
            Ok(None) => None,
            found => Some(found),
        };
        while let Some(source) = news.wait_for(local, patience, next)?? {
            patience.check(local)?;
            source.help(local, home)?;
        }
        Ok(())
    }
}
