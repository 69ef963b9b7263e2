//! The tasks that a wait depends on, so that a waiting worker can run those that are queued in its own pool.
//!
//! Watchers take a backlog's lock under a pool's. So its holder never waits for a task that has left NEW, since that
//! one's worker may be waiting for the pool.

use super::cell::Task;
use super::home::HomeId;
use super::listeners::Watcher;
use super::local::Local;
use super::signal::Signal;
use super::wait::Patience;
use crate::error::{Error, Result};
use crate::sync::spin::Backoff;
use crate::sync::table::Token;
use crate::sync::{Lock, Shared};
use smallvec::SmallVec;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};

#[derive(Clone, Copy)]
pub struct Entry {
    task: Token,
    /// The task that was added, and is this one or depends on it.
    root: Token,
}

fn named(token: Token) -> Task {
    Task::named(token).expect("a cell is never unmapped")
}

/// Why a task that is watched, or is another's source, matters.
#[derive(Default)]
struct Need {
    dependents: usize,
    is_root: bool,
    is_watched: bool,
    /// Those that count it among their dependents.
    sources: SmallVec<[Token; 1]>,
}

/// It keeps no task: entries go stale, and are dropped when they are met or the list has doubled.
#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<Entry>,
    reserved: usize,
    after_last_sweep: usize,
    /// So many at the front are known to be of no use to a worker of the home with this index. As an
    /// `Option` it compiles to a branch on bytes that are not set, which Memcheck reports.
    passed_over: (u32, usize),
    needs: HashMap<Token, Need, BuildHasherDefault<DefaultHasher>>,
    /// Tasks whose need may have changed. It has room for one from each watcher.
    news: Vec<Entry>,
    watchers: usize,
}

impl Backlog {
    /// Makes room for one [`Backlog::add`].
    pub fn reserve(&mut self) -> Result {
        if self.entries.len() > 2 * self.after_last_sweep + 1024 {
            self.entries.retain(|entry| named(entry.task).is_new());
            (self.after_last_sweep, self.passed_over) = (self.entries.len(), (0, 0));
        }
        self.entries.try_reserve(self.reserved + 1)?;
        self.reserved += 1;
        Ok(())
    }

    /// For a task that its executor has accepted, or none if it refused.
    pub fn add(&mut self, task: Option<Task>) {
        self.reserved -= 1;
        self.entries.extend(task.map(|task| Entry { task: task.token(), root: task.token() }));
    }

    /// What `on_news` must lead to.
    pub fn take_back(&mut self, entry: Entry) {
        if let Some(need) = self.needs.get_mut(&entry.task) {
            need.is_watched = false;
        }
        self.watchers -= 1;
        self.news.push(entry);
    }

    /// The oldest task that is queued in `home`. It may instead be one that has just been given a watcher, and that
    /// the caller prunes outside its lock. `on_news` is called when such a one is queued or ends.
    pub fn next_in(
        &mut self,
        home: HomeId,
        on_news: impl FnOnce(Entry) + Clone + Send + 'static,
    ) -> Result<Option<Task>> {
        while let Some(&entry) = self.news.last() {
            self.review(entry)?;
        }
        if self.passed_over.0 != home.index() {
            self.passed_over = (home.index(), 0);
        }
        while let Some(&entry) = self.entries.get(self.passed_over.1) {
            let task = named(entry.task);
            let is_needed =
                task.is_new() && (entry.task == entry.root || self.needs.contains_key(&entry.task));
            let is_found = is_needed && !task.is_queued_in(home) && self.watch(entry, on_news.clone())?;
            if is_needed && task.is_queued_in(home) {
                return Ok(Some(task));
            } else if is_needed && task.is_queued() {
                self.passed_over.1 += 1;
            } else {
                self.entries.swap_remove_front(self.passed_over.1);
            }
            if is_found {
                return Ok(Some(task));
            }
        }
        Ok(None)
    }

