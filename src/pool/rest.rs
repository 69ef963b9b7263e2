//! How a worker waits when there is no task for it, and when it leaves.

use super::crew::{Activity, Rest};
use super::pace::{BRISK, Mark};
use super::state::{Locked, RunState};
use super::worker::Worker;
use crate::sync::now;
use crate::task::{Local, Ready};

/// How long a dozing worker leaves the queue to the others.
const DOZE: u64 = 50_000;
/// With this many tasks, at this many nanoseconds each or faster, dozing costs less than being woken in vain.
const STEADY_TASKS: u64 = 16;
const STEADY: u64 = 10_000;
/// A worker that is back within this time has not been of real help.
const TOKEN_EFFORT: u64 = 3_000;

/// One stretch without a task.
#[derive(Default)]
struct Lull {
    /// From when it judges how the others get on without it.
    mark: Option<Mark>,
    /// When it began the spin that it has given up.
    spun_from: Option<u64>,
    /// Since when it has been one that may time out.
    expendable_since: Option<u64>,
}

impl Lull {
    /// Whether the others have taken tasks at a brisk pace, and at a steady one.
    fn judge(&mut self, now: Mark) -> (bool, bool) {
        let mark = self.mark.get_or_insert(now);
        if now.tasks < mark.tasks + STEADY_TASKS {
            return (false, false);
        }
        let earlier = std::mem::replace(mark, now);
        (now.beats(earlier, BRISK), now.beats(earlier, STEADY))
    }
}

impl Worker {
    /// Waits for the next task. Returns both locks instead if the worker is to leave.
    #[inline(never)]
    pub fn seek(&self, local: &Local) -> Result<Ready, Locked<'_>> {
        let last_lull = self.habits.last_lull.take().filter(|(_, ended)| now() - ended < TOKEN_EFFORT);
        let (mut lull, mut has_dozed) =
            (Lull { mark: last_lull.map(|(mark, _)| mark), ..Lull::default() }, false);
        loop {
            let mut locked = self.pool.lock();
            locked.intake.crew.set(self.index, Activity::Busy);
            let (limits, crew) = (locked.intake.limits, &locked.intake.crew);
            let (staying, has_busy_peers) = (crew.staying(), crew.busy() > 1);
            let has_alert_peers = has_busy_peers || crew.has(Rest::Spinning);
            if locked.intake.run_state >= RunState::Stop || staying > limits.max {
                return Err(locked);
            }
            let is_in_the_way = self.habits.is_in_the_way.take();
            let pace = has_dozed.then(|| lull.judge(Mark::of(&self.pool)));
            let stands_aside = has_busy_peers && pace.map_or(is_in_the_way, |(is_brisk, _)| is_brisk);
            if let Some(ready) = (!stands_aside && locked.has_work()).then(|| locked.pop()).flatten() {
                self.notes.stamp.set(locked.outlet.stamp());
                self.habits.position.set(locked.outlet.position());
                locked.settle(local);
                self.habits.last_lull.set(lull.mark.map(|mark| (mark, now())));
                return Ok(ready);
            }

            // A paused pool keeps a worker for what is queued, since it might fail to start another.
            let is_needed = staying == 1 && locked.entries() > 0;
            let is_expendable = (limits.core_times_out || staying > limits.core) && !is_needed;
            lull.expendable_since = is_expendable.then(|| lull.expendable_since.unwrap_or_else(now));
            let expiry = lull.expendable_since.map(|since| since.saturating_add(limits.keep_alive));
            if locked.is_finished() || !stands_aside && expiry.is_some_and(|expiry| now() >= expiry) {
                return Err(locked);
            }

            let (_, is_steady) = pace.unwrap_or_else(|| lull.judge(Mark::of(&self.pool)));
            let may_spin = lull.spun_from.is_none() && (limits.spin > 0 || self.habits.spinner.pays());
            let wish = match (stands_aside || is_steady && has_alert_peers, may_spin) {
                (true, _) => Rest::Dozing,
                (false, true) => Rest::Spinning,
                (false, false) => Rest::Asleep,
            };
            // One dozer and one spinner are enough.
            let rest = if locked.intake.crew.has(wish) { Rest::Asleep } else { wish };
            if rest == Rest::Asleep {
                locked.release_spare_memory();
            }
            locked.intake.crew.set(self.index, Activity::Idle(rest));
            locked.settle(local);
            self.rest(local, rest, limits.spin, expiry, &mut lull);
            has_dozed = rest == Rest::Dozing;
        }
    }

    fn rest(&self, local: &Local, rest: Rest, spin: u64, expiry: Option<u64>, lull: &mut Lull) {
        let (parker, spinner) = (&local.thread.parker, &self.habits.spinner);
        match rest {
            Rest::Spinning => lull.spun_from = spinner.spin(spin, expiry, || parker.poll()).err(),
            Rest::Dozing => _ = parker.park(Some(now() + DOZE)),
            Rest::Asleep => {
                // An interrupt aimed at the thread, that no task took, ends here.
                local.take_interrupt();
                let began = lull.spun_from.take().unwrap_or_else(now);
                spinner.learn(began, parker.park(expiry));
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::{Lull, Mark};

    #[test]
    fn the_others_pace_is_judged_over_enough_tasks_and_then_afresh() {
        let mut lull = Lull::default();
        let mut judge = |time, tasks| lull.judge(Mark { time, tasks });
        assert_eq!(judge(1_000_000, 100), (false, false));
        assert_eq!(judge(1_000_001, 115), (false, false));
        assert_eq!(judge(1_002_399, 116), (true, true));
        assert_eq!(judge(1_004_799, 132), (false, true));
        assert_eq!(judge(1_164_799, 148), (false, false));
    }
}
