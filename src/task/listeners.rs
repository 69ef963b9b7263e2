//! Those who wait for something: sleeping threads, whose nodes are on their stacks, watchers and callbacks.
#![allow(unsafe_code)]

use super::claim::Claim;
use super::frame::Scope;
use super::handle::Handle;
use super::home::HomeId;
use super::local::Local;
use super::spare;
use super::thread::Thread;
use crate::error::Result;
use crate::sync::atomic::AtomicBool;
use crate::sync::table::Token;
use crate::sync::{Acquire, Release};
use crate::sys::{memory::try_box, sanitizer};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};

/// The first field of an [`Alarm`], or of a callback's closure.
#[repr(C)]
pub struct Node {
    next: Cell<*mut Node>,
    /// Frees a callback, after calling it if given a task. An alarm has none.
    consume: Option<Consume>,
    /// The task for whose sake it is there, or [`FOR_ITSELF`].
    beneficiary: Token,
}

const FOR_ITSELF: Token = Token(u64::MAX);

impl Node {
    #[inline(always)]
    fn new(consume: Option<Consume>, beneficiary: Token) -> Node {
        Node { next: Cell::new(null_mut()), consume, beneficiary }
    }
}

type Consume = unsafe fn(NonNull<Node>, &Local, Option<Handle>, Option<HomeId>) -> Option<Claim>;

/// The first field of a [`Waiter`], or of a watcher's closure. It goes off when its task is queued, too.
#[repr(C)]
struct Alarm {
    node: Node,
    ring: unsafe fn(NonNull<Node>),
}

/// A closure for when a task is queued or ends, or its beneficiary has. It runs no user code, since a pool's lock may be held.
#[repr(C)]
pub(super) struct Watcher<F>(Alarm, F);

impl<F: FnOnce() + Send + 'static> Watcher<F> {
    pub fn new(beneficiary: Token, closure: F) -> Result<Box<Watcher<F>>> {
        try_box(|| Watcher(Alarm { node: Node::new(None, beneficiary), ring: Self::ring }, closure))
    }

    unsafe fn ring(node: NonNull<Node>) {
        // SAFETY: the node is the first field of a box that its list owned.
        unsafe { Box::from_raw(node.cast::<Self>().as_ptr()) }.1();
    }
}

/// A thread's place in a list.
#[repr(C)]
pub(super) struct Waiter {
    alarm: Alarm,
    thread: &'static Thread,
    is_released: AtomicBool,
}

impl Waiter {
    pub fn new(thread: &'static Thread) -> Waiter {
        Waiter {
            alarm: Alarm { node: Node::new(None, FOR_ITSELF), ring: Waiter::ring },
            thread,
            is_released: false.into(),
        }
    }

    unsafe fn ring(node: NonNull<Node>) {
        // SAFETY: a waiter lives until its flag is set, and a `Thread` for ever.
        let waiter = unsafe { node.cast::<Waiter>().as_ref() };
        let thread = waiter.thread;
        sanitizer::release(waiter);
        waiter.is_released.store(true, Release);
        thread.unpark();
    }

    /// True once whoever took it off its list has finished with it.
    pub fn is_released(&self) -> bool {
        let is_released = self.is_released.load(Acquire);
        sanitizer::acquire(self);
        is_released
    }
}

/// A callback for the end of a task. It is allocated ahead, so that adding it cannot fail.
pub struct Listener(NonNull<Node>);

// SAFETY: it owns a closure that is `Send`.
unsafe impl Send for Listener {}

impl Listener {
    /// `make` is not called if there is no memory.
    #[inline]
    pub fn new<F: FnOnce(&Local, Handle) + Send + 'static>(
        local: &Local,
        make: impl FnOnce() -> F,
    ) -> Result<Listener> {
        Listener::on_behalf_of(local, FOR_ITSELF, || {
            let closure = make();
            move |local: &Local, task, _| (local.enter(Scope::NONE, None, || closure(local, task)), None).1
        })
    }

    /// If the closure is told a home, this thread is a worker there, and runs the task that it returns next.
    /// It gets no frame of its own for user code. It may be dropped uncalled once `beneficiary` has ended.
    #[inline]
    pub fn on_behalf_of<F: FnOnce(&Local, Handle, Option<HomeId>) -> Option<Claim> + Send + 'static>(
        local: &Local,
        beneficiary: Token,
        make: impl FnOnce() -> F,
    ) -> Result<Listener> {
        #[repr(C)]
        struct Callback<F>(Node, F);

        unsafe fn consume<F: FnOnce(&Local, Handle, Option<HomeId>) -> Option<Claim>>(
            node: NonNull<Node>,
            local: &Local,
            task: Option<Handle>,
            free_in: Option<HomeId>,
        ) -> Option<Claim> {
            // SAFETY: the node is the first field of what is made below, and is consumed once.
            let Callback::<F>(_, closure) = unsafe { spare::take(local, node.cast()) };
            closure(local, task?, free_in)
        }
        let node = Node::new(Some(consume::<F>), beneficiary);
        spare::put(local, || Callback(node, make())).map(|callback| Listener(callback.cast()))
    }

    #[inline]
    pub(super) fn call(self, local: &Local, task: Handle, free_in: Option<HomeId>) -> Option<Claim> {
        ManuallyDrop::new(self).consume(local, Some(task), free_in)
    }

    #[inline]
    fn consume(&mut self, local: &Local, task: Option<Handle>, free_in: Option<HomeId>) -> Option<Claim> {
        // SAFETY: `self` owns the node, and both callers use it for the last time.
        unsafe { self.0.as_ref().consume?(self.0, local, task, free_in) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        Local::with(|local| self.consume(local, None, None));
    }
}

