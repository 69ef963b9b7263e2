//! One thread's forks, and how others steal from them.
//!
//! A fork-join keeps its second half on the forker's own stack, linked to the half before. While the stack is *private*,
//! forking and joining are a few plain loads and stores. A thief *requests* sharing, and the owner, at its next fork or join,
//! moves every half to a list under a lock, from which thieves take the oldest. The stack stays *shared* until the owner has
//! taken back many halves in a row that nobody wanted.
//!
//! An owner that is in a long call cannot answer, so the thief may then share for it. The owner writes `newest` and then reads
//! `mode`; the thief writes `mode` and then reads `newest`. An asymmetric fence between the two steps on each side costs the
//! owner nothing, and ensures that it takes the lock before it leaves any half that the thief can see.
#![allow(unsafe_code)]

use crate::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32};
use crate::sync::{AcqRel, Acquire, Mutex, Relaxed, Release, fence};
use crate::sys::sanitizer;
use crate::thread::{Callback, Frame, InterruptFlag, ThreadContext};
use crossbeam_utils::CachePadded;
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr::{self, null};

/// A shared stack becomes private after so many halves in a row that nobody stole.
const UNWANTED_HALVES: u32 = if cfg!(loom) { 1 } else { 64 };

const SHARED: u8 = 0;
const REQUESTED: u8 = 1;
const PRIVATE: u8 = 2;

/// What each helper of a structured call runs. It is told a number from 1 up that no other helper is.
pub type Part<'a> = dyn Fn(&ThreadContext, usize) + Sync + 'a;

#[derive(Clone, Copy)]
pub enum Work {
    Half(Callback),
    /// It is really borrowed, until the fork has finished.
    Parts(&'static Part<'static>),
}

/// A structured call that other threads may take parts of. It lives on its caller's stack until all of those have ended.
pub struct Fork {
    /// These two are set before the fork is listed.
    pub work: Cell<Option<Work>>,
    parts: Cell<usize>,
    frame: *const Frame,
    pub flag: InterruptFlag,
    /// The fork whose stolen part this one was made under, if any.
    parent: *const Fork,
    /// These three belong to the holder of the list's lock.
    claimed: Cell<usize>,
    older: Cell<*const Fork>,
    newer: Cell<*const Fork>,
    /// Parts that other threads are running.
    running: AtomicU32,
    /// Whether the caller has found nothing to help with, and wants to hear of new forks beneath this one.
    pub is_waiting: AtomicBool,
}

// SAFETY: the fields' comments say who may touch the cells, and a frame is `Sync`.
unsafe impl Sync for Fork {}

impl Fork {
    fn new(frame: *const Frame, flag: InterruptFlag, parent: *const Fork) -> Fork {
        Fork {
            work: Cell::new(None),
            parts: Cell::new(0),
            frame,
            flag,
            parent,
            claimed: Cell::new(0),
            older: Cell::new(null()),
            newer: Cell::new(null()),
            running: AtomicU32::new(0),
            is_waiting: AtomicBool::new(false),
        }
    }

    pub fn frame(&self) -> &Frame {
        // SAFETY: the caller's frame outlives the call.
        unsafe { &*self.frame }
    }

    /// For a fork that is on no list.
    pub fn is_finished(&self) -> bool {
        let is_finished = self.running.load(Acquire) == 0;
        sanitizer::acquire(self);
        is_finished
    }
}

/// A fork, and those that it is beneath.
///
/// # Safety
/// `fork` is null or alive. Then so are the others, since each has a part that is waiting for the one before.
unsafe fn with_ancestors<'a>(fork: *const Fork) -> impl Iterator<Item = &'a Fork> {
    // SAFETY: the caller's promise.
    std::iter::successors(unsafe { fork.as_ref() }, |fork| unsafe { fork.parent.as_ref() })
}

/// Whether a thief may take what is made under `scope`. One that waits for a fork may take only what is beneath that.
///
/// # Safety
/// As for [`with_ancestors`].
unsafe fn is_open_to(scope: *const Fork, awaited: Option<&Fork>) -> bool {
    // SAFETY: the caller's promise.
    awaited.is_none_or(|awaited| unsafe { with_ancestors(scope) }.any(|fork| ptr::eq(fork, awaited)))
}

