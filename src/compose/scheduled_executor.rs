//! A pool with timers: ScheduledThreadPoolExecutor. One thread, started with the first timer, hands tasks to the pool when
//! they are due. While any is pending, it has a hold on the pool's termination.

use super::delay_queue::{Action, DelayQueue, Repeat, Timer};
use crate::error::{Result, Status, error};
use crate::pool::{OnClosed, Pool, SubmitOptions};
use crate::sync::table::Token;
use crate::sync::{Arc, JoinHandle, Mutex, MutexGuard, now};
use crate::task::{Callable, Command, Ending, Exit, Future, Owner, OwnerId, RawTask};
use crate::thread::{Deadline, EventCount, Role, ThreadContext};

/// How soon a due task is tried again if there is no memory or thread for it.
const RETRY: u64 = 1_000_000;
/// The time of a timer that is to be dropped rather than run. The clock is past it.
const DROPPED: u64 = 0;

pub struct ScheduledExecutor {
    pub pool: Pool,
    timers: Timers,
}

#[derive(Clone)]
struct Timers(Arc<Shared>);

struct Shared {
    pool: Pool,
    state: Mutex<State>,
    /// It is held while the thread is started, so that only those who need the verdict wait for that.
    thread: Mutex<Option<JoinHandle>>,
    changed: EventCount,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Acceptance {
    #[default]
    Open,
    /// The pool is being freed: new timers are accepted, and cancelled unless they are due.
    Freeing,
    Closed,
    Ended,
}

#[derive(Default)]
struct State {
    queue: DelayQueue,
    acceptance: Acceptance,
    /// What its tasks name, once the thread has started.
    owner: Option<OwnerId>,
    timers_set: u64,
    /// A drain is under way, and dropped timers are for it to hand back.
    is_draining: bool,
}

impl ScheduledExecutor {
    pub fn new(make_pool: impl FnOnce() -> Result<Pool>) -> Result<ScheduledExecutor> {
        let shared = Arc::try_new(|| {
            Ok(Shared {
                pool: make_pool()?,
                state: Mutex::default(),
                thread: Mutex::default(),
                changed: EventCount::default(),
            })
        })?;
        if shared.pool.is_shut_down() {
            shared.state.lock().acceptance = Acceptance::Closed;
        }
        Ok(ScheduledExecutor { pool: shared.pool.clone(), timers: Timers(shared) })
    }

    /// On failure the callable's context is still the caller's.
    pub fn schedule(
        &self,
        cx: &ThreadContext,
        callable: Callable,
        delay: i64,
        repeat: Repeat,
    ) -> Result<Future> {
        RawTask::reserve(cx)?;
        let (state, mut timer) = self.timers.prepare(Token::NONE, delay, Action::Run(repeat))?;
        let mut command = Command::new(cx, || callable)?;
        timer.task = command.token(cx)?;
        let is_too_late = state.acceptance == Acceptance::Freeing && (delay > 0 || repeat != Repeat::Never);
        if is_too_late {
            drop(state);
            command.future(cx)?.end(cx, Ending::Cancelled);
        } else {
            self.timers.enqueue(state, timer, &mut command);
        }
        Ok(command.into_future().expect("a new command has a future"))
    }

    /// Cancels and interrupts `future` after `delay`, from the timer thread, since every worker may be stuck.
    pub fn set_deadline(&self, future: &Future, delay: i64) -> Result {
        future.check_not_forked()?;
        let (state, timer) = self.timers.prepare(future.token(), delay, Action::Cancel)?;
        self.timers.add(state, timer);
        Ok(())
    }

    /// Periodic tasks are cancelled. Delayed ones still run at their time.
    pub fn shutdown(&self, cx: &ThreadContext) {
        self.timers.close(Acceptance::Closed, |timer| timer.action != Action::Run(Repeat::Never));
        self.pool.shutdown(cx);
        self.timers.clear_dropped(cx, None);
    }

    pub fn shutdown_now(&self, cx: &ThreadContext) {
        self.timers.close(Acceptance::Closed, |_| true);
        self.pool.shutdown_now(cx);
        self.timers.clear_dropped(cx, None);
    }

    /// Delayed tasks follow the queued ones. Periodic ones are cancelled.
    pub fn drain(&self, cx: &ThreadContext, mut take: impl FnMut(Command)) -> Result {
        self.timers.0.state.lock().is_draining = true;
        self.timers.close(Acceptance::Closed, |_| true);
        let result = self.pool.drain(cx, &mut take);
        self.timers.clear_dropped(cx, Some(&mut take));
        result
    }

    pub fn free(&self, cx: &ThreadContext, on_closed: OnClosed) -> Result {
        let time = now();
        self.timers.close(Acceptance::Freeing, |timer| {
            timer.action != Action::Run(Repeat::Never) || timer.due > time
        });
        self.timers.clear_dropped(cx, None);
        self.pool.free(cx, on_closed)
    }

