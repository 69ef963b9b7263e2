//! The one word that holds a task's state, and every way it can change.

use crate::sync::atomic::AtomicU64;
use crate::sync::spin::Backoff;
use crate::sync::{AcqRel, Acquire, Relaxed, Release};
use crate::sys::sanitizer;

/// The seven states of the JDK. The paths are New-Completing-Normal, New-Completing-Exceptional,
/// New-Cancelled and New-Interrupting-Interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Stage {
    New,
    Completing,
    Normal,
    Exceptional,
    Cancelled,
    Interrupting,
    Interrupted,
}

/// Where the body is. It moves on by itself: a cancelled task may still be running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Loose,
    Queued,
    Claimed,
    /// The body and the drop of its context have returned, or never will be called.
    Over,
    /// It waits for other tasks. It can be ended, but neither queued nor run.
    Awaiting,
}

const STAGE: u64 = 0b111;
const PHASE: u64 = 0b111 << 3;
const INTERRUPT: u64 = 1 << 6;
/// Only its holder changes the word meanwhile, so unlocking is a plain store.
const LOCKED: u64 = 1 << 7;
const LISTENED: u64 = 1 << 8;
const LENT: u64 = 1 << 9;
const READ: u64 = 1 << 10;
const HANDLE: u64 = 1 << 11;
const HANDLES: u64 = (1 << 32) - HANDLE;

/// The count has room for 2^21. The rest is for the library's own handles, which are not checked.
pub const MAX_HANDLES: u64 = 2_000_000;

#[derive(Clone, Copy)]
pub struct Snapshot(u64);

impl Snapshot {
    #[inline]
    pub fn stage(self) -> Stage {
        use Stage::*;
        match self.0 & STAGE {
            0 => New,
            1 => Completing,
            2 => Normal,
            3 => Exceptional,
            4 => Cancelled,
            5 => Interrupting,
            _ => Interrupted,
        }
    }

    #[inline]
    pub fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub fn handles(self) -> u64 {
        (self.0 & HANDLES) / HANDLE
    }

    #[inline]
    pub fn is_unused(self) -> bool {
        self.handles() == 0 && self.is_in(Phase::Over)
    }

    /// Whether it is over, and one handle is all that is left of it.
    #[inline]
    pub fn is_last_use(self) -> bool {
        self.0 & (HANDLES | LOCKED) == HANDLE && self.is_in(Phase::Over)
    }

    #[inline]
    pub fn is_in(self, phase: Phase) -> bool {
        self.0 & PHASE == (phase as u64) << 3
    }

    #[inline]
    pub fn is_unclaimed(self) -> bool {
        !self.is_in(Phase::Claimed) && !self.is_in(Phase::Over)
    }

    #[inline]
    pub fn is_held_in(self, generation: u32) -> bool {
        self.generation() == generation && self.handles() > 0
    }

    /// Whether the cell is in use by that generation, which has yet to end.
    #[inline]
    pub fn is_new_in(self, generation: u32) -> bool {
        let is_in_use = self.handles() > 0 || !self.is_in(Phase::Loose);
        self.generation() == generation && self.stage() == Stage::New && is_in_use
    }

    pub fn is_cancelled(self) -> bool {
        self.stage() >= Stage::Cancelled
    }

    pub fn is_interrupted(self) -> bool {
        self.has(INTERRUPT)
    }

    pub fn is_lent(self) -> bool {
        self.has(LENT)
    }

    #[inline]
    pub fn is_listened_to(self) -> bool {
        self.has(LISTENED)
    }

    pub fn was_read(self) -> bool {
        self.has(READ)
    }

    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    fn with(self, flag: u64, set: bool) -> Snapshot {
        Snapshot(if set { self.0 | flag } else { self.0 & !flag })
    }

    fn in_stage(self, stage: Stage) -> Snapshot {
        Snapshot(self.0 & !STAGE | stage as u64)
    }

    fn in_phase(self, phase: Phase) -> Snapshot {
        Snapshot(self.0 & !PHASE | (phase as u64) << 3)
    }

    fn retained(self) -> Snapshot {
        Snapshot(self.0 + HANDLE)
    }

    fn released(self) -> Snapshot {
        Snapshot(self.0 - HANDLE)
    }
}

/// A transition gives the state before it, or the state that forbade it.
type Transition = Result<Snapshot, Snapshot>;

/// What the caller of [`State::release`] must do next.
pub enum Released {
    Nothing,
    Recycle(Snapshot),
    /// The handle is kept: it is the last one to a task that nobody could run any more.
    CancelFirst,
    Stale,
}