/// The duty to run one part of another thread's fork. Dropping it says that the part has ended.
pub struct StolenPart {
    fork: *const Fork,
    pub number: usize,
}

impl StolenPart {
    pub fn fork(&self) -> &Fork {
        // SAFETY: a fork lives until its stolen parts have ended.
        unsafe { &*self.fork }
    }
}

impl Drop for StolenPart {
    fn drop(&mut self) {
        let caller = self.fork().frame().thread();
        sanitizer::release(self.fork());
        // The fork may be gone as soon as this is done.
        if self.fork().running.fetch_sub(1, AcqRel) == 1 {
            caller.unpark();
        }
    }
}

/// The second half of a fork-join.
pub struct Half {
    pub second: Callback,
    frame: *const Frame,
    pub flag: InterruptFlag,
    older: *mut Half,
    is_shared: AtomicBool,
    /// Initialised once it is shared.
    fork: UnsafeCell<MaybeUninit<Fork>>,
}

impl Half {
    pub fn frame(&self) -> &Frame {
        // SAFETY: the caller's frame outlives the call.
        unsafe { &*self.frame }
    }
}

#[derive(Default)]
pub struct ForkStack {
    /// The newest half whose first is still running. Only the owner writes it.
    newest: AtomicPtr<Half>,
    public: CachePadded<Public>,
}

#[derive(Default)]
struct Public {
    /// These two change under the lock.
    mode: AtomicU8,
    has_parts: AtomicBool,
    list: Mutex<List>,
}

/// The forks that have unclaimed parts.
struct List {
    oldest: *const Fork,
    newest: *const Fork,
    /// The fork whose part the owner is running, if any.
    scope: *const Fork,
    unwanted_halves: u32,
    /// How often the stack has become private, which tells one request from the next.
    epoch: u64,
}

// SAFETY: it only points to forks, which are `Sync`.
unsafe impl Send for List {}

impl Default for List {
    fn default() -> List {
        List { oldest: null(), newest: null(), scope: null(), unwanted_halves: 0, epoch: 0 }
    }
}

impl List {
    /// # Safety
    /// `fork` stays where it is until it has been removed, and `newer` is null or on the list.
    unsafe fn insert_before(&mut self, newer: *const Fork, fork: &Fork) {
        // SAFETY: listed forks are alive.
        unsafe {
            let older = match newer.as_ref() {
                Some(newer) => newer.older.replace(fork),
                None => std::mem::replace(&mut self.newest, fork),
            };
            match older.as_ref() {
                Some(older) => older.newer.set(fork),
                None => self.oldest = fork,
            }
            fork.older.set(older);
        }
        fork.newer.set(newer);
    }

    /// Claims up to `most` parts of `fork`, which leaves the list with its last. Returns how many.
    fn claim(&mut self, fork: &Fork, most: usize) -> usize {
        let count = most.min(fork.parts.get() - fork.claimed.get());
        fork.claimed.set(fork.claimed.get() + count);
        if count > 0 && fork.claimed.get() == fork.parts.get() {
            let (older, newer) = (fork.older.get(), fork.newer.get());
            // SAFETY: a fork with unclaimed parts is listed, and so are its neighbours.
            unsafe {
                match older.as_ref() {
                    Some(older) => older.newer.set(newer),
                    None => self.oldest = newer,
                }
                match newer.as_ref() {
                    Some(newer) => newer.older.set(older),
                    None => self.newest = older,
                }
            }
        }
        count
    }
}

/// What the owner has just made available, and must wake others for.
#[must_use]
pub struct News {
    pub parts: usize,
    /// The stack has become private. Every waiter must look, since nobody will tell it of later forks.
    pub is_private: bool,
    scope: *const Fork,
}

