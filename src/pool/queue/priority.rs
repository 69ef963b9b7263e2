//! A queue with priorities has one list for each, and a bit for each list that may have entries.
//!
//! The writer pushes and then looks at the list's bit. The reader clears the bit and then looks at the list. With a fence
//! between the two steps on each side, no entry is left behind a clear bit.

use crate::error::{Result, error};
use crate::sync::atomic::AtomicU64;
use crate::sync::{AcqRel, Acquire, fence};

const LOWEST: i32 = -64;
const HIGHEST: i32 = 63;
pub const LEVELS: usize = (HIGHEST - LOWEST + 1) as usize;

/// The number of the list for `priority`.
#[inline]
pub fn level_of(priority: i32) -> Result<usize> {
    if (LOWEST..=HIGHEST).contains(&priority) {
        Ok((priority - LOWEST) as usize)
    } else {
        Err(error!(Invalid, "priority ({i}) is not between -64 and 63", priority))
    }
}

#[derive(Default)]
pub struct OccupiedLevels([AtomicU64; LEVELS / 64]);

impl OccupiedLevels {
    /// For the writer, after a push.
    pub fn add(&self, level: usize) {
        fence::full();
        let (word, bit) = (&self.0[level / 64], 1 << (level % 64));
        if word.load(Acquire) & bit == 0 {
            word.fetch_or(bit, AcqRel);
        }
    }

    fn all(&self) -> u128 {
        u128::from(self.0[1].load(Acquire)) << 64 | u128::from(self.0[0].load(Acquire))
    }

    /// For the reader: the highest level that `has_next`.
    pub fn highest(&self, has_next: impl Fn(usize) -> bool) -> Option<usize> {
        self.find(has_next, u128::checked_ilog2)
    }

    pub fn lowest(&self, has_next: impl Fn(usize) -> bool) -> Option<usize> {
        self.find(has_next, |levels| (levels != 0).then(|| levels.trailing_zeros()))
    }

    fn find(&self, has_next: impl Fn(usize) -> bool, choose: fn(u128) -> Option<u32>) -> Option<usize> {
        loop {
            let level = choose(self.all())? as usize;
            if has_next(level) {
                return Some(level);
            }
            self.0[level / 64].fetch_and(!(1 << (level % 64)), AcqRel);
            fence::after_atomic();
            if has_next(level) {
                self.add(level);
            }
        }
    }
}
