//! Loom models of sleeping and notifying. The work is relaxed, so only the protocol's own fences make it visible.

use super::Idle;
use crate::sync::atomic::{AtomicBool, AtomicU32};
use crate::sync::model::{check, in_parallel};
use crate::sync::{Relaxed, fence, now};
use crate::thread::{Thread, ThreadContext};
use std::sync::Arc;

#[derive(Default)]
struct Workplace {
    idle: Idle,
    pieces: AtomicU32,
    is_closed: AtomicBool,
}

fn this_thread() -> &'static Thread {
    ThreadContext::with(|cx| cx.thread)
}

impl Workplace {
    fn publish(&self, pieces: u32) {
        self.pieces.fetch_add(pieces, Relaxed);
        fence::full();
        self.idle.notify(pieces as usize);
    }

    fn close(&self) {
        self.is_closed.store(true, Relaxed);
        fence::full();
        self.idle.notify_all();
    }

    fn has_work(&self) -> bool {
        self.pieces.load(Relaxed) > 0
    }

    /// Takes one piece and never comes back, so every other piece needs another worker.
    fn take_one(&self, most_searching: usize) {
        let mut searcher = self.idle.search();
        while self.pieces.fetch_update(Relaxed, Relaxed, |pieces| pieces.checked_sub(1)).is_err() {
            searcher.sleep(this_thread(), None, || self.has_work());
        }
        searcher.stop(most_searching, || self.has_work());
    }

    fn sleep_until_closed(&self) {
        let is_closed = || self.is_closed.load(Relaxed);
        let mut searcher = self.idle.search();
        while !is_closed() {
            searcher.sleep(this_thread(), None, is_closed);
        }
        searcher.stop(1, || false);
    }

    fn assert_deserted(&self) {
        assert_eq!((self.idle.counts.load(Relaxed), self.idle.sleepers.lock().len()), (0, 0));
    }
}

/// Starts a worker, and returns what joins it.
fn start(place: &Arc<Workplace>, work: impl FnOnce(&Workplace) + Send + 'static) -> impl FnOnce() {
    let place = place.clone();
    in_parallel(move || work(&place))
}

#[test]
fn work_that_comes_while_a_worker_falls_asleep_is_taken() {
    check(6, || {
        let place = Arc::default();
        let worker = start(&place, |place| place.take_one(1));
        place.publish(1);
        worker();
        place.assert_deserted();
    });
}

#[test]
fn the_last_searcher_passes_the_search_on() {
    for most_searching in [1, 2] {
        check(2, move || {
            let place = Arc::default();
            let workers = [(); 2].map(|()| start(&place, move |place| place.take_one(most_searching)));
            place.publish(1);
            place.publish(1);
            workers.into_iter().for_each(|join| join());
            place.assert_deserted();
        });
    }
}

#[test]
fn a_batch_reaches_as_many_workers_as_it_has_pieces() {
    check(3, || {
        let place = Arc::default();
        let workers = [(); 2].map(|()| start(&place, |place| place.take_one(1)));
        place.publish(2);
        workers.into_iter().for_each(|join| join());
        place.assert_deserted();
    });
}

#[test]
fn a_sleeper_that_times_out_and_leaves_takes_no_notice_with_it() {
    check(3, || {
        let place = Arc::default();
        let stayer = start(&place, |place| place.take_one(1));
        let leaver = start(&place, |place| {
            let mut searcher = place.idle.search();
            searcher.sleep(this_thread(), Some(now() + 1), || place.has_work());
            assert!(!this_thread().is_listed());
            searcher.stop(1, || place.has_work());
        });
        place.publish(1);
        stayer();
        leaver();
        place.assert_deserted();
    });
}

#[test]
fn a_searcher_that_is_dropped_passes_the_search_on() {
    check(3, || {
        let place = Arc::default();
        let stayer = start(&place, |place| place.take_one(1));
        let leaver = start(&place, |place| drop(place.idle.search()));
        place.publish(1);
        stayer();
        leaver();
        place.assert_deserted();
    });
}

#[test]
fn notify_all_reaches_every_worker() {
    check(3, || {
        let place = Arc::default();
        let workers = [(); 2].map(|()| start(&place, Workplace::sleep_until_closed));
        place.close();
        workers.into_iter().for_each(|join| join());
        place.assert_deserted();
    });
}

#[test]
fn a_worker_that_falls_asleep_again_takes_no_other_turn_in_notify_all() {
    check(3, || {
        let place = Arc::default();
        let leaver = start(&place, Workplace::sleep_until_closed);
        let stayer = start(&place, |place| place.take_one(1));
        place.close();
        leaver();
        place.publish(1);
        stayer();
        place.assert_deserted();
    });
}
