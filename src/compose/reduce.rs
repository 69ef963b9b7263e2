//! A parallel reduction whose result does not depend on the schedule.
//!
//! The range is cut into blocks that depend only on the arguments. Each block is folded into an accumulator of its own, and
//! the caller combines those from left to right. So even floating-point sums come out the same on every run and machine.
#![allow(unsafe_code)]

use super::parallel_for::{length_of, parallel_for};
use crate::error::{Error, Result};
use crate::executor::Executor;
use crate::sys::memory::try_vec;
use crate::thread::{Pointer, ThreadContext};
use std::mem::MaybeUninit;
use std::ops::Range;

/// Enough blocks to keep 128 cores evenly busy. Large accumulators get fewer, so that they fit in `MOST_BYTES`, but no
/// fewer than there are cores.
const MOST_BLOCKS: usize = 1024;
const FEWEST_BLOCKS: usize = 128;
const MOST_BYTES: usize = 64 << 20;

/// No two accumulators share a cache line.
#[repr(align(64))]
struct Line {
    _bytes: [u8; 64],
}

pub struct Reduction<'a> {
    /// Folds a block into an accumulator, and returns 0 or an error code.
    pub fold: &'a (dyn Fn(Range<usize>, Pointer) -> i32 + Sync),
    /// Adds the second accumulator to the first.
    pub combine: &'a dyn Fn(Pointer, Pointer),
}

/// `value` holds the identity, and is replaced by the result unless the error code that this returns is not 0. A block has
/// a whole number of `grain`s.
pub fn parallel_reduce(
    executor: Executor<'_>,
    cx: &ThreadContext,
    range: Range<usize>,
    grain: usize,
    Reduction { fold, combine }: Reduction<'_>,
    value: &mut [MaybeUninit<u8>],
) -> Result<i32> {
    let (count, grain) = (length_of(range.clone())?, grain.max(1));
    let lines = value.len().div_ceil(size_of::<Line>()).max(1);
    let most_blocks = (MOST_BYTES / size_of::<Line>() / lines).clamp(FEWEST_BLOCKS, MOST_BLOCKS);
    let block_length = count.div_ceil(grain).div_ceil(most_blocks).max(1).saturating_mul(grain);
    let blocks = count.div_ceil(block_length);

    let mut memory: Vec<Line> = try_vec(lines.checked_mul(blocks).ok_or(Error::NO_MEMORY)?)?;
    let first = Pointer(memory.as_mut_ptr().cast());
    let accumulator =
        move |block: usize| Pointer(first.get().wrapping_byte_add(block * lines * size_of::<Line>()));
    let identity = &*value;
    let fold_blocks = |blocks: Range<usize>, _| {
        let block = blocks.start;
        // SAFETY: there is room for an accumulator for each block, and each block is folded once.
        unsafe {
            accumulator(block).0.cast::<MaybeUninit<u8>>().copy_from(identity.as_ptr(), identity.len())
        };
        let start = range.start + block * block_length;
        fold(start..start + block_length.min(range.end - start), accumulator(block))
    };
    let error = parallel_for(executor, cx, 0..blocks, 1, usize::MAX, &fold_blocks)?;
    if error == 0 && blocks > 0 {
        for block in 1..blocks {
            combine(accumulator(0), accumulator(block));
        }
        // SAFETY: the first accumulator has been written, and is as long as `value`.
        unsafe { value.as_mut_ptr().copy_from(accumulator(0).0.cast(), value.len()) };
    }
    Ok(error)
}
