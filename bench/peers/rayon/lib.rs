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
