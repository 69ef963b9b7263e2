//! The types that several parts of the C API share.

use std::ffi::{c_int, c_void};

/// Worker threads and a queue: Java's ThreadPoolExecutor. See also pool_wrap_executor().
pub struct pool_t;

/// A task and its outcome: Java's FutureTask. It is counted by reference, and may outlive its pool.
pub struct future_t;

/// Settings for pool_new_with().
pub struct pool_config_t;

/// The duty to run one task. Its owner ends it with pool_job_run(), pool_job_cancel() or pool_execute_job().
pub struct pool_job_t;

/// A thread that can be interrupted.
pub struct pool_thread_t;

/// Futures in the order in which they end: Java's ExecutorCompletionService.
pub struct pool_completions_t;

/// Tasks that are waited for, and cancelled, as one.
pub struct pool_group_t;

/// A task without a result.
pub type pool_runnable = Option<unsafe extern "C" fn(ctx: *mut c_void)>;

/// A task with a result. It returns 0, or its own error code. `*result` starts as NULL; after a failure it is
/// the error's detail.
pub type pool_callable = Option<unsafe extern "C" fn(ctx: *mut c_void, result: *mut *mut c_void) -> c_int>;

/// Frees a context or a result.
pub type pool_drop = Option<unsafe extern "C" fn(pointer: *mut c_void)>;

/// Describes a task. The library copies it.
#[repr(C)]
pub struct pool_task_t {
    /// What to run.
    pub function: pool_callable,
    /// Its argument.
    pub ctx: *mut c_void,
    /// Called once `function` has returned or can no longer start.
    pub drop_ctx: pool_drop,
    /// If given, the future owns the result, and drops it at its last release unless it is NULL or was taken.
    pub drop_result: pool_drop,
}