    /// Also adds the tasks that it awaits. False if it has ended, or is watched already.
    fn watch(&mut self, entry: Entry, on_news: impl FnOnce(Entry) + Send + 'static) -> Result<bool> {
        self.needs.try_reserve(1)?;
        self.news.try_reserve(self.watchers + 1)?;
        let need = self.needs.entry(entry.task).or_default();
        need.is_root |= entry.task == entry.root;
        if need.is_watched {
            return Ok(false);
        }
        let knows_sources = !need.sources.is_empty();
        let watcher = Watcher::new(entry.root, move || on_news(entry))?;
        let note = |sources: &[Task]| if knows_sources { Ok(()) } else { self.add_sources(entry, sources) };
        let is_watched = named(entry.task).watch(watcher, note)?;
        if let Some(need) = self.needs.get_mut(&entry.task).filter(|_| is_watched) {
            need.is_watched = true;
            self.watchers += 1;
        } else {
            self.news.push(entry);
        }
        Ok(is_watched)
    }

    fn add_sources(&mut self, dependent: Entry, sources: &[Task]) -> Result {
        let mut pending = SmallVec::new();
        pending.try_reserve(sources.len()).or(Err(Error::NO_MEMORY))?;
        pending.extend(sources.iter().filter(|source| source.is_new()).map(|source| source.token()));
        self.entries.try_reserve(self.reserved + pending.len())?;
        self.needs.try_reserve(pending.len())?;
        for &task in &pending {
            self.needs.entry(task).or_default().dependents += 1;
            self.entries.push_back(Entry { task, ..dependent });
        }
        self.needs.get_mut(&dependent.task).expect("it is being watched").sources = pending;
        Ok(())
    }

    /// Deals with the last of the news. What a task no longer awaits, or awaits in vain, is no longer needed by it.
    fn review(&mut self, entry: Entry) -> Result {
        let Some(need) = self.needs.get_mut(&entry.task) else {
            self.news.pop();
            return Ok(());
        };
        self.news.try_reserve(self.watchers + need.sources.len())?;
        self.entries.try_reserve(self.reserved + 1)?;
        self.news.pop();
        let task = named(entry.task);
        let is_needed = task.is_new() && (need.is_root || need.dependents > 0);
        let sources =
            if is_needed && task.is_awaiting() { SmallVec::new() } else { std::mem::take(&mut need.sources) };
        if is_needed {
            self.entries.push_back(entry);
        } else {
            self.needs.remove(&entry.task);
        }
        for task in sources {
            self.needs.get_mut(&task).into_iter().for_each(|need| need.dependents -= 1);
            self.news.push(Entry { task, ..entry });
        }
        Ok(())
    }
}

impl Task {
    /// Runs what it awaits, directly or not, as that is queued in `home`. Returns once it awaits nothing.
    #[cold]
    pub(super) fn help_sources(self, local: &Local, home: HomeId, patience: &Patience) -> Result {
        let mut backlog = Backlog::default();
        backlog.reserve()?;
        backlog.add(Some(self));
        let shared = Shared::new(|| (Lock::new(Some(backlog)), Signal::default()))?;
        let ((backlog, news), for_watchers) = (&*shared, shared.clone());
        let on_news = move |entry| {
            for_watchers.0.lock().iter_mut().for_each(|backlog| backlog.take_back(entry));
            for_watchers.1.notify_all();
        };
        let next = || match backlog.lock().as_mut()?.next_in(home, on_news.clone()) {
            // Asked second, since it must be watched before this thread sleeps.
            _ if !self.is_awaiting() => Some(Ok(None)),
            Ok(None) => None,
            found => Some(found),
        };
        let help = || {
            let mut backoff = Backoff::default();
            while let Some(source) = news.wait_for(local, patience, next)?? {
                patience.check(local)?;
                // The wait may end without this source, so a free worker had better run it.
                if source.is_queued_in(home) && local.worker().is_some_and(|worker| worker.has_free_peers()) {
                    backoff.pause();
                } else {
                    backoff = Backoff::default();
                    source.help_or_prune(local, home)?;
                }
            }
            Ok(())
        };
        let result = help();
        // Its watchers may outlast it by far.
        let _backlog = backlog.lock().take();
        result
    }

    /// For what [`Backlog::next_in`] gives.
    pub fn help_or_prune(self, local: &Local, home: HomeId) -> Result {
        if !self.help(local, home)? {
            self.prune(local);
        }
        Ok(())
    }
}
