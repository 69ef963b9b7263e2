//! Tells a host's ThreadSanitizer about synchronisation that it cannot see in uninstrumented code.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

static ACQUIRE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
static RELEASE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// Looks for the sanitizer's runtime. Without it, the functions below do nothing.
pub fn detect() {
    let find = |name: &CStr| {
        // SAFETY: the name is a C string. `dlerror` clears the error that a miss leaves for the host.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            libc::dlerror();
            symbol
        }
    };
    ACQUIRE.store(find(c"__tsan_acquire"), Relaxed);
    RELEASE.store(find(c"__tsan_release"), Relaxed);
}

pub fn is_active() -> bool {
    !ACQUIRE.load(Relaxed).is_null()
}

/// This thread now sees what others did before they called [`release`] on `object`.
#[inline]
pub fn acquire<T>(object: &T) {
    notify(&ACQUIRE, object);
}

/// As [`acquire`], for an object that only its address names.
#[inline]
pub fn acquire_at(address: *const c_void) {
    notify(&ACQUIRE, address);
}

#[inline]
pub fn release<T>(object: &T) {
    notify(&RELEASE, object);
}

#[inline]
fn notify<T>(function: &AtomicPtr<c_void>, object: *const T) {
    #[cold]
    #[inline(never)]
    extern "C" fn call(function: *mut c_void, address: *const c_void) {
        // SAFETY: both symbols have this signature, and use the address only as a key.
        unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(*const c_void)>(function)(address) }
    }
    let function = function.load(Relaxed);
    if !function.is_null() {
        call(function, object.cast());
    }
}