    /// Joins the timer thread, once the pool has terminated. Deadlines last until here, since one may be what ends its last
    /// task.
    pub fn end_timers(&self) {
        let shared = &self.timers.0;
        let mut thread = shared.thread.lock();
        let mut state = shared.state.lock();
        state.acceptance = Acceptance::Ended;
        let running = state.owner.zip(thread.take());
        drop(state);
        drop(thread);
        if let Some((owner, thread)) = running {
            owner.unregister();
            shared.changed.notify_all();
            thread.join();
        }
    }
}

impl Timers {
    /// All that can fail in setting a timer.
    fn prepare(&self, task: Token, delay: i64, action: Action) -> Result<(MutexGuard<'_, State>, Timer)> {
        let due = now().saturating_add(delay.max(0) as u64);
        loop {
            let mut state = self.0.state.lock();
            if state.acceptance >= Acceptance::Closed {
                return Err(error!(Shutdown, "the pool has been shut down"));
            }
            if state.owner.is_some() {
                state.queue.reserve()?;
                state.timers_set += 1;
                let number = state.timers_set;
                return Ok((state, Timer { due, number, task, action }));
            }
            drop(state);
            self.start_thread()?;
        }
    }

    #[cold]
    fn start_thread(&self) -> Result {
        let mut thread = self.0.thread.lock();
        if thread.is_some() || self.0.state.lock().acceptance == Acceptance::Ended {
            return Ok(());
        }
        let owner = OwnerId::register(Token::NONE, |_| Ok(self.clone()))?;
        let timers = self.clone();
        match self.0.pool.spawn_helper("timer", move |cx| timers.serve(cx)) {
            Ok(handle) => *thread = Some(handle),
            Err(error) => {
                owner.unregister();
                return Err(error);
            }
        }
        self.0.state.lock().owner = Some(owner);
        Ok(())
    }

    fn enqueue(&self, mut state: MutexGuard<'_, State>, timer: Timer, command: &mut Command) {
        let owner = state.owner.expect("a timer has been prepared");
        if command.enqueue(owner).is_some() {
            state.queue.pending += 1;
            if state.queue.pending == 1 {
                self.0.pool.hold();
            }
            self.add(state, timer);
        }
    }

    fn add(&self, mut state: MutexGuard<'_, State>, timer: Timer) {
        if state.queue.add(timer) {
            // The task may run, and free the pool, as soon as the lock is free.
            let timers = self.clone();
            drop(state);
            timers.0.changed.notify_all();
        }
    }

    /// Notes that a task is no longer pending.
    fn let_go(&self, cx: &ThreadContext) {
        let mut state = self.0.state.lock();
        state.queue.pending -= 1;
        state.queue.sweep_if_due();
        if state.queue.pending == 0 {
            drop(state);
            self.0.pool.release_hold(cx);
        }
    }

    /// The timer thread helps to cancel what is dropped, in case the callback of one task waits for another.
    fn close(&self, acceptance: Acceptance, is_unwanted: impl Fn(&Timer) -> bool) {
        let mut state = self.0.state.lock();
        state.acceptance = state.acceptance.max(acceptance);
        state.queue.bring_forward(|timer| timer.action != Action::Cancel && is_unwanted(timer));
        drop(state);
        self.0.changed.notify_all();
    }

    /// Cancels the tasks that were dropped, or gives the delayed ones among them to `take`.
    fn clear_dropped(&self, cx: &ThreadContext, mut take: Option<&mut dyn FnMut(Command)>) {
        loop {
            let Some(timer) = self.0.state.lock().queue.pop(DROPPED) else { return };
            cx.enter(self.0.pool.scope(Role::Guest), || {
                self.with_task(cx, timer, |command| match &mut take {
                    Some(take) if timer.action == Action::Run(Repeat::Never) => take(command),
                    _ => cancel(cx, command),
                });
            });
        }
    }

    /// Takes the timer's task out of the queue's care, unless it has been cancelled.
    fn with_task(&self, cx: &ThreadContext, timer: Timer, action: impl FnOnce(Command)) {
        let owner = self.0.state.lock().owner;
        let Some(runnable) =
            timer.task().zip(owner).and_then(|(task, owner)| task.claim_from(owner, cx.thread))
        else {
            return;
        };
        if let Some(command) = runnable.into_command(cx, self.0.pool.scope(Role::Guest)) {
            action(command);
        }
        self.let_go(cx);
    }

