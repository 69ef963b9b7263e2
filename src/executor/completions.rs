//! ExecutorCompletionService: futures in the order in which they end.

use super::backlog::Backlog;
use super::{Executor, submit};
use crate::error::{Result, error};
use crate::sync::{Lock, Shared};
use crate::sys::descriptor::Beacon;
use crate::task::{Handle, Listener, Local, Patience, Pointer, Signal, Task, Work};
use std::collections::VecDeque;
use std::os::fd::RawFd;

#[derive(Clone)]
pub struct Completions(Shared<Parts>);

#[derive(Default)]
struct Parts {
    state: Lock<State>,
    changed: Signal,
}

#[derive(Default)]
struct State {
    /// It has room for the unfinished ones too, so that no completion can be lost.
    ready: VecDeque<(Handle, Pointer)>,
    unfinished: usize,
    backlog: Backlog,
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

    pub fn submit(&self, local: &Local, executor: &impl Executor, work: Work, tag: Pointer) -> Result<Handle> {
        self.watch(local, tag, || submit(executor, local, work))
    }

    /// All that can fail comes before `start`.
    fn watch(&self, local: &Local, tag: Pointer, start: impl FnOnce() -> Result<Handle>) -> Result<Handle> {
        let this = self.clone();
        let listener = Listener::new(|| move |_: &Local, task| this.deliver(task, tag))?;
        {
            let state = &mut *self.0.state.lock();
            state.ready.try_reserve(state.unfinished + 1)?;
            state.backlog.reserve(state.unfinished + 1)?;
            state.unfinished += 1;
        }
        let task = start().inspect_err(|_| self.0.state.lock().unfinished -= 1)?;
        self.0.state.lock().backlog.add(*task);
        task.listen(local, listener);
        self.0.changed.notify_all();
        Ok(task)
    }

    fn deliver(&self, task: Handle, tag: Pointer) {
        let mut state = self.0.state.lock();
        state.unfinished -= 1;
        if state.is_closed {
            return drop((state, task));
        }
        state.ready.push_back((task, tag));
        state.update_beacon();
        drop(state);
        self.0.changed.notify_all();
    }

    pub fn poll(&self) -> Result<(Handle, Pointer)> {
        self.0.state.lock().pop().ok_or(error!(Timeout, "no future has ended"))
    }

    /// As in the JDK, an interrupt beats a future that is ready.
    pub fn take(&self, local: &Local, timeout: i64) -> Result<(Handle, Pointer)> {
        Patience::FOREVER.check(local)?;
        let patience = Patience::of(timeout);
        loop {
            let helper = local.worker().filter(|_| patience.allows_helping(local));
            let found = self.0.changed.wait_for(local, &patience, || {
                let mut state = self.0.state.lock();
                state.pop().map(Ok).or_else(|| state.backlog.next_in(helper?.home()).map(Err))
            })?;
            match found {
                Ok(completion) => return Ok(completion),
                Err(queued) => _ = queued.help(local)?,
            }
        }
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
