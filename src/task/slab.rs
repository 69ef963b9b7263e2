//! Where cells come from.
//!
//! Cell memory is never unmapped, so that a stale handle can always be checked. A block of free cells gives
//! its pages back instead, and remembers a generation above any that its cells had.
#![allow(unsafe_code)]

use super::cell::Cell;
use crate::error::{Result, error};
use crate::sync::table::Token;
use crate::sync::{Acquire, Lock, Relaxed, Release};
use crate::sys::memory;
use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU16, AtomicU32};

/// 64 KiB, a whole number of pages on every supported system.
const BLOCK: u32 = 1024;
const BLOCK_BYTES: usize = BLOCK as usize * size_of::<Cell>();
const SEGMENT: u32 = 16 * BLOCK;
const SEGMENT_BYTES: usize = SEGMENT as usize * size_of::<Cell>();
const SEGMENTS: usize = (1 << Token::INDEX_BITS) / SEGMENT as usize;
/// Free blocks that keep their pages for the next burst: 8 MiB.
const WARM_BLOCKS: usize = 128;
/// The most cells that pass between a thread and the depot at a time.
const BATCH: usize = 128;

static CELLS: [AtomicPtr<Cell>; SEGMENTS] = [const { AtomicPtr::new(null_mut()) }; SEGMENTS];
/// The allocations behind `CELLS`, which leak checkers want to see from their first byte.
#[used]
static ALLOCATIONS: [AtomicPtr<u8>; SEGMENTS] = [const { AtomicPtr::new(null_mut()) }; SEGMENTS];
/// A bit for each block of a segment that has given its pages back.
static COLD: [AtomicU16; SEGMENTS] = [const { AtomicU16::new(0) }; SEGMENTS];
static NEXT_SEGMENT: AtomicU32 = AtomicU32::new(0);
/// Cells below this index were made before a fork, and are never used again.
static FIRST_OWN: AtomicU32 = AtomicU32::new(0);
static DEPOT: AtomicPtr<Lock<Depot>> = AtomicPtr::new(null_mut());

#[inline(always)]
pub fn cell(index: u32) -> Option<&'static Cell> {
    let first = CELLS.get((index / SEGMENT) as usize)?.load(Acquire);
    // SAFETY: a segment has `SEGMENT` cells for ever, and any bytes are a valid cell.
    (!first.is_null()).then(|| unsafe { &*first.add((index % SEGMENT) as usize) })
}

#[inline]
pub fn is_inherited(index: u32) -> bool {
    index < FIRST_OWN.load(Relaxed)
}

/// True only for a free cell. Reading such a one would cost a page fault.
#[inline]
pub fn is_cold(index: u32) -> bool {
    let (blocks, bit) = cold_bit(index);
    blocks.load(Relaxed) & bit != 0
}

#[inline]
fn cold_bit(index: u32) -> (&'static AtomicU16, u16) {
    (&COLD[(index / SEGMENT) as usize], 1 << (index % SEGMENT / BLOCK))
}

pub fn is_inherited_address(address: usize) -> bool {
    let inherited = &CELLS[..(FIRST_OWN.load(Relaxed) / SEGMENT) as usize];
    inherited.iter().any(|first| address.wrapping_sub(first.load(Relaxed).addr()) < SEGMENT_BYTES)
}

pub fn abandon_after_fork() {
    FIRST_OWN.store(NEXT_SEGMENT.load(Relaxed) * SEGMENT, Relaxed);
    DEPOT.store(null_mut(), Relaxed);
}

/// One thread's free cells. The default one has no room yet.
#[derive(Default)]
pub struct Cache(RefCell<Vec<u32>>);

impl Cache {
    pub fn new() -> Result<Cache> {
        let mut free = Vec::new();
        free.try_reserve_exact(2 * BATCH)?;
        Ok(Cache(free.into()))
    }