#[derive(Default)]
pub struct State(AtomicU64);

impl State {
    #[inline(always)]
    pub fn load(&self) -> Snapshot {
        let snapshot = Snapshot(self.0.load(Acquire));
        sanitizer::acquire(self);
        snapshot
    }

    #[inline(always)]
    fn update(&self, change: impl Fn(Snapshot) -> Option<Snapshot>) -> Transition {
        sanitizer::release(self);
        let mut state = Snapshot(self.0.load(Acquire));
        let result = loop {
            let Some(next) = change(state) else { break Err(state) };
            if state.has(LOCKED) {
                state = self.wait_for_change(state);
                continue;
            }
            match self.0.compare_exchange(state.0, next.0, AcqRel, Acquire) {
                Ok(_) => break Ok(state),
                Err(word) => state = Snapshot(word),
            }
        };
        sanitizer::acquire(self);
        result
    }

    #[inline(always)]
    fn update_always(&self, change: impl Fn(Snapshot) -> Snapshot) -> Snapshot {
        self.update(|state| Some(change(state))).unwrap_or_else(|state| state)
    }

    /// For a thread that has the lock, or a task that no other thread knows. Returns the state after.
    #[inline(always)]
    fn update_alone(&self, change: impl FnOnce(Snapshot) -> Snapshot) -> Snapshot {
        let state = change(Snapshot(self.0.load(Relaxed)));
        sanitizer::release(self);
        self.0.store(state.0, Release);
        state
    }

    /// Not until it is unlocked: the next holder may be one that the caller must not wait for.
    #[cold]
    fn wait_for_change(&self, locked: Snapshot) -> Snapshot {
        if super::slab::is_inherited_address(std::ptr::from_ref(self).addr()) {
            // Its holder stayed behind in the parent process.
            self.0.fetch_and(!LOCKED, AcqRel);
        }
        self.wait_while(|state| state.0 == locked.0)
    }

    /// For a condition that lasts a few instructions.
    #[cold]
    pub fn wait_while(&self, lasts: impl Fn(Snapshot) -> bool) -> Snapshot {
        let mut backoff = Backoff::default();
        loop {
            backoff.pause();
            let state = self.load();
            if !lasts(state) {
                return state;
            }
        }
    }

    /// Puts a free cell to use, with one handle. Returns its generation.
    #[inline(always)]
    pub fn occupy(&self, phase: Phase) -> u32 {
        self.update_alone(|free| free.retained().in_phase(phase)).generation()
    }

    #[inline]
    pub fn vacate(&self, next_generation: u32) {
        self.0.store(u64::from(next_generation) << 32, Relaxed);
    }

    pub fn retain(&self, generation: u32) -> Transition {
        self.update(|state| {
            (state.is_held_in(generation) && state.handles() < MAX_HANDLES).then(|| state.retained())
        })
    }

    /// For a caller that has a handle or the claim.
    pub fn retain_unchecked(&self) {
        let retained = self.update(|state| (state.0 & HANDLES != HANDLES).then(|| state.retained()));
        assert!(retained.is_ok(), "too many handles");
    }

    /// For a caller that has neither.
    pub fn retain_if_new(&self, generation: u32) -> bool {
        self.update(|state| {
            (state.is_new_in(generation) && state.0 & HANDLES != HANDLES).then(|| state.retained())
        })
        .is_ok()
    }

    #[inline(always)]
    pub fn release(&self, generation: u32, may_cancel: bool) -> Released {
        let strands = |state: Snapshot| may_cancel && state.handles() == 1 && state.is_in(Phase::Loose);
        match self.update(|state| (state.is_held_in(generation) && !strands(state)).then(|| state.released()))
        {
            Ok(before) if before.released().is_unused() => Released::Recycle(before),
            Ok(_) => Released::Nothing,
            Err(state) if state.is_held_in(generation) => Released::CancelFirst,
            Err(_) => Released::Stale,
        }
    }

    /// False if the task was cancelled, or claimed, first. A private task is known to no other thread.
    #[inline(always)]
    pub fn enqueue(&self, is_private: bool) -> bool {
        if is_private {
            self.update_alone(|state| state.in_phase(Phase::Queued));
            return true;
        }
        self.update(|state| state.is_in(Phase::Loose).then(|| state.in_phase(Phase::Queued))).is_ok()
    }

