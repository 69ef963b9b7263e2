//! Objects named by tokens. A token that is stale, or was never issued, finds nothing.
//!
//! There is no lock, so a forked child can go on using a table.
#![allow(unsafe_code)]

use crate::error::{Result, error};
use crate::sys::{memory::zeroed_for_ever, sanitizer};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

/// A place, and how many times it had been used before. The top four bits are left free.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(pub u64);

impl Token {
    pub const INDEX_BITS: u32 = 28;
    pub const BITS: u32 = Self::INDEX_BITS + 32;

    #[inline]
    pub fn new(index: u32, generation: u32) -> Token {
        Token(u64::from(generation) << Self::INDEX_BITS | u64::from(index))
    }

    #[inline]
    pub fn index(self) -> u32 {
        self.0 as u32 & ((1 << Self::INDEX_BITS) - 1)
    }

    #[inline]
    pub fn generation(self) -> u32 {
        (self.0 >> Self::INDEX_BITS) as u32
    }
}

/// Set while the token is valid. The bits below count pins, and those above are the generation.
const LIVE: u64 = 1 << 31;
/// Index 0 is never issued, and starting here gives the first segment a useful size.
const FIRST_INDEX: u32 = 32;

struct Slot<T> {
    word: AtomicU64,
    next_free: AtomicU32,
    /// Initialised while the slot is live or pinned.
    value: UnsafeCell<MaybeUninit<T>>,
}

pub struct Table<T> {
    /// Segment `n` holds the indices from 2^n up to 2^(n+1), and is never freed.
    segments: [AtomicPtr<Slot<T>>; Token::INDEX_BITS as usize],
    /// The top of a stack of free indices, below a count of pushes that tells an old top from a new one.
    free: AtomicU64,
    unused: AtomicU32,
}

impl<T: Send + Sync> Table<T> {
    pub const fn new() -> Table<T> {
        Table {
            segments: [const { AtomicPtr::new(std::ptr::null_mut()) }; Token::INDEX_BITS as usize],
            free: AtomicU64::new(0),
            unused: AtomicU32::new(FIRST_INDEX),
        }
    }

    /// Stores what `make` returns when told its token.
    pub fn insert(&self, make: impl FnOnce(Token) -> Result<T>) -> Result<Token> {
        let (index, slot) = self.pop_free().map_or_else(|| self.grow(), Ok)?;
        let word = slot.word.load(Relaxed);
        let token = Token::new(index, (word >> 32) as u32);
        let value = make(token).inspect_err(|_| self.push_free(index, slot))?;
        // SAFETY: the slot is neither live nor pinned, and off the free stack, so it is ours.
        unsafe { (*slot.value.get()).write(value) };
        sanitizer::release(&slot.word);
        slot.word.store(word | LIVE, Release);
        Ok(token)
    }

    /// The value, kept alive for as long as the pin even if the token is removed.
    pub fn pin(&self, token: Token) -> Option<Pin<'_, T>> {
        let slot = self.slot(token.index())?;
        slot.word
            .fetch_update(Acquire, Relaxed, |word| Self::is_for(word, token).then_some(word + 1))
            .ok()?;
        sanitizer::acquire(&slot.word);
        Some(Pin { table: self, slot, token })
    }

    /// The value without a pin, so without writing to memory that other threads read.
    ///
    /// # Safety
    /// The value is not dropped while the reference is in use.
    #[inline]
    pub unsafe fn peek(&self, token: Token) -> Option<&T> {
        let slot = self.slot(token.index())?;
        // SAFETY: a live slot holds a value, and the caller keeps it there.
        Self::is_for(slot.word.load(Acquire), token).then(|| unsafe { (*slot.value.get()).assume_init_ref() })
    }

    /// The token that `index` has now.
    pub fn token_at(&self, index: u32) -> Option<Token> {
        Some(Token::new(index, (self.slot(index)?.word.load(Relaxed) >> 32) as u32))
    }

    #[inline]
    fn is_for(word: u64, token: Token) -> bool {
        word >> 31 == u64::from(token.generation()) << 1 | 1
    }

    #[inline]
    fn slot(&self, index: u32) -> Option<&Slot<T>> {
        let segment = index.checked_ilog2()?;
        let first = self.segments.get(segment as usize)?.load(Acquire);
        // SAFETY: a segment has 2^segment slots, and zeros are a valid slot.
        (!first.is_null()).then(|| unsafe { &*first.add((index - (1 << segment)) as usize) })
    }

    fn grow(&self) -> Result<(u32, &Slot<T>)> {
        const { assert!(align_of::<Slot<T>>() <= 16) };
        loop {
            let index = self.unused.load(Relaxed);
            let limit =
                error!(NoResources, "the limit of {} handles of one kind is reached", index - FIRST_INDEX);
            let segment = self.segments.get(index.ilog2() as usize).ok_or(limit)?;
            if let Some(slot) = self.slot(index) {
                if self.unused.compare_exchange(index, index + 1, Relaxed, Relaxed).is_ok() {
                    return Ok((index, slot));
                }
                continue;
            }
            // Under the gate, so that two threads do not both allocate what is never freed.
            super::fork::Heirloom::new(()).with(|()| -> Result {
                if segment.load(Relaxed).is_null() {
                    let slots = zeroed_for_ever(size_of::<Slot<T>>() << index.ilog2())?;
                    segment.store(slots.as_ptr().cast(), Release);
                }
                Ok(())
            })?;
        }
    }

    fn pop_free(&self) -> Option<(u32, &Slot<T>)> {
        let below =
            |top: u64| Some(top >> 32 << 32 | u64::from(self.slot(top as u32)?.next_free.load(Relaxed)));
        let index = self.free.fetch_update(Acquire, Acquire, below).ok()? as u32;
        let slot = self.slot(index)?;
        sanitizer::acquire(&slot.word);
        Some((index, slot))
    }

    fn push_free(&self, index: u32, slot: &Slot<T>) {
        sanitizer::release(&slot.word);
        let _ = self.free.fetch_update(Release, Relaxed, |top| {
            slot.next_free.store(top as u32, Relaxed);
            Some(((top >> 32) + 1) << 32 | u64::from(index))
        });
    }
}

pub struct Pin<'a, T: Send + Sync> {
    table: &'a Table<T>,
    slot: &'a Slot<T>,
    token: Token,
}

impl<T: Send + Sync> Pin<'_, T> {
    /// Makes the token stale. The last pin drops the value. False if another thread was first.
    pub fn remove(&self) -> bool {
        self.slot.word.fetch_and(!LIVE, Relaxed) & LIVE != 0
    }
}

impl<T: Send + Sync> Deref for Pin<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: a pinned slot holds a value.
        unsafe { (*self.slot.value.get()).assume_init_ref() }
    }
}

impl<T: Send + Sync> Drop for Pin<'_, T> {
    fn drop(&mut self) {
        sanitizer::release(&self.slot.word);
        if self.slot.word.fetch_sub(1, AcqRel) as u32 == 1 {
            sanitizer::acquire(&self.slot.word);
            // SAFETY: the slot is not live and this was its last pin. Zeroing hides no leak from a checker.
            let value = unsafe { self.slot.value.get().replace(MaybeUninit::zeroed()).assume_init() };
            self.slot.word.store(u64::from(self.token.generation().wrapping_add(1)) << 32, Relaxed);
            self.table.push_free(self.token.index(), self.slot);
            drop(value);
        }
    }
}
