//! The tasks that a wait depends on, so that a waiting worker can run those that are queued in its own pool.
//!
//! Watchers take a backlog's lock under a pool's. So its holder never waits for a task that has left NEW, since that
//! one's worker may be waiting for the pool.

use super::cell::Task;
use super::home::HomeId;
use super::listeners::Watcher;
use crate::error::{Error, Result};
use crate::sync::table::Token;
use smallvec::SmallVec;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};

#[derive(Clone, Copy)]
pub struct Entry {
    task: Token,
    /// The task that was added, and is this one or depends on it.
    root: Token,
    /// Nothing else stands between the two but continuations.
    pub(super) is_essential: bool,
}

impl Entry {
    pub(super) fn task(self) -> Task {
        Task::issued(self.task)
    }

    pub(super) fn is_root(self) -> bool {
        self.task == self.root
    }
}

/// Why a task that is watched, or is another's source, matters.
#[derive(Default)]
struct Need {
    dependents: usize,
    is_root: bool,
    is_watched: bool,
    /// The last sweep that kept an entry for it.
    sweep: usize,
    /// Those that count it among their dependents.
    sources: SmallVec<[Token; 1]>,
}

/// It keeps no task: entries go stale, and are dropped when they are met or the list has doubled.
#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<Entry>,
    reserved: usize,
    after_last_sweep: usize,
    sweeps: usize,
    /// So many at the front are known to be of no use to a worker of the home with this index. As an
    /// `Option` it compiles to a branch on bytes that are not set, which Memcheck reports.
    passed_over: (u32, usize),
    needs: HashMap<Token, Need, BuildHasherDefault<DefaultHasher>>,
    /// Tasks whose need may have changed. It has room for one from each watcher.
    news: Vec<Entry>,
    watchers: usize,
    /// A task whose end makes every watcher obsolete. Without one, each lasts as long as its root.
    beneficiary: Option<Token>,
}

impl Backlog {
    /// For one wait for `root`, that lasts as long as `beneficiary`.
    pub(super) fn of(root: Task, beneficiary: Task) -> Result<Backlog> {
        let mut backlog = Backlog { beneficiary: Some(beneficiary.token()), ..Backlog::default() };
        backlog.reserve()?;
        backlog.add(Some(root));
        Ok(backlog)
    }

    /// Makes room for one [`Backlog::add`].
    pub fn reserve(&mut self) -> Result {
        self.tidy();
        self.entries.try_reserve(self.reserved + 1)?;
        self.reserved += 1;
        Ok(())
    }

    fn tidy(&mut self) {
        if self.entries.len() > 2 * self.after_last_sweep + 1024 {
            self.sweeps += 1;
            self.entries.retain(|entry| match self.needs.get_mut(&entry.task) {
                Some(need) => {
                    need.is_root |= entry.is_root();
                    std::mem::replace(&mut need.sweep, self.sweeps) != self.sweeps
                }
                None => entry.is_root() && entry.task().is_new(),
            });
            (self.after_last_sweep, self.passed_over) = (self.entries.len(), (0, 0));
        }
    }

    /// For a task that its executor has accepted, or none if it refused.
    pub fn add(&mut self, task: Option<Task>) {
        self.reserved -= 1;
        self.entries.extend(task.map(|task| Entry {
            task: task.token(),
            root: task.token(),
            is_essential: true,
        }));
    }

    /// What `on_news` must lead to.
    pub fn take_back(&mut self, entry: Entry) {
        if let Some(need) = self.needs.get_mut(&entry.task) {
            need.is_watched = false;
        }
        self.watchers -= 1;
        self.news.push(entry);
    }

    /// The oldest task that is queued in `home`. It may instead be one that has just been given a watcher. `on_news`
    /// is called when such a one is queued or ends.
    pub fn next_in(
        &mut self,
        home: HomeId,
        on_news: impl FnOnce(Entry) + Clone + Send + 'static,
    ) -> Result<Option<Entry>> {
        self.tidy();
        if self.passed_over.0 != home.index() {
            self.passed_over = (home.index(), 0);
        }
        loop {
            while let Some(&entry) = self.news.last() {
                self.review(entry)?;
            }
            let Some(&entry) = self.entries.get(self.passed_over.1) else { return Ok(None) };
            let (task, has_need) = (entry.task(), self.needs.contains_key(&entry.task));
            if !task.is_new() || !has_need && !entry.is_root() {
                if has_need {
                    self.news.try_reserve(self.watchers + 1)?;
                    self.news.push(entry);
                }
                self.entries.swap_remove_front(self.passed_over.1);
                continue;
            }
            if task.is_queued_in(home) {
                return Ok(Some(entry));
            }
            let is_found = self.watch(entry, on_news.clone())?;
            if task.is_queued_in(home) {
                return Ok(Some(entry));
            } else if task.is_queued() {
                self.passed_over.1 += 1;
            } else {
                self.entries.swap_remove_front(self.passed_over.1);
            }
            if is_found {
                return Ok(Some(entry));
            }
        }
    }

    /// Also adds the tasks that it awaits. False if it has ended, or is watched already.
    fn watch(&mut self, entry: Entry, on_news: impl FnOnce(Entry) + Send + 'static) -> Result<bool> {
        self.needs.try_reserve(1)?;
        self.news.try_reserve(self.watchers + 1)?;
        let need = self.needs.entry(entry.task).or_default();
        need.is_root |= entry.is_root();
        if need.is_watched {
            return Ok(false);
        }
        let watcher = Watcher::new(self.beneficiary.unwrap_or(entry.root), move || on_news(entry))?;
        let is_watched = entry.task().watch(watcher, |sources| self.add_sources(entry, sources))?;
        if let Some(need) = self.needs.get_mut(&entry.task).filter(|_| is_watched) {
            need.is_watched = true;
            self.watchers += 1;
        } else {
            self.news.push(entry);
        }
        Ok(is_watched)
    }

    fn add_sources(&mut self, dependent: Entry, sources: &[Task]) -> Result {
        self.entries.try_reserve(self.reserved + sources.len())?;
        self.needs.try_reserve(sources.len())?;
        let known = &mut self.needs.get_mut(&dependent.task).expect("it is being watched").sources;
        known.retain(|&mut source| Task::issued(source).is_new());
        // Only a periodic task changes its source.
        if !known.is_empty() && !matches!(sources, [source] if !known.contains(&source.token())) {
            return Ok(());
        }
        known.try_reserve(sources.len()).or(Err(Error::NO_MEMORY))?;
        let (before, listed) = (known.len(), self.entries.len());
        known.extend(sources.iter().filter(|source| source.is_new()).map(|source| source.token()));
        let is_essential = dependent.is_essential && sources.len() == 1;
        self.entries.extend(known[before..].iter().map(|&task| Entry { task, is_essential, ..dependent }));
        self.entries
            .range(listed..)
            .for_each(|source| self.needs.entry(source.task).or_default().dependents += 1);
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
        let is_needed = entry.task().is_new() && (need.is_root || need.dependents > 0);
        if is_needed && entry.task().is_awaiting() {
            // It has lost its watcher, and gets another before any of its sources is run.
            if !need.is_watched {
                self.entries.push_front(entry);
                self.passed_over.1 = 0;
            }
            return Ok(());
        }
        let sources = std::mem::take(&mut need.sources);
        if is_needed {
            self.entries.push_back(entry);
        } else {
            self.needs.remove(&entry.task);
        }
        for task in sources {
            self.needs.get_mut(&task).into_iter().for_each(|need| need.dependents -= 1);
            self.news.push(Entry { task, is_essential: false, ..entry });
        }
        Ok(())
    }
}