    pub fn reserve(&self, count: usize) -> Result {
        let mut free = self.0.borrow_mut();
        while free.len() < count {
            refill(&mut free)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn take(&self) -> Result<(u32, &'static Cell)> {
        let mut free = self.0.borrow_mut();
        if free.is_empty() {
            refill(&mut free)?;
        }
        let index = free.pop().expect("a refill gives a cell");
        Ok((index, cell(index).expect("a free cell exists")))
    }

    #[inline(always)]
    pub fn put(&self, index: u32) {
        if is_inherited(index) {
            return;
        }
        let mut free = self.0.borrow_mut();
        if free.len() < free.capacity() { free.push(index) } else { spill(&mut free, index) }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        hand_back(self.0.get_mut());
    }
}

#[cold]
fn spill(free: &mut Vec<u32>, one_more: u32) {
    let kept = free.len() / 2;
    hand_back(&free[kept..]);
    hand_back(&[one_more]);
    free.truncate(kept);
}

#[cold]
fn refill(free: &mut Vec<u32>) -> Result {
    free.try_reserve(BATCH)?;
    let had = free.len();
    depot()?.lock().hand_out(free)?;
    // Another thread may have freed them, and fetching many at once overlaps the waits. They share a block.
    let origin =
        std::ptr::from_ref(cell(free[had]).expect("a free cell exists")).wrapping_sub(free[had] as usize);
    free[had..].iter().for_each(|&index| memory::prefetch(origin.wrapping_add(index as usize)));
    // Cells are popped, and rising addresses suit the prefetcher.
    free.reverse();
    Ok(())
}

#[cold]
fn hand_back(indices: &[u32]) {
    if let Some(Ok(depot)) = indices.first().map(|_| depot()) {
        let mut depot = depot.lock();
        // Cells mostly come back beside their neighbours.
        let (mut word, mut bits) = (indices[0] / 64, 0);
        for &index in indices {
            if index / 64 != word {
                depot.take_back(std::mem::replace(&mut word, index / 64), std::mem::take(&mut bits));
            }
            bits |= 1 << (index % 64);
        }
        depot.take_back(word, bits);
    }
}

/// The places of the bits that are set, the lowest first.
fn ones(mut bits: u64) -> impl Iterator<Item = u32> {
    (0..bits.count_ones()).map(move |_| (bits.trailing_zeros(), bits &= bits - 1).0)
}

fn depot() -> Result<&'static Lock<Depot>> {
    if DEPOT.load(Acquire).is_null() {
        crate::sync::fork::Heirloom::new(()).with(|()| -> Result {
            if DEPOT.load(Relaxed).is_null() {
                DEPOT.store(Box::into_raw(memory::try_box(Lock::default)?), Release);
            }
            Ok(())
        })?;
    }
    // SAFETY: it has been set, and is never freed.
    Ok(unsafe { &*DEPOT.load(Acquire) })
}

#[derive(Default)]
struct Block {
    free: [u64; BLOCK as usize / 64],
    free_count: u32,
    is_listed: bool,
    /// What its cells start from when it is next taken from `cold`.
    generation: u32,
}

/// The free cells that no thread has cached. The lists have room for every block, so pushing cannot fail.
#[derive(Default)]
struct Depot {
    blocks: Vec<Block>,
    /// Blocks that may have free cells in resident pages.
    stocked: Vec<u32>,
    /// Free blocks without pages.
    cold: Vec<u32>,
    warm_count: usize,
}

impl Depot {
    fn first_index(block: u32) -> u32 {
        FIRST_OWN.load(Relaxed) + block * BLOCK
    }

    fn start(block: u32) -> *mut u8 {
        std::ptr::from_ref(cell(Self::first_index(block)).expect("a block has cells")).cast_mut().cast()
    }

    fn cells(block: u32) -> impl Iterator<Item = &'static Cell> {
        (Self::first_index(block)..Self::first_index(block + 1)).filter_map(cell)
    }

