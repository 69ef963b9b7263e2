//! invokeAll and invokeAny. Each takes over all its contexts, and returns only once every task has stopped.

use super::{Executor, Terms, execute_all};
use crate::error::{Result, Status, error};
use crate::sync::{Lock, Shared};
use crate::task::{Handle, Listener, Local, Offer, Patience, Progress, Signal, Task, Work};

/// Every task is done on return. Running out of time is no error: what was unfinished is cancelled.
pub fn invoke_all(
    executor: &dyn Executor,
    local: &Local,
    works: impl ExactSizeIterator<Item = Work>,
    timeout: i64,
) -> Result<Vec<Handle>> {
    let patience = Patience::of(timeout);
    let tasks = wrap(local, works)?;
    let run = || {
        let offers = tasks.iter().take_while(|_| !patience.has_run_out()).map(|task| Offer::Private(**task));
        match execute_all(executor, local, offers, &Terms { patience, ..Terms::USUAL }) {
            (_, Some(refusal)) if refusal.status == Status::Timeout && patience.has_run_out() => {
                return Ok(());
            }
            (_, Some(refusal)) => return Err(refusal),
            (accepted, None) if accepted < tasks.len() => return Ok(()),
            _ => help(local, &patience, &tasks)?,
        }
        // The last is likely to end last, so starting there means one sleep, not many.
        match tasks.iter().rev().try_for_each(|task| task.await_done(local, &patience)) {
            Err(error) if error.status == Status::Timeout => Ok(()),
            result => result,
        }
    };
    let result = run();
    stop(local, &tasks);
    result.map(|()| tasks)
}

/// Returns the first task to succeed or else the last to fail, with its index. Other results are dropped.
pub fn invoke_any(
    executor: &dyn Executor,
    local: &Local,
    works: impl ExactSizeIterator<Item = Work>,
    timeout: i64,
) -> Result<(usize, Handle)> {
    let mut tasks = wrap(local, works)?;
    let race = Race::new(&tasks)?;
    let run = || {
        for (index, task) in tasks.iter().enumerate() {
            let referee = race.clone();
            let listener =
                Listener::new(local, || move |local: &Local, task| referee.finish(local, index, task))?;
            race.score.lock().running += 1;
            task.listen(local, listener);
        }
        let offers = tasks.iter().filter(|task| !task.is_done()).map(|task| Offer::Known(**task));
        let patience = Patience::of(timeout);
        execute_all(executor, local, offers, &Terms { patience, ..Terms::USUAL }).1.map_or(Ok(()), Err)?;
        help(local, &patience, &tasks)?;
        race.wait(local, &patience, |score| score.winner.is_some() || score.running == 0)
    };
    let result = run();
    let Score { winner, last_loser, .. } = *race.score.lock();
    stop(local, &tasks);
    // The winner may still be cancelling, for which it relies on these handles.
    race.wait(local, &Patience::FOREVER.ignoring_interrupts(), |score| score.running == 0)?;

    let chosen = match result {
        Err(error) if winner.is_none() || error.status == Status::Interrupted => Err(error),
        _ => winner.or(last_loser).ok_or(error!(Invalid, "count is 0, so no task can win")),
    };
    let chosen = chosen.map(|index| (index, tasks.swap_remove(index)));
    tasks.iter().for_each(|loser| loser.discard_result());
    chosen
}

struct Race {
    entrants: Vec<Task>,
    score: Lock<Score>,
    changed: Signal,
}

#[derive(Clone, Copy, Default)]
struct Score {
    running: usize,
    winner: Option<usize>,
    last_loser: Option<usize>,
}

impl Race {
    fn new(tasks: &[Handle]) -> Result<Shared<Race>> {
        let mut entrants = Vec::new();
        entrants.try_reserve_exact(tasks.len())?;
        entrants.extend(tasks.iter().map(|task| **task));
        Shared::new(|| Race { entrants, score: Lock::default(), changed: Signal::default() })
    }

    /// The winner cancels the rest itself, since the caller may be inside one of them.
    fn finish(&self, local: &Local, index: usize, task: Handle) {
        let has_succeeded = task.progress() == Progress::Succeeded;
        task.release(local);
        let mut score = self.score.lock();
        if !has_succeeded {
            score.last_loser = Some(index);
        } else if *score.winner.get_or_insert(index) == index {
            drop(score);
            self.entrants.iter().rev().for_each(|task| _ = task.cancel(local, true));
            score = self.score.lock();
        }
        score.running -= 1;
        let is_news = has_succeeded || score.running == 0;
        drop(score);
        if is_news {
            self.changed.notify_all();
        }
    }

    fn wait(&self, local: &Local, patience: &Patience, is_over: fn(&Score) -> bool) -> Result {
        self.changed.wait_for(local, patience, || is_over(&self.score.lock()).then_some(()))
    }
}

/// Makes a task of each, or drops every context.
fn wrap(local: &Local, mut works: impl ExactSizeIterator<Item = Work>) -> Result<Vec<Handle>> {
    let mut tasks = Vec::new();
    let result = tasks.try_reserve_exact(works.len()).map_err(Into::into).and_then(|()| {
        works.try_for_each(|work| {
            Handle::new(local, work).map(|task| tasks.push(task)).inspect_err(|_| work.discard())
        })
    });
    works.for_each(|work| work.discard());
    result.map(|()| tasks)
}

fn help(local: &Local, patience: &Patience, tasks: &[Handle]) -> Result {
    let mut turns = tasks.iter().map_while(|task| Some((task, patience.helped_home(local)?)));
    turns.try_for_each(|(task, home)| task.help(local, home).map(drop))
}

/// From the back, so that a worker freed by one cancel does not start a task that is about to get the next.
pub fn stop(local: &Local, tasks: &[Handle]) {
    tasks.iter().rev().for_each(|task| _ = task.cancel(local, true));
    tasks.iter().for_each(|task| _ = task.join(local, i64::MAX));
}
