//! A view inside: how long tasks wait and run, and what each worker is doing. Off, it costs a task two loads.

use super::Pool;
use super::crew::Desk;
use super::histogram::Histogram;
use super::trace::Event;
use crate::error::{Result, error};
use crate::sync::{Lock, Relaxed, Shared, now};
use crate::task::Local;
use arrayvec::ArrayString;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;

/// About 1 GiB.
const MAX_TRACE: usize = 10_000_000;
/// A stamp holds the submitter's number below the time, which wraps after 39 hours.
const SUBMITTER_BITS: u32 = 16;
const TIME_MASK: u64 = (1 << 47) - 1;

pub type Name = ArrayString<63>;

#[derive(Default)]
pub struct View {
    is_on: AtomicBool,
    is_tracing: AtomicBool,
}

/// The latest events, and how many to keep. There is room for that many.
pub type Trace = Lock<(VecDeque<Event>, usize)>;

/// What one worker has seen.
#[derive(Default)]
pub struct Diary {
    /// Time queued and time running.
    times: Option<[Histogram; 2]>,
    /// When the running task started.
    started_at: Option<u64>,
    name: Name,
}

impl View {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }
}

/// Says when a task was submitted, and by whom: a worker's index plus one, or 0.
pub fn stamp(local: &Local) -> u64 {
    (now() & TIME_MASK) << SUBMITTER_BITS | local.worker().map_or(0, |worker| worker.index() as u64 + 1)
}

/// A task being timed.
pub struct Stopwatch {
    started_at: u64,
    /// The start and name of the task that it runs inside.
    outer: Option<(u64, Name)>,
}

impl Stopwatch {
    #[inline]
    pub fn start(desk: &Desk) -> Stopwatch {
        let (started_at, mut diary) = (now(), desk.diary.lock());
        let outer = diary.started_at.replace(started_at).map(|time| (time, diary.name));
        diary.name.clear();
        Stopwatch { started_at, outer }
    }

    #[inline]
    pub fn stop(self, pool: &Pool, desk: &Desk, worker: usize, stamp: Option<u64>) {
        let (started_at, ran) = (self.started_at, now() - self.started_at);
        let queued = stamp.map(|stamp| started_at.wrapping_sub(stamp >> SUBMITTER_BITS) & TIME_MASK);
        let mut diary = desk.diary.lock();
        if diary.times.is_none() {
            diary.times = Histogram::new().and_then(|first| Ok([first, Histogram::new()?])).ok();
        }
        if let Some([time_queued, time_running]) = &mut diary.times {
            queued.inspect(|&queued| time_queued.record(queued));
            time_running.record(ran);
        }
        if pool.view.is_tracing.load(Relaxed) {
            let submission =
                stamp.zip(queued).map(|(stamp, queued)| (stamp as u16, started_at.saturating_sub(queued)));
            let (events, most) = &mut *pool.trace.lock();
            if events.len() == *most {
                events.pop_front();
            }
            if events.len() < *most {
                events.push_back(Event { worker, started_at, ran, submission, name: diary.name });
            }
        }
        diary.started_at = self.outer.map(|(time, name)| (diary.name = name, time).1);
    }
}

impl Diary {
    /// Bytes that are not UTF-8 are replaced, and a long name is cut.
    pub fn name_task(&mut self, name: &[u8]) {
        self.name.clear();
        let mark = |invalid: &[u8]| (!invalid.is_empty()).then_some(char::REPLACEMENT_CHARACTER);
        let mut letters =
            name.utf8_chunks().flat_map(|chunk| chunk.valid().chars().chain(mark(chunk.invalid())));
        let _ = letters.try_for_each(|letter| self.name.try_push(letter));
    }
}

impl Pool {
    /// Starts afresh, and keeps the last `traced` tasks for a trace.
    pub fn start_observing(&self, traced: usize) -> Result {
        if traced > MAX_TRACE {
            return Err(error!(Invalid, "a trace of {} tasks is above the limit of {}", traced, MAX_TRACE));
        }
        let mut events = VecDeque::new();
        events.try_reserve_exact(traced)?;
        self.desks().for_each(|desk| desk.diary.lock().times = None);
        *self.trace.lock() = (events, traced);
        self.view.is_tracing.store(traced > 0, Relaxed);
        self.view.is_on.store(true, Relaxed);
        Ok(())
    }

    /// What was seen is kept.
    pub fn stop_observing(&self) {
        self.view.is_on.store(false, Relaxed);
    }

    fn desks(&self) -> impl Iterator<Item = Shared<Desk>> {
        (0..).map_while(|index| self.desk(index))
    }

    fn desk(&self, index: usize) -> Option<Shared<Desk>> {
        let intake = self.intake.lock();
        intake.crew.thread_at(index).map(|_| intake.crew.desk(index).clone())
    }

    /// That percentile of the time queued, and of the time running.
    pub fn percentile(&self, percent: f64) -> Result<[u64; 2]> {
        if percent.is_nan() {
            return Err(error!(Invalid, "percent is not a number"));
        }
        if !(0.0..=100.0).contains(&percent) {
            // Rounded outwards, since the code to print a float would be a thirtieth of the library.
            let rounded = percent.abs().ceil().copysign(percent) as i64;
            return Err(error!(Invalid, "percent (about {i}) is not between 0 and 100", rounded));
        }
        let mut totals = [Histogram::new()?, Histogram::new()?];
        for desk in self.desks() {
            totals
                .iter_mut()
                .zip(desk.diary.lock().times.iter().flatten())
                .for_each(|(total, own)| total.add(own));
        }
        Ok(totals.map(|total| total.percentile(percent)))
    }

    /// For how long that worker has been in its task, and the task's name.
    pub fn current_task(&self, index: usize) -> Option<(u64, Name)> {
        let desk = self.desk(index)?;
        let diary = desk.diary.lock();
        Some((now() - diary.started_at?, diary.name))
    }
}
