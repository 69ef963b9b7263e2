//! Small blocks of memory for contexts and results.

use super::boundary::{handle, status};
use crate::error::error;
use crate::task::spare;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// The size of a block from pool_small_alloc().
pub const POOL_SMALL_SIZE: usize = 48;

#[repr(align(16))]
struct Block {
    _bytes: MaybeUninit<[u8; POOL_SMALL_SIZE]>,
}

/// Gives POOL_SMALL_SIZE bytes, aligned to 16, for a context or a result. For memory that one thread allocates and
/// another frees, this is several times as fast as malloc(). Leak checkers and sanitizers do not watch it.
///
/// Returns NULL for POOL_NO_RESOURCES.
#[must_use]
#[unsafe(no_mangle)]
pub extern "C" fn pool_small_alloc() -> *mut c_void {
    handle(|local| {
        spare::put(local, || Block { _bytes: MaybeUninit::uninit() }).map(|block| block.as_ptr().cast())
    })
}

/// Frees a block from pool_small_alloc(), on any thread. It is a pool_drop. It does nothing for NULL, and otherwise
/// sets the last error to POOL_INVALID if it can tell that `block` is not such a one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_small_free(block: *mut c_void) {
    status(|local| {
        let Some(block) = NonNull::new(block.cast::<Block>()) else { return Ok(()) };
        if !spare::is_in_use(block) {
            return Err(error!(
                Invalid,
                "block ({x}) has been freed, or is not from pool_small_alloc",
                block.addr().get()
            ));
        }
        spare::take(local, block);
        Ok(())
    });
}
