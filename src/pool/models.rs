//! Loom models of a pool's races. A lost wake-up shows as a deadlock.

use super::{Config, Pool, Rejection};
use crate::error::{Result, Status};
use crate::executor::Executor;
use crate::sync::model::{Count, check, in_parallel};
use crate::task::{Handle, Local, Offer, Outcome, Work};

const FOREVER: i64 = i64::MAX;

pub fn pool(threads: usize, adjust: impl FnOnce(&mut Config)) -> Pool {
    let mut config = Config::fixed(threads).unwrap();
    adjust(&mut config);
    Local::with(|local| Pool::new(local, config)).unwrap()
}

pub fn submit(pool: &Pool, mut body: impl FnMut() + Send + 'static) -> Result<Handle> {
    Local::with(|local| {
        let task = Handle::of_closure(local, None, move |_| (body(), 0).1)?;
        pool.execute(local, Offer::Private(*task)).map(|()| task)
    })
}

fn counting(count: &Count) -> impl FnMut() + Send + 'static {
    let count = count.clone();
    move || _ = count.add()
}

/// Whether it ran.
pub fn get(task: &Handle) -> bool {
    Local::with(|local| task.get(local, FOREVER, false)).unwrap() != Outcome::Cancelled
}

pub fn free(pool: &Pool) {
    Local::with(|local| pool.free(local, None)).unwrap();
    let stats = pool.stats();
    assert_eq!((stats.threads, stats.queued, stats.submitted), (0, 0, stats.completed + stats.cancelled));
}

#[test]
fn submitting_against_a_worker_going_to_sleep() {
    check(2, || {
        let pool = pool(1, |config| config.setup.prestarts = true);
        for _ in 0..2 {
            assert!(get(&submit(&pool, || ()).unwrap()));
        }
        free(&pool);
    });
}

#[test]
fn a_second_worker_is_woken_for_a_second_task() {
    check(1, || {
        let pool = pool(2, |config| config.setup.prestarts = true);
        let promise = Local::with(|local| Handle::new(local, Work::PROMISE)).unwrap();
        let awaited = promise.clone();
        let first = submit(&pool, move || _ = get(&awaited)).unwrap();
        submit(&pool, move || _ = Local::with(|local| promise.cancel(local, false))).unwrap();
        assert!(get(&first));
        free(&pool);
    });
}

#[test]
fn submitting_against_each_kind_of_shutdown() {
    for stops in [false, true] {
        check(2, move || {
            let (pool, runs) = (pool(1, |config| config.setup.prestarts = true), Count::default());
            let closing = pool.clone();
            let closer = in_parallel(move || {
                Local::with(
                    |local| if stops { closing.shutdown_now(local) } else { closing.shutdown(local) },
                );
            });
            let ran = submit(&pool, counting(&runs)).map(|task| get(&task));
            closer();
            free(&pool);
            assert!(ran.map_or_else(|error| error.status == Status::Shutdown, |ran| ran || stops));
            assert_eq!(runs.get(), i32::from(ran.unwrap_or(false)));
        });
    }
}

#[test]
fn cancelling_a_queued_task_against_its_worker_and_a_free() {
    check(2, || {
        let pool = pool(1, |config| config.setup.prestarts = true);
        let task = submit(&pool, || ()).unwrap();
        let canceller = in_parallel(move || Local::with(|local| task.cancel(local, false)));
        free(&pool);
        assert_eq!(u64::from(canceller()), pool.stats().cancelled);
    });
}

#[test]
fn a_worker_retiring_against_a_new_task() {
    for has_hook in [false, true] {
        check(2, move || {
            let pool = pool(1, |config| {
                config.limits.set_threads(0, 1).unwrap();
                let hook = crate::sync::Shared::new(|| Box::new(|_| ()) as Box<dyn Fn(usize) + Send + Sync>);
                config.setup.on_stop = hook.ok().filter(|_| has_hook);
            });
            for _ in 0..2 {
                assert!(get(&submit(&pool, || ()).unwrap()));
            }
            free(&pool);
        });
    }
}

#[test]
fn shrinking_against_a_new_task() {
    check(2, || {
        let pool = pool(2, |config| config.setup.prestarts = true);
        let task = submit(&pool, || ()).unwrap();
        Local::with(|local| pool.change_limits(local, |limits| limits.set_threads(1, 1))).unwrap();
        assert!(get(&submit(&pool, || ()).unwrap()) && get(&task));
        free(&pool);
    });
}

#[test]
fn a_blocked_submitter_against_room_and_a_shutdown() {
    for shuts_down in [false, true] {
        check(2, move || {
            let runs = Count::default();
            let pool = pool(1, |config| (config.limits.capacity, config.rejection) = (0, Rejection::Block));
            submit(&pool, || ()).unwrap();
            let closing = pool.clone();
            let closer =
                shuts_down.then(|| in_parallel(move || Local::with(|local| closing.shutdown(local))));
            let result = submit(&pool, counting(&runs));
            if let Some(join) = closer {
                join();
            }
            free(&pool);
            assert_eq!(runs.get(), i32::from(result.is_ok()));
            assert!(result.err().is_none_or(|error| shuts_down && error.status == Status::Shutdown));
        });
    }
}

#[test]
fn a_task_in_a_lane_against_a_worker_going_to_sleep() {
    check(1, || {
        let pool = pool(2, |_| ());
        let inside = pool.clone();
        submit(&pool, || ()).unwrap();
        let parent = submit(&pool, move || {
            // It waits without helping, so only the other worker can run the child.
            let (sender, receiver) = loom::sync::mpsc::channel();
            submit(&inside, move || sender.send(()).unwrap()).unwrap();
            receiver.recv().unwrap();
            loom::stop_exploring();
        });
        assert!(get(&parent.unwrap()));
        free(&pool);
    });
}

#[test]
fn a_lone_caller_finds_the_worker_free() {
    check(2, || {
        let pool = pool(1, |config| config.limits.capacity = 0);
        for _ in 0..2 {
            assert!(get(&submit(&pool, || ()).unwrap()));
        }
        free(&pool);
    });
}