    /// All of a task's life at once, for one that no other thread knows.
    pub fn end_privately(&self, stage: Stage) {
        self.update_alone(|state| state.in_stage(stage).in_phase(Phase::Over));
    }

    /// Takes the right to the body. An unclaimed task is always NEW, since leaving NEW claims it.
    #[inline(always)]
    pub fn claim(&self, generation: u32, from: Phase) -> Transition {
        self.update(|state| {
            (state.generation() == generation && state.is_in(from)).then(|| state.in_phase(Phase::Claimed))
        })
    }

    /// For a caller that may have no handle.
    #[inline]
    pub fn lock_if(&self, generation: u32, only_if: impl Fn(Snapshot) -> bool) -> Transition {
        self.update(|state| {
            (state.generation() == generation && only_if(state)).then(|| state.with(LOCKED, true))
        })
    }

    /// For the holder of the lock.
    pub fn start_awaiting(&self) {
        self.update_alone(|state| state.in_phase(Phase::Awaiting));
    }

    /// Unlocks it. The caller gets the claim, or a handle if the task is left loose.
    #[inline]
    pub fn stop_awaiting(&self, phase: Phase) {
        self.update_alone(|state| {
            if phase == Phase::Loose { state.retained() } else { state }.in_phase(phase).with(LOCKED, false)
        });
    }

    /// Gives the claim up so that the body can run again. False, and the claim is kept, if the task has ended.
    pub fn unclaim(&self) -> bool {
        self.update(|state| (state.stage() == Stage::New).then(|| state.in_phase(Phase::Loose))).is_ok()
    }

    /// Leaves NEW, which one caller wins. If the state before was unclaimed, the winner has the claim too.
    /// Any stage but INTERRUPTING, in which user code runs, comes with the lock, which [`State::publish`] gives up.
    #[inline(always)]
    pub fn leave_new(&self, generation: u32, stage: Stage, only_if: impl Fn(Snapshot) -> bool) -> Transition {
        self.update(|state| {
            (state.generation() == generation && state.stage() == Stage::New && only_if(state)).then(|| {
                let state = state.in_stage(stage).in_phase(Phase::Claimed);
                state.with(if stage == Stage::Interrupting { INTERRUPT } else { LOCKED }, true)
            })
        })
    }

    /// Enters a final stage, or ends the body, or both, and returns the state after. If that has listeners,
    /// the caller now has their lock and a handle, and must call [`State::unlock`].
    #[inline(always)]
    pub fn publish(&self, stage: Option<Stage>, body_is_over: bool) -> Snapshot {
        let change = |mut state: Snapshot| {
            if let Some(stage) = stage {
                state = state.in_stage(stage);
            }
            if body_is_over {
                state = state.in_phase(Phase::Over);
            }
            if state.is_listened_to() {
                state.with(LOCKED, true).retained()
            } else {
                state.with(LOCKED, false)
            }
        };
        match stage {
            None | Some(Stage::Interrupted) => change(self.update_always(change)),
            Some(_) => self.update_alone(change),
        }
    }

    #[inline]
    pub fn lock(&self) {
        self.update_always(|state| state.with(LOCKED, true));
    }

    /// Gives up the listeners, and a handle in the same step if asked. Returns the state after.
    #[inline]
    pub fn unlock(&self, has_listeners: bool, release: bool) -> Snapshot {
        self.update_alone(|state| {
            let state = state.with(LOCKED, false).with(LISTENED, has_listeners);
            if release { state.released() } else { state }
        })
    }

    /// Interrupts a body that runs on after its cancel.
    pub fn interrupt_again(&self) -> bool {
        self.update(|state| {
            (state.is_cancelled() && state.is_in(Phase::Claimed)).then(|| state.with(INTERRUPT, true))
        })
        .is_ok()
    }

    pub fn take_interrupt(&self) -> bool {
        self.update(|state| state.is_interrupted().then(|| state.with(INTERRUPT, false))).is_ok()
    }

    pub fn mark_read(&self) {
        let _ = self.update(|state| (!state.was_read()).then(|| state.with(READ, true)));
    }

    /// Records that one of the caller's handles now stands for the duty to run the task.
    pub fn lend(&self) {
        self.update_always(|state| state.with(LENT, true));
    }

    /// True for the one caller that gets that handle back.
    pub fn end_loan(&self, generation: u32) -> bool {
        self.update(|state| {
            (state.is_held_in(generation) && state.is_lent()).then(|| state.with(LENT, false))
        })
        .is_ok()
    }
}
