//! What macOS does differently. It has no affinity masks and no nice level per thread.

use super::cpus::CpuSet;
use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

pub fn affinity() -> Option<CpuSet> {
    None
}

pub fn set_affinity(_: &CpuSet) -> bool {
    false
}

pub fn nice() -> Option<i32> {
    None
}

pub fn set_nice(_: i32) -> bool {
    false
}

pub fn set_name(name: &CStr) {
    // SAFETY: the name is a C string.
    unsafe { libc::pthread_setname_np(name.as_ptr()) };
}

/// The lowest address and the size of the calling thread's stack.
pub fn stack() -> Option<(usize, usize)> {
    // SAFETY: the calling thread exists.
    let (top, size) = unsafe {
        let thread = libc::pthread_self();
        (libc::pthread_get_stackaddr_np(thread), libc::pthread_get_stacksize_np(thread))
    };
    Some((top as usize - size, size))
}

pub fn event_descriptors() -> Option<(OwnedFd, Option<OwnedFd>)> {
    let (reader, writer) = UnixStream::pair().ok()?;
    reader.set_nonblocking(true).ok()?;
    Some((reader.into(), Some(writer.into())))
}

pub fn populate(_: *mut u8, _: usize) {}

pub fn has_process_barrier() -> bool {
    false
}

pub fn process_barrier() -> bool {
    false
}