impl News {
    /// Wakes the callers that wait for the forks which the new ones are beneath, the nearest first.
    pub fn wake_waiters(&self) {
        let most = if self.is_private { usize::MAX } else { self.parts };
        // SAFETY: the owner, which has this value, is running a part of its scope.
        let waiting = unsafe { with_ancestors(self.scope) }
            .filter(|fork| fork.is_waiting.load(Relaxed) && fork.is_waiting.swap(false, AcqRel));
        for fork in waiting.take(most) {
            fork.frame().thread().unpark();
        }
    }
}

/// What its owner can do with a stack.
impl ForkStack {
    #[inline(always)]
    pub fn new_half(&self, frame: &Frame, second: Callback) -> Half {
        let (older, fork) = (self.newest.load(Relaxed), MaybeUninit::uninit().into());
        Half { second, frame, flag: frame.flag(), older, is_shared: AtomicBool::new(false), fork }
    }

    /// True if nothing more is to be done. Otherwise the caller goes on with [`ForkStack::share`].
    ///
    /// # Safety
    /// `half` is from the last call of [`ForkStack::new_half`], and stays where it is until it has been popped and, if that
    /// says so, taken back or finished.
    #[inline(always)]
    pub unsafe fn push(&self, half: &Half) -> bool {
        self.newest.store(ptr::from_ref(half).cast_mut(), Release);
        fence::light();
        self.public.mode.load(Relaxed) == PRIVATE
    }

    /// True if the newest half is the owner's again. Otherwise the caller goes on with [`ForkStack::take_back`].
    #[inline(always)]
    pub fn pop(&self, half: &Half) -> bool {
        self.newest.store(half.older, Release);
        fence::light();
        self.public.mode.load(Relaxed) == PRIVATE && !half.is_shared.load(Relaxed)
    }

    pub fn share(&self) -> News {
        self.share_under(&mut self.public.list.lock())
    }

    /// Lists every half that is private.
    fn share_under(&self, list: &mut List) -> News {
        let mut parts = 0;
        let mut newer = null();
        let mut next = self.newest.load(Acquire);
        // SAFETY: the mode is not private, or the caller is the owner. So the owner pops no half without this lock.
        while let Some(half) = unsafe { next.as_ref() }.filter(|half| !half.is_shared.load(Relaxed)) {
            // SAFETY: a half's fork is written once, here, and `push` was promised that it stays.
            unsafe {
                let fork = (*half.fork.get()).write(Fork::new(half.frame, half.flag, list.scope));
                fork.work.set(Some(Work::Half(half.second)));
                fork.parts.set(1);
                list.insert_before(newer, fork);
                newer = fork;
            }
            half.is_shared.store(true, Relaxed);
            next = half.older;
            parts += 1;
        }
        self.note_parts(list);
        self.public.mode.store(SHARED, Release);
        News { parts, is_private: false, scope: list.scope }
    }

    fn note_parts(&self, list: &List) {
        self.public.has_parts.store(!list.oldest.is_null(), Release);
    }

