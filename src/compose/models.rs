//! Loom models of the races of continuations and groups.
#![allow(unsafe_code)]

use super::Group;
use crate::executor::Executor;
use crate::pool::Pool;
use crate::pool::models::{free, get, pool, submit};
use crate::sync::model::{check, in_parallel};
use crate::task::{Body, Handle, Local, Patience, Pointer, Work};
use std::ffi::c_void;

unsafe extern "C" fn succeed(_: *mut c_void, _: *mut c_void, _: *mut *mut c_void) -> i32 {
    0
}

fn then(pool: &Pool, first: &Handle) -> Handle {
    // SAFETY: the function uses none of its arguments.
    let work = unsafe { Work::new(Body::Continuation(succeed), std::ptr::null_mut(), None, None) };
    let (home, pool) = (Some(pool.id()), pool.clone());
    Local::with(|local| {
        super::then(local, **first, work, home, move |local, offer| pool.execute(local, offer))
    })
    .unwrap()
}

#[test]
fn a_continuation_against_the_end_of_its_source_and_a_cancel() {
    check(2, || {
        let pool = pool(1, |_| ());
        let next = then(&pool, &submit(&pool, || ()).unwrap());
        let is_cancelled = Local::with(|local| next.cancel(local, false));
        assert_eq!(get(&next), !is_cancelled);
        free(&pool);
    });
}

#[test]
fn a_worker_waiting_on_a_chain_against_the_end_of_its_source() {
    check(1, || {
        let pool = pool(1, |_| ());
        let promise = Local::with(|local| Handle::new(local, Work::PROMISE)).unwrap();
        let last = then(&pool, &then(&pool, &promise));
        let waiter = submit(&pool, move || assert!(get(&last))).unwrap();
        assert!(Local::with(|local| promise.complete(local, Pointer::NULL, 0)) && get(&waiter));
        free(&pool);
    });
}

unsafe extern "C" fn nothing(_: *mut c_void) {}

#[test]
fn submitting_to_a_group_against_cancelling_it() {
    check(1, || {
        let (pool, group) = (pool(1, |config| config.setup.prestarts = true), Group::new(false, 0).unwrap());
        let for_canceller = group.clone();
        let canceller = in_parallel(move || Local::with(|local| for_canceller.cancel(local)));
        // SAFETY: the function does not use its argument.
        let work = unsafe { Work::new(Body::Runnable(nothing), std::ptr::null_mut(), None, None) };
        let is_accepted = Local::with(|local| group.submit(local, &pool, work)).is_ok();
        canceller();
        assert!(Local::with(|local| group.wait(local, &Patience::FOREVER)).unwrap().any_cancelled);
        free(&pool);
        assert_eq!(pool.stats().submitted, u64::from(is_accepted));
    });
}
