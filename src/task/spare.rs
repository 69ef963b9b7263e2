//! Small allocations in free cells. They are made on one thread and freed on another, at which `malloc` is slow.
#![allow(unsafe_code)]

use super::local::Local;
use super::slab;
use crate::error::Result;
use crate::sys::{memory::try_box, sanitizer};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// A cell seen another way. Its state stays that of a free one, so a stale handle still finds nothing.
#[repr(C)]
struct Borrowed<T> {
    state: MaybeUninit<u64>,
    home: MaybeUninit<u32>,
    index: u32,
    value: T,
}

const fn fits<T>() -> bool {
    !cfg!(loom) && size_of::<Borrowed<T>>() <= 64
}

/// `make` is not called if there is no memory.
#[inline(always)]
pub fn put<T>(local: &Local, make: impl FnOnce() -> T) -> Result<NonNull<T>> {
    if !fits::<T>() {
        return Ok(Box::leak(try_box(make)?).into());
    }
    let (index, cell) = local.cells.take()?;
    let place = NonNull::from(cell).cast::<Borrowed<T>>().as_ptr();
    // SAFETY: the cell is ours, large enough, and all interior mutability.
    unsafe {
        (&raw mut (*place).index).write(index);
        (&raw mut (*place).value).write(make());
        sanitizer::release(cell);
        Ok(NonNull::new_unchecked(&raw mut (*place).value))
    }
}

/// # Safety
/// `value` came from [`put`], and is not used again.
#[inline]
pub unsafe fn take<T>(local: &Local, value: NonNull<T>) -> T {
    // SAFETY: the caller's promise, and the layout that `put` chose.
    unsafe {
        if !fits::<T>() {
            return *Box::from_raw(value.as_ptr());
        }
        let place = value.byte_sub(std::mem::offset_of!(Borrowed<T>, value)).cast::<Borrowed<T>>();
        sanitizer::acquire(place.cast::<super::cell::Cell>().as_ref());
        let (index, value) = ((&raw const (*place.as_ptr()).index).read(), value.read());
        (&raw mut (*place.as_ptr()).index).write(u32::MAX);
        local.cells.put(index);
        value
    }
}

/// Whether `value` looks as if it came from [`put`] and has not been taken.
///
/// # Safety
/// It came from some allocator.
#[inline]
pub unsafe fn is_in_use<T>(value: NonNull<T>) -> bool {
    let place =
        value.as_ptr().wrapping_byte_sub(std::mem::offset_of!(Borrowed<T>, value)).cast::<Borrowed<T>>();
    // SAFETY: the index is in the same cache line as `value`, so it is mapped.
    let index = (place.addr() % 64 == 0).then(|| unsafe { (&raw const (*place).index).read() });
    index.and_then(slab::cell).is_some_and(|cell| std::ptr::addr_eq(cell, place))
}
