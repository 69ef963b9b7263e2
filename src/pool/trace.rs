//! Writes what a pool ran in the Trace Event format, which Perfetto opens.

use super::Pool;
use super::view::Name;
use crate::error::Result;
use crate::sys::file::write_file;
use std::ffi::CStr;
use std::fmt::{self, Display, Write};

#[derive(Clone, Copy)]
pub struct Event {
    pub worker: usize,
    pub started_at: u64,
    pub ran: u64,
    /// The submitter's track and the time, unless it was queued before observing began. It is before the start,
    /// or the arrow could end at its own mark.
    pub submission: Option<(u16, u64)>,
    pub name: Name,
}

struct Microseconds(u64);

impl Display for Microseconds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            // Perfetto shows the long form as it is written.
            '"' | '\\' => write!(out, "\\{letter}"),
            '\n' => out.write_str("\\n"),
            '\r' => out.write_str("\\r"),
            '\t' => out.write_str("\\t"),
            '\0'..='\x1f' => write!(out, "\\u{:04x}", u32::from(letter)),
            _ => out.write_char(letter),
        })
    }
}

impl Pool {
    pub fn write_trace(&self, path: &CStr) -> Result {
        // A copy, so that workers do not wait for the disk.
        let mut events = Vec::new();
        {
            let trace = self.trace.lock();
            events.try_reserve_exact(trace.0.len())?;
            events.extend(&trace.0);
        }
        write_file(path, |out| write_events(out, &events))
    }
}

/// Track 1 is for all submitters outside the pool, and each worker has one after that.
fn write_events(out: &mut dyn Write, events: &[Event]) -> fmt::Result {
    let origin = events
        .iter()
        .map(|event| event.submission.map_or(event.started_at, |(_, time)| time))
        .min()
        .unwrap_or(0);
    let title = r#"{"ph":"M","pid":1,"name":"thread_name","tid":"#;
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":[{title}1,"args":{{"name":"submitters"}}}}"#)?;
    for worker in 0..events.iter().map(|event| event.worker + 1).max().unwrap_or(0) {
        write!(out, ",\n{title}{},\"args\":{{\"name\":\"worker {worker}\"}}}}", worker + 2)?;
    }
    for (id, event) in events.iter().enumerate() {
        let mut entry = |track: usize, time: u64, rest: fmt::Arguments<'_>| {
            write!(
                out,
                ",\n{{\"pid\":1,\"tid\":{track},\"ts\":{},\"cat\":\"task\",{rest}}}",
                Microseconds(time - origin)
            )
        };
        let (track, name) =
            (event.worker + 2, Escaped(if event.name.is_empty() { "task" } else { &event.name }));
        entry(
            track,
            event.started_at,
            format_args!(r#""ph":"X","name":"{name}","dur":{}"#, Microseconds(event.ran)),
        )?;
        if let Some((submitter, time)) = event.submission {
            let from = usize::from(submitter) + 1;
            entry(from, time, format_args!(r#""ph":"X","name":"submit","dur":0.001"#))?;
            entry(from, time, format_args!(r#""ph":"s","name":"queued","id":{id}"#))?;
            entry(track, event.started_at, format_args!(r#""ph":"f","bp":"e","name":"queued","id":{id}"#))?;
        }
    }
    out.write_str("]}\n")
}
