//! Loom models of fork-join. Under loom a stack becomes private after one half that nobody stole, and a thief forces the
//! sharing as soon as it has requested it. Both sides of the asymmetric fence are full fences there.

use super::{ForkStack, Forker, await_sharing};
use crate::pool::Pool;
use crate::pool::models::{pool, started_pool, tear_down};
use crate::sync::model::{Latch, Plain, check, in_parallel};
use crate::thread::{Callback, ThreadContext};
use std::ffi::c_void;
use std::sync::Arc;

/// The caller keeps `half` until the fork-join has returned.
fn callback<F: Fn()>(half: &F) -> Callback {
    unsafe extern "C" fn call<F: Fn()>(half: *mut c_void) {
        // SAFETY: it is the closure that the callback was made of.
        unsafe { (*half.cast::<F>())() }
    }
    // SAFETY: the closure outlives the call, and loom's threads are all one real thread.
    unsafe { Callback::new(call::<F>, std::ptr::from_ref(half).cast_mut().cast()) }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Shared,
    Private,
}

/// A stack whose pool is paused, so that its only thieves are the model's own.
struct Victim {
    stack: ForkStack,
    pool: Pool,
}

impl Victim {
    fn new(mode: Mode) -> Arc<Victim> {
        let victim = Victim { stack: ForkStack::default(), pool: pool(1, |_| ()) };
        ThreadContext::with(|cx| victim.pool.set_paused(cx, true));
        if mode == Mode::Private {
            victim.fork_join(|| (), || ());
        }
        assert_eq!(victim.stack.is_private(), mode == Mode::Private);
        Arc::new(victim)
    }

    fn fork_join(&self, first: impl Fn(), second: impl Fn()) {
        let forker = Forker { stack: &self.stack, pool: &self.pool };
        ThreadContext::with(|cx| forker.fork_join(cx, callback(&first), callback(&second)));
    }

    /// Forks a half that must run once, after what came before the fork and before what follows the join.
    fn fork_checked(&self, first: impl Fn()) {
        let steps = Plain::default();
        steps.add();
        self.fork_join(first, || assert_eq!(steps.add(), 1));
        assert_eq!(steps.add(), 2);
    }

    /// Starts a thread that makes one attempt to steal, and tells whether it ran a half.
    fn start_thief(self: &Arc<Self>) -> impl FnOnce() -> bool + use<> {
        let victim = self.clone();
        in_parallel(move || {
            if let Some(epoch) = victim.stack.request(None) {
                await_sharing(&victim.stack, epoch);
            }
            victim.run_a_half()
        })
    }

    /// False if none is shared.
    fn run_a_half(&self) -> bool {
        let Some(part) = self.stack.steal(None) else { return false };
        let forker = Forker { stack: &ForkStack::default(), pool: &self.pool };
        ThreadContext::with(|cx| forker.run_part(cx, part));
        true
    }
}

#[test]
fn nested_halves_run_once_against_a_thief() {
    for mode in [Mode::Shared, Mode::Private] {
        check(3, move || {
            let victim = Victim::new(mode);
            let thief = victim.start_thief();
            victim.fork_checked(|| victim.fork_checked(|| ()));
            thief();
            assert!(victim.stack.steal(None).is_none());
        });
    }
}

/// The stack becomes private again between the forks, so a request can be out of date by the time that it is forced.
#[test]
fn successive_halves_run_once_against_a_thief() {
    check(4, || {
        let victim = Victim::new(Mode::Private);
        let thief = victim.start_thief();
        victim.fork_checked(|| ());
        victim.fork_checked(|| ());
        thief();
        assert!(victim.stack.steal(None).is_none());
    });
}

#[test]
fn halves_run_once_against_two_thieves() {
    check(2, || {
        let victim = Victim::new(Mode::Private);
        let thieves = [(); 2].map(|()| victim.start_thief());
        victim.fork_checked(|| ());
        victim.fork_checked(|| ());
        thieves.into_iter().for_each(|join| _ = join());
        assert!(victim.stack.steal(None).is_none());
    });
}

/// The late thief's fence may have come before the newer request, so the owner need not have seen that.
#[test]
fn a_late_thief_does_not_force_a_newer_request() {
    check(3, || {
        let victim = Victim::new(Mode::Private);
        let epoch = victim.stack.request(None).unwrap();
        victim.fork_checked(|| ());
        let (for_late_thief, for_requester) = (victim.clone(), victim.clone());
        let late_thief = in_parallel(move || {
            for_late_thief.stack.force(epoch);
            for_late_thief.run_a_half()
        });
        let requester = in_parallel(move || for_requester.stack.request(None));
        victim.fork_checked(|| ());
        late_thief();
        requester();
        assert!(victim.stack.steal(None).is_none());
    });
}

#[test]
fn a_thief_shares_for_an_owner_that_is_in_a_long_call() {
    check(3, || {
        let victim = Victim::new(Mode::Private);
        victim.fork_checked(|| assert!(victim.start_thief()()));
    });
}

fn fork_join(pool: &Pool, first: impl Fn(), second: impl Fn()) {
    ThreadContext::with(|cx| pool.fork_join(cx, callback(&first), callback(&second))).unwrap();
}

/// The first half waits for the second, so another thread must take that.
fn fork_for_a_thief(pool: &Pool, mode: Mode, second: impl Fn()) {
    let has_started = Latch::default();
    let second = || {
        has_started.open();
        second();
    };
    // A caller from outside keeps its stack only for the length of its outermost call.
    let fork = |_: Option<&Forker<'_>>| {
        if mode == Mode::Private {
            fork_join(pool, || (), || ());
        }
        fork_join(pool, || has_started.wait(), second);
    };
    ThreadContext::with(|cx| pool.with_forker(cx, fork)).unwrap();
}

#[test]
fn a_sleeping_worker_is_woken_for_a_half_and_wakes_its_caller() {
    for mode in [Mode::Shared, Mode::Private] {
        check(1, move || {
            let (pool, runs) = (started_pool(1), Plain::default());
            fork_for_a_thief(&pool, mode, || _ = runs.add());
            assert_eq!(runs.get(), 1);
            tear_down(&pool);
        });
    }
}

#[test]
fn a_waiting_caller_is_woken_for_a_half_beneath_its_own() {
    for mode in [Mode::Shared, Mode::Private] {
        check(1, move || {
            let (pool, runs) = (started_pool(1), Plain::default());
            fork_for_a_thief(&pool, Mode::Shared, || fork_for_a_thief(&pool, mode, || _ = runs.add()));
            assert_eq!(runs.get(), 1);
            tear_down(&pool);
        });
    }
}
