//! A view inside: how long tasks wait and run, and what each worker is doing. Off, it costs a task two loads.

use super::Pool;
use super::crew::Desk;
use super::histogram::Histogram;
use super::trace::Event;
use crate::error::{Result, error};
use crate::sync::{Lock, Relaxed, Shared, now};
use crate::task::Local;
use arrayvec::ArrayString;
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64};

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
    /// When the running task started, or 0. It is outside the lock so that starting a task needs none.
    started_at: AtomicU64,
    pages: Lock<Pages>,
}

#[derive(Default)]
struct Pages {
    /// Time queued and time running.
    times: Option<[Histogram; 2]>,
    /// Empty between tasks.
    name: Name,
}

impl View {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }
}

/// Says when a task was submitted, and by whom: a worker's index plus one, or 0.
#[inline]
pub fn stamp(local: &Local, time: u64) -> u64 {
    (time & TIME_MASK) << SUBMITTER_BITS | local.worker().map_or(0, |worker| worker.index() as u64 + 1)
}

/// What a worker carries from one observed task to the next.
#[derive(Default)]
pub struct Notes {
    /// That of the task just taken, if it is a bare one.
    pub stamp: Cell<Option<u64>>,
    /// When the last task ended, if the worker has neither waited nor run user code since. Reading the clock costs
    /// more than taking a task, so this serves as the start of the next.
    time: Cell<Option<u64>>,
}

impl Notes {
    #[inline]
    pub fn take_time(&self) -> Option<u64> {
        self.time.take()
    }

    /// Goes on from `time`, or from now.
    #[inline]
    pub fn resume(&self, time: Option<u64>) -> u64 {
        let time = time.unwrap_or_else(now);
        self.time.set(Some(time));
        time
    }

    #[inline(always)]
    pub fn forget_time(&self) {
        self.time.set(None);
    }
}

/// A task being timed.
pub struct Stopwatch {
    started_at: u64,
    stamp: Option<u64>,
    /// The start and name of the task that it runs inside.
    outer: Option<(u64, Name)>,
}

/// From the stamp until `time`.
#[inline]
fn age(stamp: u64, time: u64) -> u64 {
    time.wrapping_sub(stamp >> SUBMITTER_BITS) & TIME_MASK
}

impl Stopwatch {
    #[inline(always)]
    pub fn start(diary: &Diary, notes: &Notes, stamp: Option<u64>) -> Stopwatch {
        let is_after_submission = |&time: &u64| stamp.is_none_or(|stamp| age(stamp, time) < TIME_MASK / 2);
        let started_at = notes.time.take().filter(is_after_submission).unwrap_or_else(now);
        let outer_start = diary.started_at.load(Relaxed);
        let mut pages = (outer_start != 0).then(|| diary.pages.lock());
        let outer = pages.as_mut().map(|pages| (outer_start, std::mem::take(&mut pages.name)));
        diary.started_at.store(started_at, Relaxed);
        Stopwatch { started_at, stamp, outer }
    }

    /// Inlined, since a copy of the stopwatch for a call would cost as much as the rest.
    #[inline(always)]
    pub fn stop(&self, pool: &Pool, diary: &Diary, notes: &Notes, worker: usize) {
        let (started_at, ended_at) = (self.started_at, now());
        let (queued, ran) = (self.stamp.map(|stamp| age(stamp, started_at)), ended_at - started_at);
        let mut pages = diary.pages.lock();
        let is_usual = pages.times.is_some() && !pool.view.is_tracing.load(Relaxed);
        if !is_usual {
            let submission = self
                .stamp
                .zip(queued)
                .map(|(stamp, queued)| (stamp as u16, started_at.saturating_sub(queued.max(1))));
            pages.prepare();
            pool.keep(Event { worker, started_at, ran, submission, name: pages.name });
        }
        if let Some([time_queued, time_running]) = &mut pages.times {
            queued.inspect(|&queued| time_queued.record(queued));
            time_running.record(ran);
        }
        match self.outer {
            Some((_, name)) => pages.name = name,
            None => pages.name.clear(),
        }
        diary.started_at.store(self.outer.map_or(0, |(time, _)| time), Relaxed);
        notes.time.set(Some(ended_at).filter(|_| is_usual));
    }
}

impl Pages {
    fn prepare(&mut self) {
        if self.times.is_none() {
            self.times = Histogram::new().and_then(|first| Ok([first, Histogram::new()?])).ok();
        }
    }
}

impl Diary {
    /// Bytes that are not UTF-8 are replaced, and a long name is cut.
    pub fn name_task(&self, name: &[u8]) {
        if self.started_at.load(Relaxed) == 0 {
            return;
        }
        let mark = |invalid: &[u8]| (!invalid.is_empty()).then_some(char::REPLACEMENT_CHARACTER);
        let mut letters =
            name.utf8_chunks().flat_map(|chunk| chunk.valid().chars().chain(mark(chunk.invalid())));
        let mut name = Name::new();
        let _ = letters.try_for_each(|letter| name.try_push(letter));
        self.pages.lock().name = name;
    }
}

impl Pool {
    #[inline(never)]
    fn keep(&self, event: Event) {
        let (events, most) = &mut *self.trace.lock();
        if events.len() == *most {
            events.pop_front();
        }
        if events.len() < *most {
            events.push_back(event);
        }
    }

    /// Starts afresh, and keeps the last `traced` tasks for a trace.
    pub fn start_observing(&self, traced: usize) -> Result {
        if traced > MAX_TRACE {
            return Err(error!(Invalid, "a trace of {} tasks is above the limit of {}", traced, MAX_TRACE));
        }
        let mut events = VecDeque::new();
        events.try_reserve_exact(traced)?;
        self.desks().for_each(|desk| desk.diary.pages.lock().times = None);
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
                .zip(desk.diary.pages.lock().times.iter().flatten())
                .for_each(|(total, own)| total.add(own));
        }
        Ok(totals.map(|total| total.percentile(percent)))
    }

    /// For how long that worker has been in its task, and the task's name.
    pub fn current_task(&self, index: usize) -> Option<(u64, Name)> {
        let desk = self.desk(index)?;
        let pages = desk.diary.pages.lock();
        let started_at = Some(desk.diary.started_at.load(Relaxed)).filter(|&time| time != 0)?;
        Some((now().saturating_sub(started_at), pages.name))
    }
}
