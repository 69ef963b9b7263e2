//! The one way in which a caller blocks, and the callbacks that it must run first.

use super::context::ThreadContext;
use super::deadline::Deadline;
use crate::error::{Result, Status};
use crate::sync::fence;
use crate::sys::memory::try_box;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

/// How often a thread looks for itself if there was no memory to arrange for its waking.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_CALLBACK_DEPTH: u32 = 8;

type DeferredCallback = Box<dyn FnOnce(&ThreadContext)>;

/// Callbacks put off so that a long chain of tasks, each ended by the one before, needs no deep stack.
#[derive(Default)]
pub(super) struct Deferred {
    depth: Cell<u32>,
    queue: RefCell<VecDeque<DeferredCallback>>,
}

impl ThreadContext {
    /// Spins and then sleeps until the wait may be over. The caller looks, and loops.
    ///
    /// `enlist` arranges for the thread to be unparked, for as long as its result lives.
    pub fn block<G>(
        &self,
        deadline: &Deadline,
        is_ready: impl Fn() -> bool,
        enlist: impl FnOnce() -> Result<G>,
    ) {
        // The thread may be waiting for one of these.
        if self.run_deferred() {
            return;
        }
        let Err(began) = self.spinner.spin(0, deadline.time(), &is_ready) else { return };
        self.trim_caches();
        self.thread.parker.reset();
        self.accept_thread_interrupt();
        let enlisted = self.prepare_to_sleep(deadline).and_then(|()| enlist());
        fence::full();
        let mut ended = began;
        if !is_ready() && !deadline.is_interrupted(self) {
            match enlisted {
                Ok(_) => ended = self.thread.parker.park(deadline.time()),
                Err(_) => std::thread::sleep(POLL_INTERVAL),
            }
        }
        self.spinner.learn(began, ended);
    }

    fn prepare_to_sleep(&self, deadline: &Deadline) -> Result {
        self.require_own_thread()?;
        if deadline.is_interruptible() { self.follow_leaders() } else { Ok(()) }
    }

    pub fn sleep(&self, duration: i64) -> Result {
        let deadline = Deadline::after(duration);
        loop {
            match deadline.check(self) {
                Err(error) if error.status == Status::Timeout => return Ok(()),
                other => other?,
            }
            self.block(&deadline, || false, || Ok(()));
        }
    }

    /// Runs `callbacks` now, or if they are deep inside others, when those return or block.
    pub fn run_callbacks(&self, callbacks: impl FnOnce(&ThreadContext) + 'static) {
        let mut callbacks = Some(callbacks);
        if self.deferred.depth.get() >= MAX_CALLBACK_DEPTH {
            self.try_defer(&mut callbacks);
        }
        if let Some(callbacks) = callbacks {
            self.run_nested(callbacks);
            self.run_deferred();
        }
    }

    /// Leaves them in place if there is no memory.
    #[cold]
    fn try_defer(&self, callbacks: &mut Option<impl FnOnce(&ThreadContext) + 'static>) {
        let mut queue = self.deferred.queue.borrow_mut();
        if queue.try_reserve(1).is_err() {
            return;
        }
        if let Ok(boxed) = try_box(|| callbacks.take().expect("they have not been run")) {
            queue.push_back(boxed);
        }
    }

    /// False if there were none.
    fn run_deferred(&self) -> bool {
        let mut has_run_any = false;
        loop {
            let Some(callbacks) = self.deferred.queue.borrow_mut().pop_front() else { return has_run_any };
            self.run_nested(callbacks);
            has_run_any = true;
        }
    }

    fn run_nested(&self, callbacks: impl FnOnce(&ThreadContext)) {
        struct Depth<'a>(&'a Cell<u32>);

        impl Drop for Depth<'_> {
            fn drop(&mut self) {
                self.0.set(self.0.get() - 1);
            }
        }
        let depth = Depth(&self.deferred.depth);
        depth.0.set(depth.0.get() + 1);
        callbacks(self);
    }
}
