//! Noticing an interrupt: by asking, by a callback, or by a descriptor.
//!
//! An interrupter sets a flag and then pokes the thread. A thread that is about to rely on a poke first looks
//! at its flags. With a fence between the two steps on each side, at least one sees the other.
#![allow(unsafe_code)]

use super::frame::{Frame, Scope};
use super::local::Local;
use super::thread::{Thread, ThreadRef};
use super::work::Runnable;
use crate::error::{Result, error};
use crate::sync::atomic::fence;
use crate::sync::spin::Backoff;
use crate::sync::{Relaxed, SeqCst};
use crate::sys::descriptor::Beacon;
use std::os::fd::RawFd;

pub struct Handler {
    frame: *const Frame,
    action: Action,
}

// SAFETY: a frame's handlers are removed before it ends, and what they read of it is atomic or constant.
unsafe impl Send for Handler {}

enum Action {
    Raise(Beacon),
    Call(Callback),
}

struct Callback {
    function: Runnable,
    /// It has been called for the interrupt that is pending.
    has_fired: bool,
    /// The task cleared an interrupt before the interrupter got here.
    is_owed: bool,
    calls_on_other_threads: u32,
}

impl Handler {
    /// Brings it up to date with its frame. Returns the callback if that is due.
    fn refresh(&mut self, thread: &Thread) -> Option<&mut Callback> {
        // SAFETY: the frame outlives its handlers.
        let is_interrupted = unsafe { &*self.frame }.is_interrupted(thread);
        match &mut self.action {
            Action::Raise(beacon) => {
                beacon.set(is_interrupted);
                None
            }
            Action::Call(callback) => {
                let is_due = std::mem::take(&mut callback.is_owed)
                    || is_interrupted && !std::mem::replace(&mut callback.has_fired, true);
                is_due.then_some(callback)
            }
        }
    }

    fn callback(&mut self, function: Runnable) -> Option<&mut Callback> {
        match &mut self.action {
            Action::Call(callback) if callback.function.is(function) => Some(callback),
            _ => None,
        }
    }
}

impl Local {
    /// Reads the flag and leaves it set.
    pub fn is_interrupted(&self) -> bool {
        self.frame().is_interrupted(self.thread)
    }

    /// Reads the flag and clears it.
    pub fn take_interrupt(&self) -> bool {
        if !self.is_interrupted() {
            return false;
        }
        let frame = self.frame();
        let mut handlers = self.thread.handlers.lock();
        frame.clear_interrupt(self.thread);
        for handler in handlers.iter_mut().filter(|handler| std::ptr::eq(handler.frame, frame)) {
            match &mut handler.action {
                Action::Raise(beacon) => beacon.set(false),
                // Not called from here: the task may hold a lock that its callback takes.
                Action::Call(callback) => callback.is_owed |= !std::mem::take(&mut callback.has_fired),
            }
        }
        true
    }

    /// A thread that interrupts itself means the task that it is in, and no outer one.
    pub fn interrupt(&self, target: ThreadRef) {
        if target == ThreadRef::of(self.thread) {
            self.interrupt_self();
        } else if target.set_flag() {
            self.poke(target.thread);
        }
    }

    pub fn interrupt_self(&self) {
        self.frame().interrupt();
        self.poke(self.thread);
    }

    /// Makes `thread` look at its flags, and runs the handlers that are due.
    #[inline(never)]
    pub fn poke(&self, thread: &Thread) {
        fence(SeqCst);
        thread.unpark();
        let is_other = u32::from(!std::ptr::eq(thread, self.thread));
        loop {
            let mut handlers = thread.handlers.lock();
            let Some(callback) = handlers.iter_mut().find_map(|handler| handler.refresh(thread)) else {
                return;
            };
            callback.calls_on_other_threads += is_other;
            let function = callback.function;
            drop(handlers);
            self.enter(Scope::NONE, None, || function.run());
            if let Some(callback) =
                thread.handlers.lock().iter_mut().find_map(|handler| handler.callback(function))
            {
                callback.calls_on_other_threads -= is_other;
            }
        }
    }

    /// Has `function` called once for each interrupt of the running task, one that is pending included.
    pub fn add_interrupt_callback(&self, function: Runnable) -> Result {
        if self.thread.handlers.lock().iter_mut().any(|handler| handler.callback(function).is_some()) {
            return Err(error!(Invalid, "this callback and ctx are registered on this thread already"));
        }
        self.add_handler(Action::Call(Callback {
            function,
            has_fired: false,
            is_owed: false,
            calls_on_other_threads: 0,
        }))
    }

    /// Returns once the callback is running on no other thread.
    pub fn remove_interrupt_callback(&self, function: Runnable) -> Result {
        let found = self.remove_handler(&|handler| handler.callback(function).is_some());
        found.then_some(()).ok_or(error!(Invalid, "this callback and ctx are not registered on this thread"))
    }

    /// A descriptor that is readable while the running task is interrupted, and is closed when that ends.
    pub fn interrupt_descriptor(&self) -> Result<RawFd> {
        let existing = self.thread.handlers.lock().iter().find_map(|handler| match &handler.action {
            Action::Raise(beacon) if std::ptr::eq(handler.frame, self.frame()) => Some(beacon.descriptor()),
            _ => None,
        });
        existing.map(Ok).unwrap_or_else(|| {
            let beacon = Beacon::new()?;
            let descriptor = beacon.descriptor();
            self.add_handler(Action::Raise(beacon)).map(|()| descriptor)
        })
    }

    fn add_handler(&self, action: Action) -> Result {
        self.require_own_thread()?;
        let mut handlers = self.thread.handlers.lock();
        handlers.try_reserve(1)?;
        handlers.push(Handler { frame: self.frame(), action });
        drop(handlers);
        self.frame().has_handlers.store(true, Relaxed);
        self.poke(self.thread);
        Ok(())
    }

    /// Removes those of the innermost frame.
    #[inline(always)]
    pub(super) fn end_handlers(&self) {
        let frame = self.frame();
        if frame.has_handlers.load(Relaxed) {
            while self.remove_handler(&|handler| std::ptr::eq(handler.frame, frame)) {}
        }
    }

    #[cold]
    fn remove_handler(&self, wanted: &dyn Fn(&mut Handler) -> bool) -> bool {
        let mut backoff = Backoff::default();
        loop {
            let mut handlers = self.thread.handlers.lock();
            let Some(index) = handlers.iter_mut().rposition(wanted) else { return false };
            if !matches!(handlers[index].action, Action::Call(Callback { calls_on_other_threads: 1.., .. })) {
                handlers.remove(index);
                return true;
            }
            drop(handlers);
            backoff.pause();
        }
    }
}
