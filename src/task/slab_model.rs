//! Cells under loom, whose atomics cannot live in zeroed memory or outlast one schedule.

use super::cell::Cell;
use crate::error::Result;
use std::cell::RefCell;

// Loom runs all the threads of a model on one real thread.
std::thread_local!(static CELLS: RefCell<Vec<&'static Cell>> = const { RefCell::new(Vec::new()) });

pub fn cell(index: u32) -> Option<&'static Cell> {
    CELLS.with_borrow(|cells| cells.get(index as usize).copied())
}

pub fn is_inherited(_: u32) -> bool {
    false
}

pub fn is_cold(_: u32) -> bool {
    false
}

pub fn is_inherited_address(_: usize) -> bool {
    false
}

#[derive(Default)]
pub struct Cache(());

impl Cache {
    pub fn new() -> Result<Cache> {
        Ok(Cache(()))
    }

    pub fn take(&self) -> Result<(u32, &'static Cell)> {
        let cell = Box::leak(Box::default());
        Ok(CELLS.with_borrow_mut(|cells| {
            cells.push(cell);
            (cells.len() as u32 - 1, &*cell)
        }))
    }

    pub fn reserve(&self, _: usize) -> Result {
        Ok(())
    }

    pub fn put(&self, _: u32) {}
}
