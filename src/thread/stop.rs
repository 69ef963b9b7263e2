//! What can ask running code to stop.

use crate::sync::atomic::AtomicU32;
use crate::sync::{AcqRel, Acquire};
use crate::sys::sanitizer;

/// A task, a pool or a loop, as the code that runs under it sees it.
///
/// Interrupts are counted, and never cleared here. Each piece of code remembers the count that it has seen, and so has
/// a flag of its own at no cost to the source.
pub trait StopSource: Sync {
    fn is_stop_requested(&self) -> bool;

    fn interrupts(&self) -> u32;
}

/// A source whose every request is also an interrupt.
#[derive(Default)]
pub struct StopSignal(AtomicU32);

impl StopSignal {
    /// The caller goes on to poke the threads that run under it.
    pub fn raise(&self) {
        sanitizer::release(self);
        self.0.fetch_add(1, AcqRel);
    }
}

impl StopSource for StopSignal {
    #[inline]
    fn is_stop_requested(&self) -> bool {
        self.interrupts() != 0
    }

    #[inline]
    fn interrupts(&self) -> u32 {
        let count = self.0.load(Acquire);
        if count != 0 {
            sanitizer::acquire(self);
        }
        count
    }
}
