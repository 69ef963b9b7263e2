//! When each queued task was submitted, and by whom. It is kept here, by the index of the task's cell, so that neither
//! tasks nor queues know of it.

use super::trace::Track;
use crate::sync::table::Token;
use crate::sync::{Relaxed, Segments};
use crate::sys::memory::try_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// Cells' indices are dense, so records are allocated for this many neighbours at a time.
const PAGE: usize = 1024;

#[derive(Default)]
pub struct Submissions {
    pages: Segments<OnceLock<Box<[Record; PAGE]>>>,
}

/// The queue orders the submitter's writes before the worker's reads.
#[derive(Default)]
struct Record {
    /// 0 if there is no record.
    enqueued_at: AtomicU64,
    generation: AtomicU32,
    from: AtomicU32,
}

impl Submissions {
    fn record(&self, task: Token) -> Option<&Record> {
        let index = task.index() as usize;
        Some(&self.pages.get(index / PAGE)?.get()?[index % PAGE])
    }

    /// Without memory, the task goes without a time.
    pub fn note(&self, task: Token, from: Track, time: u64) {
        if let Some(record) = self.record(task).or_else(|| self.add_page(task)) {
            record.enqueued_at.store(time, Relaxed);
            record.generation.store(task.generation(), Relaxed);
            record.from.store(from, Relaxed);
        }
    }

    #[cold]
    fn add_page(&self, task: Token) -> Option<&Record> {
        let place = self.pages.get_or_create(task.index() as usize / PAGE).ok()?;
        let _another_thread_was_first =
            place.set(try_box(|| std::array::from_fn(|_| Record::default())).ok()?);
        self.record(task)
    }

    pub fn find(&self, task: Token) -> Option<(Track, u64)> {
        let record =
            self.record(task).filter(|record| record.generation.load(Relaxed) == task.generation())?;
        Some((record.from.load(Relaxed), record.enqueued_at.load(Relaxed))).filter(|&(_, time)| time != 0)
    }
}
