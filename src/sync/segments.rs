//! An array that grows without moving, so that any thread can read it without a lock.
#![allow(unsafe_code)]

use super::{AcqRel, Acquire};
use crate::error::Result;
use crate::sys::{memory::try_vec, sanitizer};
use std::marker::PhantomData;
use std::ptr::{null_mut, slice_from_raw_parts_mut};
use std::sync::atomic::AtomicPtr;

/// Segment `n` has 2^n values, and is allocated when one of them is first wanted.
pub struct Segments<T> {
    segments: [AtomicPtr<T>; 30],
    _owns: PhantomData<T>,
}

impl<T> Default for Segments<T> {
    fn default() -> Segments<T> {
        Segments { segments: Default::default(), _owns: PhantomData }
    }
}

/// The segment of `index`, and its place there.
#[inline]
fn locate(index: usize) -> (usize, usize) {
    let segment = index.saturating_add(1).ilog2() as usize;
    (segment, index - ((1 << segment) - 1))
}

impl<T: Default> Segments<T> {
    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        let (segment, place) = locate(index);
        let first = self.segments.get(segment)?.load(Acquire);
        if first.is_null() {
            return None;
        }
        sanitizer::acquire(&self.segments[segment]);
        // SAFETY: the segment has more than `place` values, and lives as long as `self`.
        Some(unsafe { &*first.add(place) })
    }

    pub fn get_or_create(&self, index: usize) -> Result<&T> {
        loop {
            if let Some(value) = self.get(index) {
                return Ok(value);
            }
            let (segment, _) = locate(index);
            let mut values = try_vec(1 << segment)?;
            values.resize_with(1 << segment, T::default);
            sanitizer::release(&self.segments[segment]);
            if self.segments[segment]
                .compare_exchange(null_mut(), values.as_mut_ptr(), AcqRel, Acquire)
                .is_ok()
            {
                std::mem::forget(values);
            }
        }
    }
}

impl<T> Drop for Segments<T> {
    fn drop(&mut self) {
        for (segment, first) in self.segments.iter_mut().enumerate() {
            if !first.get_mut().is_null() {
                // SAFETY: it was a vector with exactly this length and capacity.
                drop(unsafe { Box::from_raw(slice_from_raw_parts_mut(*first.get_mut(), 1 << segment)) });
            }
        }
    }
}