    fn hand_out(&mut self, out: &mut Vec<u32>) -> Result {
        let had = out.len();
        while out.len() == had {
            let Some(&number) = self.stocked.last() else {
                self.warm_up()?;
                continue;
            };
            let block = &mut self.blocks[number as usize];
            self.warm_count -= usize::from(block.free_count == BLOCK);
            for (word, first) in block.free.iter_mut().zip((Self::first_index(number)..).step_by(64)) {
                if out.len() - had > BATCH - 64 {
                    break;
                }
                match std::mem::take(word) {
                    0 => {}
                    u64::MAX => out.extend(first..first + 64),
                    bits => out.extend(ones(bits).map(|bit| first + bit)),
                }
            }
            block.free_count -= (out.len() - had) as u32;
            if block.free_count == 0 {
                block.is_listed = false;
                self.stocked.pop();
            }
        }
        Ok(())
    }

    /// For the cells of one word of the bitmap of them all.
    fn take_back(&mut self, word: u32, bits: u64) {
        let Some(first) = (word * 64).checked_sub(Self::first_index(0)) else { return };
        let number = first / BLOCK;
        let block = &mut self.blocks[number as usize];
        block.free[(first % BLOCK / 64) as usize] |= bits;
        block.free_count += bits.count_ones();
        self.restock(number);
    }

    fn restock(&mut self, number: u32) {
        let block = &mut self.blocks[number as usize];
        if !std::mem::replace(&mut block.is_listed, true) {
            self.stocked.push(number);
        }
        if block.free_count == BLOCK {
            if self.warm_count < WARM_BLOCKS { self.warm_count += 1 } else { self.cool_down(number) }
        }
    }

    fn cool_down(&mut self, number: u32) {
        let block = &mut self.blocks[number as usize];
        let uses =
            Self::cells(number).map(|cell| cell.state.load().generation().wrapping_sub(block.generation));
        let generation = block.generation.wrapping_add(uses.max().unwrap_or(0));
        *block = Block { generation, is_listed: true, ..Block::default() };
        self.cold.push(number);
        let (blocks, bit) = cold_bit(Self::first_index(number));
        blocks.fetch_or(bit, Relaxed);
        // SAFETY: every cell is free, and all that a stale handle asks of one is that it has no handles.
        unsafe { memory::discard_pages(Self::start(number), BLOCK_BYTES) };
    }

    fn warm_up(&mut self) -> Result {
        if self.cold.is_empty() {
            self.add_segment()?;
        }
        let number = self.cold.pop().expect("a segment has blocks");
        let block = &mut self.blocks[number as usize];
        let (blocks, bit) = cold_bit(Self::first_index(number));
        blocks.fetch_and(!bit, Relaxed);
        memory::populate(Self::start(number), BLOCK_BYTES);
        Self::cells(number).for_each(|cell| cell.state.vacate(block.generation));
        block.free.fill(u64::MAX);
        block.free_count = BLOCK;
        self.restock(number);
        Ok(())
    }

    fn add_segment(&mut self) -> Result {
        let segment = NEXT_SEGMENT.load(Relaxed) as usize;
        if segment == SEGMENTS {
            return Err(error!(
                NoResources,
                "the limit of {} live futures is reached",
                1 << Token::INDEX_BITS
            ));
        }
        let (before, added) = (self.blocks.len(), (SEGMENT / BLOCK) as usize);
        self.blocks.try_reserve(added)?;
        self.stocked.try_reserve(before + added)?;
        self.cold.try_reserve(before + added)?;
        let page = memory::page_size();
        let allocation = memory::zeroed_for_ever(SEGMENT_BYTES + page)?.as_ptr();
        ALLOCATIONS[segment].store(allocation, Relaxed);
        CELLS[segment].store(allocation.map_addr(|address| address.next_multiple_of(page)).cast(), Release);
        NEXT_SEGMENT.store(segment as u32 + 1, Relaxed);
        self.blocks.resize_with(before + added, Block::default);
        self.cold.extend((before as u32..self.blocks.len() as u32).rev());
        Ok(())
    }
}