    /// For a half that has just been popped. Returns its fork if that has been stolen.
    pub fn take_back<'a>(&self, half: &'a Half) -> (Option<&'a Fork>, News) {
        let mut list = self.public.list.lock();
        let is_private = self.public.mode.load(Relaxed) == PRIVATE;
        let mut news = News { parts: 0, is_private: false, scope: list.scope };
        if !is_private {
            news = self.share_under(&mut list);
        }
        if !half.is_shared.load(Relaxed) {
            return (None, news);
        }
        // SAFETY: it is shared.
        let fork = unsafe { (*half.fork.get()).assume_init_ref() };
        if list.claim(fork, 1) == 0 {
            return (Some(fork), news);
        }
        self.note_parts(&list);
        list.unwanted_halves += 1;
        if !is_private && list.unwanted_halves >= UNWANTED_HALVES && fence::has_heavy() {
            list.unwanted_halves = 0;
            list.epoch += 1;
            self.public.mode.store(PRIVATE, Release);
            news.is_private = true;
        }
        (None, news)
    }

    /// A fork with no parts yet, for the code that is running in `frame`.
    pub fn new_fork(&self, frame: &Frame) -> Fork {
        Fork::new(frame, frame.flag(), self.public.list.lock().scope)
    }

    /// # Safety
    /// `fork` is new, and stays where it is until it has been retracted and has finished.
    pub unsafe fn publish(&self, fork: &Fork, work: Work, parts: usize) -> News {
        let mut list = self.public.list.lock();
        let mut news = self.share_under(&mut list);
        if parts > 0 {
            fork.work.set(Some(work));
            fork.parts.set(parts);
            // SAFETY: the caller's promise.
            unsafe { list.insert_before(null(), fork) };
            self.note_parts(&list);
        }
        news.parts += parts;
        news
    }

    /// Takes back the parts that nobody has claimed.
    pub fn retract(&self, fork: &Fork) {
        let mut list = self.public.list.lock();
        list.claim(fork, usize::MAX);
        self.note_parts(&list);
    }

    /// Runs `code` as a part of `fork`: whatever it forks is beneath that.
    pub fn run_beneath<R>(&self, fork: &Fork, code: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a ForkStack, *const Fork);

        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.set_scope(self.1);
            }
        }
        let _restore = Restore(self, self.set_scope(fork));
        code()
    }

    /// Returns the scope before.
    fn set_scope(&self, scope: *const Fork) -> *const Fork {
        let mut list = self.public.list.lock();
        // Halves are told their scope when they are shared. Nobody need be woken for them: whoever was woken when the stack
        // became private is still looking.
        let _news = self.share_under(&mut list);
        std::mem::replace(&mut list.scope, scope)
    }

    /// For an owner that has no fork left, so that nobody looks here in vain once it forks again.
    pub fn reset(&self) {
        if self.is_private() {
            let _no_halves = self.share();
        }
    }
}

/// What a thief can do with a stack. `awaited` is the fork that it waits for, if any.
impl ForkStack {
    pub fn may_have_parts(&self) -> bool {
        self.is_private() || self.public.has_parts.load(Acquire)
    }

    pub fn is_private(&self) -> bool {
        self.public.mode.load(Acquire) != SHARED
    }

    pub fn is_requested(&self) -> bool {
        self.public.mode.load(Acquire) == REQUESTED
    }

    /// Takes a part of the oldest fork that has one and is open to the thief.
    pub fn steal(&self, awaited: Option<&Fork>) -> Option<StolenPart> {
        if !self.public.has_parts.load(Acquire) {
            return None;
        }
        let mut list = self.public.list.lock();
        // SAFETY: listed forks are alive.
        let fork = unsafe {
            // The newest fork is beneath all that the older ones are, so a stranger is mostly turned away at once.
            if !is_open_to(list.newest.as_ref()?.parent, awaited) {
                return None;
            }
            std::iter::successors(list.oldest.as_ref(), |fork| fork.newer.get().as_ref())
                .find(|fork| is_open_to(fork.parent, awaited))?
        };
        list.claim(fork, 1);
        fork.running.fetch_add(1, Relaxed);
        list.unwanted_halves = 0;
        self.note_parts(&list);
        Some(StolenPart { fork, number: fork.claimed.get() })
    }

    /// Asks the owner to share its private halves, if those are open to the thief. Returns the request's epoch.
    pub fn request(&self, awaited: Option<&Fork>) -> Option<u64> {
        if !self.is_private() {
            return None;
        }
        let list = self.public.list.lock();
        // SAFETY: the owner is running a part of its scope.
        if !self.is_private() || !unsafe { is_open_to(list.scope, awaited) } {
            return None;
        }
        self.public.mode.store(REQUESTED, Relaxed);
        Some(list.epoch)
    }

    /// Shares for an owner that has not answered the request of that epoch.
    pub fn force(&self, epoch: u64) {
        let has_fenced = fence::heavy();
        let mut list = self.public.list.lock();
        if self.public.mode.load(Relaxed) != REQUESTED || list.epoch != epoch {
            return;
        }
        if has_fenced {
            // The thief passes the search on, and every waiter was woken when the stack became private.
            let _news = self.share_under(&mut list);
        } else {
            // The halves stay out of reach until the owner's next fork or join, which shares them.
            self.public.mode.store(SHARED, Release);
        }
    }
}
