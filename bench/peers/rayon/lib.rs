//! Lets the C++ workloads drive rayon.

use rayon::{ThreadPool, ThreadPoolBuilder};

#[unsafe(no_mangle)]
pub extern "C" fn rayon_new(workers: usize) -> Box<ThreadPool> {
    Box::new(ThreadPoolBuilder::new().num_threads(workers).build().expect("threads can start"))
}

#[unsafe(no_mangle)]
pub extern "C" fn rayon_spawn(pool: &ThreadPool, function: extern "C" fn(usize), ctx: usize) {
    pool.spawn(move || function(ctx));
}

/// Forks within the pool of the worker that calls it.
#[unsafe(no_mangle)]
pub extern "C" fn rayon_join(
    first: extern "C" fn(usize),
    first_ctx: usize,
    second: extern "C" fn(usize),
    second_ctx: usize,
) {
    rayon::join(move || first(first_ctx), move || second(second_ctx));
}
