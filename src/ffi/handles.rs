//! Handles: tokens with their kind in the top four bits, dressed as pointers.

use super::types::future_t;
use crate::error::{Error, Result, Template, error};
use crate::sync::fork;
use crate::sync::table::{Pin, Table, Token};
use crate::task::{Handle, Task};
use std::mem::ManuallyDrop;
use std::ptr::without_provenance_mut;

/// An opaque C type.
pub trait Kind: Sized {
    /// Never 0, so that no handle is an address that a program could have.
    const TAG: u64;
    /// What the header calls its arguments.
    const NAME: Template;

    #[inline]
    fn handle(token: Token) -> *mut Self {
        without_provenance_mut((Self::TAG << Token::BITS | token.0) as usize)
    }

    #[inline(always)]
    fn find<T>(handle: *const Self, look_up: impl FnOnce(Token) -> Option<T>) -> Result<T> {
        let token = handle.addr() as u64 ^ Self::TAG << Token::BITS;
        let found = if token >> Token::BITS == 0 { look_up(Token(token)) } else { None };
        found.ok_or_else(|| invalid(handle.addr() as u64, Self::TAG).about(Self::NAME))
    }
}

#[cold]
fn invalid(handle: u64, tag: u64) -> Error {
    match handle {
        0 => error!(Invalid, "{s} is NULL"),
        _ if handle >> Token::BITS == tag => error!(Invalid, "{s} ({x}) has been freed or released", handle),
        _ => error!(Invalid, "{s} ({x}) is of another kind, or is no handle", handle),
    }
}

#[inline]
pub fn task(future: *const future_t) -> Result<Task> {
    future_t::find(future, Task::held)
}

#[inline]
pub fn future(task: Handle) -> *mut future_t {
    future_t::handle(task.into_token())
}

/// A value that a forked child must neither use nor drop.
pub struct Mortal<T> {
    generation: u32,
    value: ManuallyDrop<T>,
}

impl<T> Mortal<T> {
    pub fn new(value: T) -> Mortal<T> {
        Mortal { generation: fork::generation(), value: ManuallyDrop::new(value) }
    }

    #[inline]
    pub fn get(&self) -> Result<&T> {
        if self.generation == fork::generation() {
            Ok(&self.value)
        } else {
            Err(error!(Forked, "the handle belongs to the parent process"))
        }
    }

    /// For reading only what a fork cannot leave half changed.
    pub fn remains(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Mortal<T> {
    fn drop(&mut self) {
        if self.get().is_ok() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}

/// A kind whose objects are kept in a table.
pub trait Stored: Kind {
    type Value: Send + Sync + 'static;

    fn table() -> &'static Table<Self::Value>;

    /// `make` is not called if there is no memory.
    fn store(make: impl FnOnce(*mut Self) -> Result<Self::Value>) -> Result<*mut Self> {
        Self::table().insert(|token| make(Self::handle(token))).map(Self::handle)
    }

    fn pin(handle: *const Self) -> Result<Pin<'static, Self::Value>> {
        Self::find(handle, |token| Self::table().pin(token))
    }

    /// Makes the handle stale, and returns the value for its last use. Nothing for NULL.
    fn remove(handle: *const Self) -> Result<Option<Pin<'static, Self::Value>>> {
        let removed = || Self::find(handle, |token| Self::table().pin(token).filter(Pin::remove));
        (!handle.is_null()).then(removed).transpose()
    }
}

/// `kind!(pool_t, 1, "pool")`, with a type after the name if its objects are kept in a table.
macro_rules! kind {
    ($type:ty, $tag:literal, $name:literal $(, $value:ty)?) => {
        impl $crate::ffi::handles::Kind for $type {
            const TAG: u64 = $tag;
            const NAME: $crate::error::Template = &$name;
        }
        $(impl $crate::ffi::handles::Stored for $type {
            type Value = $value;

            #[inline]
            fn table() -> &'static $crate::sync::table::Table<$value> {
                static TABLE: $crate::sync::table::Table<$value> = $crate::sync::table::Table::new();
                &TABLE
            }
        })?
    };
}

kind!(super::types::pool_t, 1, "pool", super::service::Service);
kind!(future_t, 2, "future");
kind!(super::types::pool_config_t, 3, "config", fork::Heirloom<crate::pool::Config>);
kind!(super::types::pool_job_t, 4, "job");
kind!(super::types::pool_thread_t, 5, "thread", Mortal<crate::task::ThreadRef>);
kind!(super::types::pool_completions_t, 6, "completions", Mortal<crate::executor::Completions>);
kind!(super::types::pool_group_t, 7, "group");
