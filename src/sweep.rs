//! When to clear dead entries out of a list.
//!
//! A list that names tasks does not keep them. A task that is cancelled is freed at once and leaves a tombstone, since
//! finding its entry would cost more than all the rest. Sweeping only when most entries may be dead bounds the list's
//! memory, at a constant cost for each entry on average.

/// Fewer dead entries than this are not worth a sweep.
const SLACK: usize = 256;

/// `live` is how many of the entries are alive or, where deaths are not reported, how many the last sweep left.
#[inline]
pub fn is_due(entries: usize, live: usize) -> bool {
    entries > 2 * live + SLACK
}

/// Whether a burst has left a list with far more room than it needs.
#[inline]
pub fn is_oversized(capacity: usize, needed: usize) -> bool {
    const LEAST_CAPACITY: usize = 1 << 13;
    capacity > LEAST_CAPACITY.max(8 * needed)
}

/// Gives back the memory of an oversized list, but keeps room for `reserved` more entries.
/// `Vec::shrink_to` aborts if it cannot allocate.
pub fn shrink<T>(entries: &mut Vec<T>, reserved: usize) {
    let needed = entries.len() + reserved;
    let mut smaller = Vec::new();
    if is_oversized(entries.capacity(), needed) && smaller.try_reserve_exact(2 * needed).is_ok() {
        smaller.append(entries);
        *entries = smaller;
    }
}