    fn serve(&self, cx: &ThreadContext) {
        loop {
            let mut state = self.0.state.lock();
            let (time, next_due) = (now(), state.queue.next_due());
            if state.acceptance == Acceptance::Ended {
                return;
            }
            let is_for_the_drain = state.is_draining && next_due == DROPPED;
            let due_timer = if is_for_the_drain { None } else { state.queue.pop(time) };
            if let Some(timer) = due_timer {
                state.queue.away += 1;
                drop(state);
                self.fire(cx, timer);
                self.0.state.lock().queue.away -= 1;
                continue;
            }
            drop(state);

            let pause = if next_due == DROPPED { RETRY } else { next_due - time };
            let deadline = Deadline::after(pause.min(i64::MAX as u64) as i64).ignoring_interrupts();
            let _is_due = self.0.changed.wait_for(cx, &deadline, || {
                let state = self.0.state.lock();
                (state.acceptance == Acceptance::Ended || state.queue.next_due() != next_due).then_some(())
            });
        }
    }

    fn fire(&self, cx: &ThreadContext, timer: Timer) {
        let Action::Run(repeat) = timer.action else {
            if let Some(task) = timer.task() {
                task.end(cx, Ending::Interrupted);
            }
            return;
        };
        if timer.due == DROPPED {
            return self.with_task(cx, timer, |command| cancel(cx, command));
        }
        self.with_task(cx, timer, |mut command| {
            let result = match repeat {
                Repeat::Never => self.0.pool.execute(cx, &mut command, &SubmitOptions::OWED),
                _ => command.future(cx).and_then(|task| self.run_once(cx, timer, task)),
            };
            match result {
                Ok(()) => {}
                Err(error) if error.status == Status::NoResources => {
                    self.enqueue(self.0.state.lock(), Timer { due: now() + RETRY, ..timer }, &mut command);
                }
                Err(_) => return cancel(cx, command),
            }
            command.release(cx);
        });
    }

    /// Has the pool run a periodic task once, in a carrier, and then set its timer again.
    fn run_once(&self, cx: &ThreadContext, timer: Timer, task: &Future) -> Result {
        let run = Arc::new(|| PeriodicRun::new(self.clone(), timer, task.clone()))?;
        let submit_carrier = || {
            RawTask::reserve(cx)?;
            let run = run.clone();
            let callable = Callable::of_closure(cx, move |cx, _| {
                run.run(cx);
                0
            })?;
            let mut carrier = Command::new(cx, || callable)?;
            // A worker that waits for the task must be able to find its carrier.
            task.await_carrier(cx, **carrier.future(cx)?)?;
            self.0.pool.execute(cx, &mut carrier, &SubmitOptions::OWED)
        };
        let result = submit_carrier();
        if result.is_err() {
            task.stop_awaiting(cx);
            let _kept_by_the_caller = run.task.lock().take();
        }
        result
    }
}

fn cancel(cx: &ThreadContext, command: Command) {
    if let Some(future) = command.into_future() {
        future.end_if_unstarted(cx, Ending::Cancelled);
        future.release(cx);
    }
}

impl Owner for Timers {
    fn withdraw(&self, cx: &ThreadContext, _: Option<Exit>) {
        self.let_go(cx);
    }
}

/// One run of a periodic task. If the pool drops it unrun, the task is cancelled.
struct PeriodicRun {
    timers: Timers,
    timer: Timer,
    task: Mutex<Option<Future>>,
}

impl PeriodicRun {
    fn new(timers: Timers, timer: Timer, task: Future) -> PeriodicRun {
        timers.0.state.lock().queue.away += 1;
        PeriodicRun { timers, timer, task: Mutex::new(Some(task)) }
    }

    fn run(&self, cx: &ThreadContext) {
        let Some(task) = self.task.lock().take() else { return };
        let Shared { pool, state, .. } = &*self.timers.0;
        task.stop_awaiting(cx);
        let mut command = Command::again(&task);
        let is_open = state.lock().acceptance == Acceptance::Open;
        let runnable = if is_open { command.claim(cx, OwnerId::NONE, cx.thread) } else { None };
        let has_run = runnable
            .is_some_and(|task| task.run_and_reset(cx, pool.task_scope(Role::Task), pool.failure_hook()));

        let due = match self.timer.action {
            Action::Run(Repeat::AtRate(period)) => self.timer.due.saturating_add(period),
            Action::Run(Repeat::WithDelay(delay)) => now().saturating_add(delay),
            _ => unreachable!("only periodic tasks have runs"),
        };
        let state = state.lock();
        if has_run && state.acceptance == Acceptance::Open {
            self.timers.enqueue(state, Timer { due, ..self.timer }, &mut command);
        } else {
            drop(state);
            task.end(cx, Ending::Cancelled);
        }
    }
}

impl Drop for PeriodicRun {
    fn drop(&mut self) {
        self.timers.0.state.lock().queue.away -= 1;
        let unrun = self.task.lock().take();
        if let Some(task) = unrun {
            ThreadContext::with(|cx| task.end(cx, Ending::Cancelled));
        }
    }
}
