//! A flag that `poll` can wait for.

use super::{errno, os};
use crate::error::{Result, error};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

/// A descriptor that is readable while it is raised. It is closed on `exec`.
pub struct EventFd {
    reader: OwnedFd,
    /// `None` where one descriptor serves both ends.
    writer: Option<OwnedFd>,
    raised: bool,
}

impl EventFd {
    pub fn new() -> Result<EventFd> {
        let (reader, writer) = os::event_descriptors()
            .ok_or_else(|| error!(NoResources, "no file descriptor: error {}", errno()))?;
        Ok(EventFd { reader, writer, raised: false })
    }

    pub fn descriptor(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    pub fn set(&mut self, raised: bool) {
        let mut count = 1u64;
        let count = (&raw mut count).cast();
        let writer = self.writer.as_ref().unwrap_or(&self.reader);
        // SAFETY: the descriptors are open and do not block, and `count` has eight bytes.
        unsafe {
            match (std::mem::replace(&mut self.raised, raised), raised) {
                (false, true) => libc::write(writer.as_raw_fd(), count, 8),
                (true, false) => libc::read(self.descriptor(), count, 8),
                _ => 0,
            }
        };
    }
}