/// A list of nodes, the newest first. Every node on it is alive: it owns the callbacks and watchers, and a waiter does not
/// leave until it has been removed or released.
pub(super) struct Listeners(Cell<*mut Node>);

// SAFETY: closures are `Send`, and a waiter's thread touches only its atomic flag while it is listed.
unsafe impl Send for Listeners {}

impl Default for Listeners {
    fn default() -> Listeners {
        Listeners(Cell::new(null_mut()))
    }
}

impl Listeners {
    /// # Safety
    /// `head` is null or came from [`Listeners::into_raw`], and nobody else has the list.
    pub unsafe fn from_raw(head: *mut Node) -> Listeners {
        Listeners(Cell::new(head))
    }

    pub fn into_raw(self) -> *mut Node {
        self.0.get()
    }

    pub fn is_empty(&self) -> bool {
        self.0.get().is_null()
    }

    /// # Safety
    /// The waiter stays where it is until it has been removed or released.
    pub unsafe fn add_waiter(&mut self, waiter: &Waiter) {
        self.push(NonNull::from(waiter).cast());
    }

    pub fn add_watcher<F>(&mut self, watcher: Box<Watcher<F>>) {
        self.push(NonNull::from(Box::leak(watcher)).cast());
    }

    pub fn add_callback(&mut self, listener: Listener) {
        self.push(ManuallyDrop::new(listener).0);
    }

    /// False if somebody has taken it off already, and is about to release it.
    pub fn remove(&mut self, waiter: &Waiter) -> bool {
        !self.extract(1, usize::MAX, |node| std::ptr::eq(node, &waiter.alarm.node)).is_empty()
    }

    /// Watchers too.
    pub fn take_waiters(&mut self) -> Listeners {
        self.extract(usize::MAX, usize::MAX, |node| node.consume.is_none())
    }

    pub fn take_oldest(&mut self) -> Listeners {
        self.extract(1, usize::MAX, |node| node.next.get().is_null())
    }

    /// Those `among` the newest so many whose beneficiary `has_ended`.
    pub fn take_obsolete(&mut self, among: usize, has_ended: fn(Token) -> bool) -> Listeners {
        self.extract(usize::MAX, among, |node| node.beneficiary != FOR_ITSELF && has_ended(node.beneficiary))
    }

    /// All of them, the oldest first.
    pub fn take_all(&mut self) -> Listeners {
        self.extract(usize::MAX, usize::MAX, |_| true)
    }

    /// Sets off every node, all of which are alarms.
    #[inline(always)]
    pub fn wake(self) {
        if !self.is_empty() {
            self.wake_each();
        }
    }

    fn wake_each(mut self) {
        while let Some(node) = self.pop() {
            // SAFETY: it is an alarm, and has left its list.
            unsafe { (node.cast::<Alarm>().as_ref().ring)(node) };
        }
    }

    #[inline(always)]
    pub fn is_one_callback(&self) -> bool {
        // SAFETY: listed nodes are alive.
        unsafe { self.0.get().as_ref() }
            .is_some_and(|head| head.consume.is_some() && head.next.get().is_null())
    }

    /// The next node, all of which are callbacks.
    pub fn pop_callback(&mut self) -> Option<Listener> {
        self.pop().map(Listener)
    }

    fn push(&mut self, node: NonNull<Node>) {
        // SAFETY: the node is alive, and on no other list.
        unsafe { node.as_ref() }.next.set(self.0.replace(node.as_ptr()));
    }

    #[inline]
    fn pop(&mut self) -> Option<NonNull<Node>> {
        let node = NonNull::new(self.0.get())?;
        // SAFETY: listed nodes are alive.
        self.0.set(unsafe { node.as_ref() }.next.get());
        Some(node)
    }

    /// Moves up to `most` nodes, from `among` the first so many, to a new list, in reverse order.
    fn extract(&mut self, mut most: usize, mut among: usize, wanted: impl Fn(&Node) -> bool) -> Listeners {
        let mut taken = Listeners::default();
        let mut link = &self.0;
        while let Some(pointer) = NonNull::new(link.get()).filter(|_| most > 0 && among > 0) {
            among -= 1;
            // SAFETY: listed nodes are alive.
            let node = unsafe { pointer.as_ref() };
            if wanted(node) {
                link.set(node.next.get());
                taken.push(pointer);
                most -= 1;
            } else {
                link = &node.next;
            }
        }
        taken
    }
}
