//! All that touches libc. Nothing here aborts or allocates without a way to fail.
#![allow(unsafe_code)]

pub mod clock;
pub mod cpus;
pub mod descriptor;
pub mod memory;
pub mod process;
pub mod sanitizer;
pub mod thread;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod os;

fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap_or_default()
}
