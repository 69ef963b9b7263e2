//! What every export does: stop panics, record errors, and check pointers.

use super::status::{POOL_OK, pool_status};
use super::types::{pool_drop, pool_task_t};
use crate::error::{Error, Result, Template, error};
use crate::sync::Shared;
use crate::sys::memory::try_box;
use crate::task::{Body, Context, Hook, Local, Work};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[inline(always)]
fn guard<T>(body: impl FnOnce(&Local) -> Result<T>) -> std::result::Result<T, pool_status> {
    let mut room = None;
    let local = Local::current(&mut room);
    let result = catch_unwind(AssertUnwindSafe(|| body(local).map_err(|error| record(local, error))));
    result.unwrap_or_else(|_| Err(record(local, error!(Internal, "a bug in the library stopped the call"))))
}

#[cold]
fn record(local: &Local, error: Error) -> pool_status {
    local.last_error.set(Some(error));
    error.status as pool_status
}

/// For an export that returns a status.
#[inline(always)]
pub fn status(body: impl FnOnce(&Local) -> Result) -> pool_status {
    guard(body).err().unwrap_or(POOL_OK)
}

/// For an export that returns a handle.
#[inline(always)]
pub fn handle<T>(body: impl FnOnce(&Local) -> Result<*mut T>) -> *mut T {
    guard(body).unwrap_or(std::ptr::null_mut())
}

/// For an export whose every answer is a valid one, so that the last error must tell success too.
#[inline(always)]
pub fn answer<T>(on_error: T, body: impl FnOnce(&Local) -> Result<T>) -> T {
    guard(|local| body(local).inspect(|_| local.last_error.set(None))).unwrap_or(on_error)
}

#[inline]
pub fn required<T>(argument: Option<T>, name: Template) -> Result<T> {
    argument.ok_or(error!(Invalid, "{s} is NULL").about(name))
}

/// An output argument. It holds zeros until it is set.
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    #[inline]
    pub unsafe fn new(pointer: *mut T) -> Out<T> {
        if !pointer.is_null() {
            pointer.write_bytes(0, 1);
        }
        Out(pointer)
    }

    /// The elements of an output array, by index.
    pub unsafe fn array(first: *mut T, count: usize) -> Result<impl Fn(usize) -> Out<T>> {
        let length = if first.is_null() { 0 } else { slice(first, count, &"the output")?.len() };
        (0..length).for_each(|index| first.add(index).write_bytes(0, 1));
        Ok(move |index| Out(if index < length { first.add(index) } else { std::ptr::null_mut() }))
    }

    pub fn required(self, name: Template) -> Result<Out<T>> {
        required((!self.0.is_null()).then_some(self), name)
    }

    #[inline]
    pub fn set(&self, value: T) {
        self.set_with(|| value);
    }

    /// `make` is dropped uncalled if the caller wants nothing.
    #[inline]
    pub fn set_with(&self, make: impl FnOnce() -> T) {
        if !self.0.is_null() {
            // SAFETY: `new` has written here already.
            unsafe { self.0.write(make()) };
        }
    }
}

pub unsafe fn slice<'a, T>(first: *const T, count: usize, name: Template) -> Result<&'a [T]> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(error!(Invalid, "count ({}) is more than {s} can hold", count).about(name));
    }
    if count == 0 {
        Ok(&[])
    } else {
        required(first.as_ref(), name).map(|_| std::slice::from_raw_parts(first, count))
    }
}

#[inline]
pub unsafe fn work(task: *const pool_task_t) -> Result<Work> {
    let task = required(task.as_ref(), &"task")?;
    let function = required(task.function, &"function")?;
    Ok(Work::new(Body::Callable(function), task.ctx, task.drop_ctx, task.drop_result))
}

/// Checks them all before it yields any.
pub unsafe fn works(tasks: *const pool_task_t, count: usize) -> Result<impl ExactSizeIterator<Item = Work>> {
    let tasks = slice(tasks, count, &"tasks")?;
    if let Some(index) = tasks.iter().position(|task| task.function.is_none()) {
        return Err(error!(Invalid, "tasks[{}].function is NULL", index));
    }
    Ok(tasks.iter().map(|task| work(task).expect("it has been checked")))
}

/// A hook that owns `ctx`, unless this fails.
pub unsafe fn hook<A: 'static, R: 'static>(
    ctx: *mut c_void,
    drop_ctx: pool_drop,
    call: impl Fn(*mut c_void, A) -> R + Send + Sync + 'static,
) -> Result<Hook<A, R>> {
    Shared::try_new(|| {
        let closure = try_box(|| {
            let context = Context::new(ctx, drop_ctx);
            move |argument| call(context.get(), argument)
        });
        Ok(closure? as Box<dyn Fn(A) -> R + Send + Sync>)
    })
}
