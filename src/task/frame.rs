//! What a thread is running: a stack of tasks and callbacks, each with its own interrupt flag.
#![allow(unsafe_code)]

use super::cell::Task;
use super::home::HomeId;
use super::local::Local;
use super::thread::Thread;
use crate::sync::atomic::AtomicU32;
use crate::sync::{AcqRel, Acquire, Relaxed};
use crate::sys::sanitizer;
use std::cell::Cell;
use std::ptr::null;
use std::sync::atomic::{self, AtomicBool};

/// How often a pool has been stopped. Its tasks compare that with what they have seen, so that stopping a
/// pool interrupts each of them once, at no cost to a pool that is never stopped.
#[derive(Default)]
pub struct StopSignal(AtomicU32);

impl StopSignal {
    /// The caller goes on to poke the threads.
    pub fn raise(&self) {
        sanitizer::release(self);
        self.0.fetch_add(1, AcqRel);
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.count() != 0
    }

    #[inline]
    fn count(&self) -> u32 {
        let count = self.0.load(Acquire);
        if count != 0 {
            sanitizer::acquire(self);
        }
        count
    }
}

/// Why a pool has user code run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A task on one of its workers, which a stop interrupts.
    Task,
    /// A task or callback on the thread of a caller.
    Guest,
    /// A callback that its termination waits for.
    Chore,
}

/// On whose behalf code runs.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub home: Option<HomeId>,
    pub role: Role,
    /// Only for a task.
    pub stop: Option<&'a StopSignal>,
}

impl Scope<'_> {
    pub const NONE: Scope<'static> = Scope { home: None, role: Role::Guest, stop: None };
}

/// Other threads read a frame, under the handlers' lock, while it has handlers.
pub(super) struct Frame {
    task: Option<Task>,
    /// Really borrowed for as long as the frame.
    scope: Scope<'static>,
    stops_seen: atomic::AtomicU32,
    own_flag: AtomicBool,
    /// Whether another frame is running inside it, and gets the thread's flag instead.
    is_covered: AtomicBool,
    pub has_handlers: AtomicBool,
    outer: *const Frame,
}

impl Frame {
    #[inline(always)]
    fn new(task: Option<Task>, scope: Scope<'static>, outer: *const Frame) -> Frame {
        let [own_flag, is_covered, has_handlers] = Default::default();
        Frame { task, scope, stops_seen: 0.into(), own_flag, is_covered, has_handlers, outer }
    }

    fn stops(&self) -> u32 {
        self.scope.stop.filter(|_| self.scope.role == Role::Task).map_or(0, StopSignal::count)
    }

    pub fn is_interrupted(&self, thread: &Thread) -> bool {
        self.own_flag.load(Relaxed)
            || self.task.is_some_and(|task| task.state().load().is_interrupted())
            || self.stops() != self.stops_seen.load(Relaxed)
            || !self.is_covered.load(Relaxed) && thread.has_flag()
    }

    /// Interrupts do not add up, so this clears every source.
    pub fn clear_interrupt(&self, thread: &Thread) {
        self.own_flag.store(false, Relaxed);
        self.task.map(|task| task.state().take_interrupt());
        self.stops_seen.store(self.stops(), Relaxed);
        thread.take_flag();
    }

    pub fn interrupt(&self) {
        self.own_flag.store(true, Relaxed);
    }
}

pub(super) struct Frames {
    /// For code that the library did not call.
    base: Frame,
    /// Null for `base`, which can move until it is in use.
    innermost: Cell<*const Frame>,
}

impl Frames {
    #[inline(always)]
    pub fn new() -> Frames {
        Frames { base: Frame::new(None, Scope::NONE, null()), innermost: Cell::new(null()) }
    }
}

impl Local {
    #[inline]
    pub(super) fn frame(&self) -> &Frame {
        // SAFETY: `enter` keeps its frame alive for as long as it is linked.
        unsafe { self.frames.innermost.get().as_ref() }.unwrap_or(&self.frames.base)
    }

    fn all_frames(&self) -> impl Iterator<Item = &Frame> {
        // SAFETY: an outer frame outlives an inner one.
        std::iter::successors(Some(self.frame()), |frame| unsafe { frame.outer.as_ref() })
    }

    /// Runs user code with an interrupt flag and a stop request of its own.
    #[inline(always)]
    pub fn enter<R>(&self, scope: Scope<'_>, task: Option<Task>, code: impl FnOnce() -> R) -> R {
        /// Unlinks the frame if `code` panics.
        struct Unwinding<F: Fn()>(F);

        impl<F: Fn()> Drop for Unwinding<F> {
            #[cold]
            fn drop(&mut self) {
                self.0();
            }
        }
        let outer = self.frame();
        // SAFETY: the frame is unlinked, and its handlers gone, before this function returns.
        let frame =
            Frame::new(task, unsafe { std::mem::transmute::<Scope<'_>, Scope<'static>>(scope) }, outer);
        outer.is_covered.store(true, Relaxed);
        let (is_task, held_flag) = (task.is_some() || scope.stop.is_some(), self.thread.take_flag());
        self.frames.innermost.set(&frame);
        let unwinding = Unwinding(move || self.leave_slowly(outer, is_task, held_flag));
        let result = code();
        std::mem::forget(unwinding);
        let has_handlers = frame.has_handlers.load(Relaxed) | outer.has_handlers.load(Relaxed);
        if has_handlers | held_flag | self.thread.has_flag() {
            self.leave_slowly(outer, is_task, held_flag);
        } else {
            self.return_to(outer);
        }
        result
    }

    #[inline(always)]
    fn return_to(&self, outer: &Frame) {
        self.frames.innermost.set(outer);
        outer.is_covered.store(false, Relaxed);
    }

    /// Leaves the innermost frame when an interrupt or a handler is involved.
    #[cold]
    fn leave_slowly(&self, outer: &Frame, is_task: bool, held_flag: bool) {
        self.end_handlers();
        if is_task {
            // It was meant for the task, and ends with it.
            self.thread.take_flag();
        }
        self.return_to(outer);
        if held_flag {
            self.thread.restore_flag();
        }
        if outer.has_handlers.load(Relaxed) {
            self.poke(self.thread);
        }
    }

    /// Whether the running task was cancelled, or its pool stopped.
    pub fn stop_requested(&self) -> bool {
        let frame = self.frame();
        frame.task.is_some_and(|task| task.state().load().is_cancelled())
            || frame.scope.stop.is_some_and(StopSignal::is_raised)
    }

    /// Whether the task's body or drop is somewhere on this thread's stack.
    pub fn is_inside(&self, task: Task) -> bool {
        self.all_frames().any(|frame| frame.task == Some(task))
    }

    /// The pool whose queue this thread takes tasks from: as its worker, or while emptying it.
    #[inline]
    pub fn helped_home(&self) -> Option<HomeId> {
        self.employer().or_else(|| self.emptied_homes().next())
    }

    pub(super) fn emptied_homes(&self) -> impl Iterator<Item = HomeId> {
        self.all_frames().filter(|frame| frame.scope.role == Role::Chore).filter_map(|frame| frame.scope.home)
    }

    /// The roles in which code of `home` is on this thread's stack.
    pub fn roles_in(&self, home: HomeId) -> impl Iterator<Item = Role> {
        self.all_frames().filter(move |frame| frame.scope.home == Some(home)).map(|frame| frame.scope.role)
    }
}
