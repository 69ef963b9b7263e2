//! A fixed queue with one writer and one reader, who share only the slot that passes between them.
#![allow(unsafe_code)]

use super::atomic::AtomicU64;
use super::{Acquire, Release, Shared};
use crate::error::Result;
use crate::sys::{memory::prefetch, sanitizer};
use crossbeam_utils::CachePadded;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

const CAPACITY: u64 = if cfg!(loom) { 2 } else { 1024 };

#[repr(align(32))]
struct Slot<T> {
    /// One more than the position of the value in it.
    stamp: AtomicU64,
    value: UnsafeCell<MaybeUninit<T>>,
}

struct Ring<T> {
    slots: Box<[Slot<T>; CAPACITY as usize]>,
    /// A position that the reader has passed.
    read: CachePadded<AtomicU64>,
}

// SAFETY: a slot's value is the writer's until it is stamped, and then the reader's until `read` has passed it.
unsafe impl<T: Send> Sync for Ring<T> {}

impl<T> Ring<T> {
    #[inline]
    fn slot(&self, position: u64) -> &Slot<T> {
        &self.slots[(position % CAPACITY) as usize]
    }

    #[inline]
    fn filled(&self, position: u64) -> Option<&Slot<T>> {
        Some(self.slot(position)).filter(|slot| slot.stamp.load(Acquire) > position)
    }
}

pub struct Writer<T> {
    ring: Shared<Ring<T>>,
    written: u64,
    /// How far there is known to be room. Asking the reader takes its cache line away.
    limit: u64,
}

pub struct Reader<T> {
    ring: Shared<Ring<T>>,
    position: u64,
}

/// Tells any thread how far the writer is.
pub struct Watcher<T>(Shared<Ring<T>>);

pub fn new<T: Copy>() -> Result<(Writer<T>, Reader<T>, Watcher<T>)> {
    let mut slots = Vec::new();
    slots.try_reserve_exact(CAPACITY as usize)?;
    slots.resize_with(CAPACITY as usize, || Slot {
        stamp: AtomicU64::new(0),
        value: MaybeUninit::uninit().into(),
    });
    let slots = slots.try_into().ok().expect("it has that length");
    let ring = Shared::new(|| Ring { slots, read: Default::default() })?;
    Ok((
        Writer { ring: ring.clone(), written: 0, limit: CAPACITY },
        Reader { ring: ring.clone(), position: 0 },
        Watcher(ring),
    ))
}

impl<T: Copy> Writer<T> {
    #[inline(always)]
    pub fn has_room(&mut self, values: u64) -> bool {
        if self.written + values > self.limit {
            self.limit = self.ring.read.load(Acquire) + CAPACITY;
        }
        self.written + values <= self.limit
    }

    /// False if it is full.
    #[inline(always)]
    pub fn push(&mut self, value: T) -> bool {
        if !self.has_room(1) {
            return false;
        }
        let slot = self.ring.slot(self.written);
        // SAFETY: the reader has passed this slot's last value, and there is one writer.
        unsafe { slot.value.get().write(MaybeUninit::new(value)) };
        self.written += 1;
        // The reader had this line a lap ago, and the next lock would wait for the store to it.
        prefetch(self.ring.slot(self.written + 32));
        sanitizer::release(&*self.ring);
        slot.stamp.store(self.written, Release);
        true
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.written
    }
}

impl<T: Copy> Reader<T> {
    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The value that many places behind the front.
    #[inline(always)]
    pub fn peek(&self, ahead: u64) -> Option<T> {
        let slot = self.ring.filled(self.position + ahead)?;
        // SAFETY: the slot is stamped, and the one reader has not passed it.
        Some(unsafe { slot.value.get().read().assume_init() })
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        let value = self.peek(0)?;
        sanitizer::acquire(&*self.ring);
        self.position += 1;
        if self.position % CAPACITY.div_ceil(16) == 0 {
            self.make_room();
        }
        Some(value)
    }

    /// Lets the writer reuse every slot that has been read. Otherwise it learns of them in lots.
    #[inline]
    pub fn make_room(&mut self) {
        self.ring.read.store(self.position, Release);
    }
}

impl<T> Watcher<T> {
    #[inline]
    pub fn has_reached(&self, position: u64) -> bool {
        self.0.filled(position).is_some()
    }
}
