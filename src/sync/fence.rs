//! Fences for the pattern "write my flag, then read yours", in which at least one side must see the other.

use super::SeqCst;
use super::atomic::fence;
use crate::sys::{has_process_barrier, process_barrier, sanitizer};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed, compiler_fence};

#[inline]
pub fn full() {
    fence(SeqCst);
}

/// A full fence, for a thread whose last write was a read-modify-write, such as an unlock. On x86 that is a full
/// fence already.
#[inline]
pub fn after_atomic() {
    if cfg!(all(target_arch = "x86_64", not(loom))) {
        compiler_fence(SeqCst);
    } else {
        fence(SeqCst);
    }
}

/// The frequent side of an asymmetric fence. It costs nothing, and pairs only with [`heavy`].
#[inline]
pub fn light() {
    if cfg!(loom) {
        fence(SeqCst);
    } else {
        compiler_fence(SeqCst);
    }
}

const UNKNOWN: u8 = 0;
const AVAILABLE: u8 = 1;
const UNAVAILABLE: u8 = 2;

static HEAVY_FENCE: AtomicU8 = AtomicU8::new(UNKNOWN);

/// Whether [`light`] may be relied on. ThreadSanitizer cannot follow an asymmetric fence.
pub fn has_heavy() -> bool {
    if HEAVY_FENCE.load(Relaxed) == UNKNOWN {
        let is_available = cfg!(loom) || !sanitizer::is_active() && has_process_barrier();
        HEAVY_FENCE.fetch_max(if is_available { AVAILABLE } else { UNAVAILABLE }, Relaxed);
    }
    HEAVY_FENCE.load(Relaxed) == AVAILABLE
}

/// The rare side of an asymmetric fence: it interrupts every running thread of the process. False if the host has
/// forbidden that since [`has_heavy`] allowed it.
pub fn heavy() -> bool {
    fence(SeqCst);
    if cfg!(loom) || process_barrier() {
        return true;
    }
    HEAVY_FENCE.store(UNAVAILABLE, Relaxed);
    false
}
