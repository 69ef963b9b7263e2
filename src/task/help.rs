//! What a thread does about the queued tasks that it is waiting for.

use super::backlog::{Backlog, Entry};
use super::cell::Task;
use super::handle::Handle;
use super::home::HomeId;
use super::local::Local;
use super::signal::Signal;
use super::wait::Patience;
use super::work::Work;
use crate::error::{Result, error};
use crate::sync::spin::Backoff;
use crate::sync::{Lock, Shared};

impl Task {
    /// Runs it, if it is queued in `home`, which this thread helps. False if it is not. It may be stale.
    #[inline(always)]
    pub fn help(self, local: &Local, home: HomeId) -> Result<bool> {
        if !self.is_queued_in(home) {
            return Ok(false);
        }
        match local.worker_of(home) {
            Some(worker) => worker.help(local, self)?,
            None => _ = self.cancel_if_emptying(local),
        }
        Ok(true)
    }

    /// Cancels it if it is queued in a pool that this thread is emptying. A callback would otherwise wait for the
    /// cancel that comes after it. It may be stale.
    #[cold]
    pub fn cancel_if_emptying(self, local: &Local) -> bool {
        let home = local.emptied_homes().find(|&home| self.is_queued_in(home));
        home.inspect(|&home| self.end_unheld(local, |task| task.cancel_if_queued_in(local, home))).is_some()
    }

    /// Runs what it awaits, directly or not, as that is queued in `home`. Returns once it awaits nothing.
    #[cold]
    pub(super) fn help_sources(self, local: &Local, home: HomeId, patience: &Patience) -> Result {
        let this_wait = Handle::new(local, Work::PROMISE)?;
        let shared =
            Shared::try_new(|| Ok((Lock::new(Some(Backlog::of(self, *this_wait)?)), Signal::default())))?;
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
            while let Some(entry) = news.wait_for(local, patience, next)?? {
                patience.check(local)?;
                if entry.is_essential && entry.task().is_new() && local.is_inside(entry.task()) {
                    return Err(error!(
                        Deadlock,
                        "the future is a continuation of the task that is waiting for it"
                    ));
                }
                entry.pursue(local, home, &mut backoff)?;
            }
            Ok(())
        };
        let result = help();
        // Its watchers may outlast it by far.
        let _backlog = backlog.lock().take();
        result
    }
}

impl Entry {
    /// For what [`Backlog::next_in`] gives, outside the backlog's lock.
    pub fn pursue(self, local: &Local, home: HomeId, backoff: &mut Backoff) -> Result {
        let task = self.task();
        // The wait may end without a source, so a free worker had better run that.
        if !self.is_root()
            && task.is_queued_in(home)
            && local.worker_of(home).is_some_and(|worker| worker.has_free_peers())
        {
            backoff.pause();
            return Ok(());
        }
        *backoff = Backoff::default();
        if !task.help(local, home)? && !task.cancel_if_emptying(local) {
            task.prune(local);
        }
        Ok(())
    }
}
