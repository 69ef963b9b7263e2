//! ExecutorCompletionService: futures in the order in which they end.

use super::{Executor, submit};
use crate::error::{Result, error};
use crate::sync::spin::Backoff;
use crate::sync::{Lock, Shared};
use crate::sys::descriptor::Beacon;
use crate::task::{Backlog, Entry, Handle, HomeId, Listener, Local, Patience, Pointer, Signal, Task, Work};
use crossbeam_utils::CachePadded;
use std::collections::VecDeque;
use std::os::fd::RawFd;

#[derive(Clone)]
pub struct Completions(Shared<Parts>);

/// Places in `ready` that submitters claim at a time, to stay off the lock that workers use.
const LOT: usize = 64;

#[derive(Default)]
struct Parts {
    entrance: CachePadded<Lock<Entrance>>,
    state: Lock<State>,
    changed: Signal,
}

#[derive(Default)]
struct Entrance {
    places: usize,
    backlog: Backlog,
    /// Workers that wait, and must hear of each new task in case it is theirs to run.
    helpers: usize,
}

#[derive(Default)]
struct State {
    ready: VecDeque<(Handle, Pointer)>,
    /// Places that `ready` keeps free, so that no completion can be lost.
    promised: usize,
    beacon: Option<Beacon>,
    is_closed: bool,
}

impl State {
    fn update_beacon(&mut self) {
        if let Some(beacon) = &mut self.beacon {
            beacon.set(!self.ready.is_empty());
        }
    }

    fn pop(&mut self) -> Option<(Handle, Pointer)> {
        let next = self.ready.pop_front()?;
        self.update_beacon();
        Some(next)
    }
}

impl Completions {
    pub fn new() -> Result<Completions> {
        Shared::new(Parts::default).map(Completions)
    }

    pub fn add(&self, local: &Local, task: Task, tag: Pointer) -> Result {
        task.check_not_forked()?;
        self.watch(local, tag, || Ok(task.share())).map(|task| task.release(local))
    }

    pub fn submit(
        &self,
        local: &Local,
        executor: &impl Executor,
        work: Work,
        tag: Pointer,
    ) -> Result<Handle> {
        self.watch(local, tag, || submit(executor, local, work))
    }

    /// All that can fail comes before `start`.
    fn watch(&self, local: &Local, tag: Pointer, start: impl FnOnce() -> Result<Handle>) -> Result<Handle> {
        let this = self.clone();
        let listener = Listener::new(local, || move |_: &Local, task| this.deliver(task, tag))?;
        self.reserve()?;
        let task = start();
        let mut entrance = self.0.entrance.lock();
        entrance.places += usize::from(task.is_err());
        entrance.backlog.add(task.as_deref().ok().copied());
        let has_helpers = entrance.helpers > 0;
        drop(entrance);
        if has_helpers {
            self.0.changed.notify_all();
        }
        task.inspect(|task| task.listen(local, listener))
    }

    fn reserve(&self) -> Result {
        let mut entrance = self.0.entrance.lock();
        if entrance.places == 0 {
            let state = &mut *self.0.state.lock();
            state.ready.try_reserve(state.promised + LOT)?;
            state.promised += LOT;
            entrance.places = LOT;
        }
        entrance.backlog.reserve()?;
        entrance.places -= 1;
        Ok(())
    }

    fn deliver(&self, task: Handle, tag: Pointer) {
        let mut state = self.0.state.lock();
        state.promised -= 1;
        if state.is_closed {
            return drop((state, task));
        }
        state.ready.push_back((task, tag));
        if state.ready.len() == 1 {
            state.update_beacon();
            drop(state);
            self.0.changed.notify_all();
        }
    }

    pub fn poll(&self) -> Result<(Handle, Pointer)> {
        self.0.state.lock().pop().ok_or(error!(Timeout, "no future has ended"))
    }

    /// As in the JDK, an interrupt beats a future that is ready.
    pub fn take(&self, local: &Local, timeout: i64) -> Result<(Handle, Pointer)> {
        Patience::FOREVER.check(local)?;
        if let Ok(completion) = self.poll() {
            return Ok(completion);
        }
        let patience = Patience::of(timeout);
        let home = patience.helped_home(local);
        let mut backoff = Backoff::default();
        loop {
            home.inspect(|_| self.0.entrance.lock().helpers += 1);
            let found = self.0.changed.wait_for(local, &patience, || {
                let completion = self.0.state.lock().pop();
                let queued = |home| Some((self.next_in(home).transpose()?, home));
                completion.map(Ok).or_else(|| home.and_then(queued).map(Err))
            });
            home.inspect(|_| self.0.entrance.lock().helpers -= 1);
            match found? {
                Ok(completion) => return Ok(completion),
                Err((entry, home)) => {
                    entry?.pursue(local, home, &mut backoff).and_then(|()| patience.check(local))?
                }
            }
        }
    }

    fn next_in(&self, home: HomeId) -> Result<Option<Entry>> {
        let this = self.clone();
        let on_news = move |entry| {
            this.0.entrance.lock().backlog.take_back(entry);
            this.0.changed.notify_all();
        };
        self.0.entrance.lock().backlog.next_in(home, on_news)
    }

    /// A descriptor that is readable exactly while a future is ready.
    pub fn descriptor(&self) -> Result<RawFd> {
        let mut state = self.0.state.lock();
        let beacon = state.beacon.take().map_or_else(Beacon::new, Ok)?;
        let descriptor = state.beacon.insert(beacon).descriptor();
        state.update_beacon();
        Ok(descriptor)
    }

    /// Releases the futures that are ready, and each of the others when it ends.
    pub fn close(&self) {
        let mut state = self.0.state.lock();
        (state.is_closed, state.beacon) = (true, None);
        let ready = std::mem::take(&mut state.ready);
        drop((state, ready));
    }
}
