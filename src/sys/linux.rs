//! What only Linux does this way.

use super::cpus::CpuSet;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};

pub fn affinity() -> Option<CpuSet> {
    let mut set = CpuSet::EMPTY;
    // SAFETY: the size is that of the buffer.
    (unsafe { libc::sched_getaffinity(0, size_of::<CpuSet>(), set.0.as_mut_ptr().cast()) } == 0)
        .then_some(set)
}

pub fn set_affinity(set: &CpuSet) -> bool {
    // SAFETY: the size is that of the buffer.
    unsafe { libc::sched_setaffinity(0, size_of::<CpuSet>(), set.0.as_ptr().cast()) == 0 }
}

/// The nice level, which Linux keeps per thread.
pub fn nice() -> Option<i32> {
    // SAFETY: no preconditions.
    Some(unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) })
}

pub fn set_nice(level: i32) -> bool {
    // SAFETY: no preconditions.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, level) == 0 }
}

pub fn set_name(name: &CStr) {
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// The lowest address and the size of the calling thread's stack.
pub fn stack() -> Option<(usize, usize)> {
    let mut attributes = MaybeUninit::uninit();
    let (mut lowest, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some((lowest as usize, size))
}

pub fn event_descriptors() -> Option<(OwnedFd, Option<OwnedFd>)> {
    // SAFETY: a descriptor that `eventfd` returns is open and has no other owner.
    unsafe {
        let descriptor = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        (descriptor >= 0).then(|| (OwnedFd::from_raw_fd(descriptor), None))
    }
}

/// Faults whole pages in with one call. A kernel that cannot leaves them to fault one by one.
pub fn populate(start: *mut u8, bytes: usize) {
    // SAFETY: this changes no contents, and fails for a bad range.
    unsafe { libc::madvise(start.cast(), bytes, libc::MADV_POPULATE_WRITE) };
}

fn membarrier(command: libc::c_int) -> libc::c_long {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
}

pub fn has_process_barrier() -> bool {
    let commands = membarrier(libc::MEMBARRIER_CMD_QUERY);
    commands > 0 && commands & libc::c_long::from(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0
}

/// Has every running thread of the process execute a full memory barrier. False if the kernel refuses.
///
/// The process must register first. That takes milliseconds once it has threads, so it is left until it is needed.
pub fn process_barrier() -> bool {
    if membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0 {
        return true;
    }
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0
}
