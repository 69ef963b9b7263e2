//! Loom models of a task's races. Run them with `RUSTFLAGS=--cfg=loom cargo test --release --lib`.

use super::{Handle, Listener, Local, Outcome, Pointer};
use crate::error::Status;
use crate::sync::model::{Count, check, in_parallel};

const FOREVER: i64 = i64::MAX;

fn task(body: impl FnMut(&mut Pointer) -> i32 + Send + 'static) -> Handle {
    Local::with(|local| Handle::of_closure(local, None, body)).unwrap()
}

#[test]
fn completing_against_cancelling_against_a_timed_wait() {
    check(1, || {
        let (runs, drops) = (Count::default(), Count::default());
        let (counted, dropped) = (runs.clone(), drops.on_drop());
        let task = task(move |_| (counted.add(), &dropped).0);
        let (for_runner, for_canceller) = (task.clone(), task.clone());
        let runner = in_parallel(move || Local::with(|local| for_runner.run(local).unwrap()));
        let canceller = in_parallel(move || Local::with(|local| for_canceller.cancel(local, false)));
        Local::with(|local| {
            let seen = task.get(local, 1, false);
            if matches!(seen, Ok(Outcome::Value(_))) {
                assert_eq!(drops.get(), 1);
            }
            runner();
            let outcome = if canceller() { Outcome::Cancelled } else { Outcome::Value(Pointer::NULL) };
            assert!(seen.map_or_else(|error| error.status == Status::Timeout, |seen| seen == outcome));
            assert_eq!(task.get(local, 0, false).unwrap(), outcome);
            assert!(runs.get() == 1 || runs.get() == 0 && outcome == Outcome::Cancelled);
            assert_eq!(drops.get(), 1);
            assert!(!task.state().load().is_listened_to() && task.state().load().handles() == 1);
        });
    });
}

#[test]
fn a_waiter_and_a_joiner_always_wake() {
    for cancels in [false, true] {
        check(3, move || {
            let drops = Count::default();
            let dropped = drops.on_drop();
            let task = task(move |_| (0, &dropped).0);
            let for_runner = task.clone();
            let runner = in_parallel(move || Local::with(|local| for_runner.run(local).unwrap()));
            Local::with(|local| {
                let is_cancelled = cancels && task.cancel(local, true);
                assert_eq!(task.get(local, FOREVER, false).unwrap() == Outcome::Cancelled, is_cancelled);
                task.join(local, FOREVER).unwrap();
            });
            assert_eq!(drops.get(), 1);
            runner();
        });
    }
}

#[test]
fn an_interrupt_against_the_end_of_a_run_reaches_no_later_task() {
    check(4, || {
        let first = task(|_| 0);
        let for_canceller = first.clone();
        let canceller = in_parallel(move || Local::with(|local| for_canceller.cancel(local, true)));
        let next = task(|_| i32::from(Local::with(|local| local.take_interrupt() || local.stop_requested())));
        Local::with(|local| {
            first.run(local).unwrap();
            next.run(local).unwrap();
            canceller();
            assert_eq!(next.outcome(false), Some(Outcome::Value(Pointer::NULL)));
            assert!(!local.is_interrupted());
        });
    });
}

#[test]
fn an_interrupt_against_a_task_that_goes_to_sleep_wakes_it() {
    check(4, || {
        let sleeper = task(|_| Local::with(|local| local.sleep(FOREVER)).unwrap_err().status as i32);
        let for_canceller = sleeper.clone();
        let canceller = in_parallel(move || Local::with(|local| for_canceller.cancel(local, true)));
        Local::with(|local| sleeper.run(local)).unwrap();
        assert!(canceller());
    });
}

#[test]
fn a_callback_added_against_the_end_runs_once() {
    check(4, || {
        let (task, calls) = (task(|_| 0), Count::default());
        let (for_runner, counted) = (task.clone(), calls.clone());
        let runner = in_parallel(move || Local::with(|local| for_runner.run(local).unwrap()));
        let callback =
            move |_: &Local, task: Handle| assert!(task.outcome(false).is_some() && counted.add() == 0);
        Local::with(|local| task.listen(local, Listener::new(local, || callback).unwrap()));
        runner();
        assert_eq!((calls.get(), task.state().load().handles()), (1, 1));
    });
}
