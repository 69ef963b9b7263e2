//! A parallel loop. The caller and a few helper tasks take chunks from one counter until none is left.

use crate::error::{Result, error};
use crate::executor::{Executor, IfFull, Terms, stop};
use crate::sync::{Lock, Relaxed, Shared};
use crate::task::{Handle, Local, Offer, Patience, Task};
use std::ops::Range;
use std::sync::atomic::{AtomicI32, AtomicUsize};

struct Loop<F> {
    next: AtomicUsize,
    error: AtomicI32,
    end: usize,
    /// A chunk is this share of what is left, so the last ones are small and even out uneven work.
    share: usize,
    least: usize,
    body: F,
    /// For a failing chunk to interrupt, since the caller may be busy or waiting for one of them.
    helpers: Lock<Vec<Task>>,
}

impl<F: Fn(Range<usize>) -> i32> Loop<F> {
    fn run_chunks(&self, local: &Local, mut may_go_on: impl FnMut() -> bool) {
        let end_of =
            |from: usize| from + ((self.end - from) / self.share).max(self.least).min(self.end - from);
        while may_go_on() {
            let Ok(from) =
                self.next.fetch_update(Relaxed, Relaxed, |from| (from < self.end).then(|| end_of(from)))
            else {
                return;
            };
            let error = (self.body)(from..end_of(from));
            if error != 0 {
                let _ = self.error.compare_exchange(0, error, Relaxed, Relaxed);
                self.next.store(self.end, Relaxed);
                let helpers = std::iter::from_fn(|| self.helpers.lock().pop());
                helpers.for_each(|helper| helper.end_unheld(local, |helper| helper.cancel(local, true)));
            }
        }
    }
}

/// Uses up to `threads` threads, this one included. A `grain` of 0 is automatic. Returns the first error code.
pub fn parallel_for(
    local: &Local,
    executor: &dyn Executor,
    threads: usize,
    range: Range<usize>,
    grain: usize,
    body: impl Fn(Range<usize>) -> i32 + Send + Sync + 'static,
) -> Result<i32> {
    let Range { start, end } = range;
    let count = end.checked_sub(start).ok_or(error!(Invalid, "begin ({}) is above end ({})", start, end))?;
    // Taking a chunk costs as much as some tens of cheap items.
    let automatic = (count / (64 * threads)).max((count / (8 * threads)).clamp(1, 64));
    let (share, least) = if grain > 0 { (usize::MAX, grain) } else { (4 * threads, automatic) };
    let shared = Shared::new(|| Loop {
        next: start.into(),
        error: 0.into(),
        end,
        share,
        least,
        body,
        helpers: Lock::default(),
    })?;

    // The caller alone can finish the loop, so a helper that cannot be had is done without.
    let mut helpers = Vec::new();
    let wanted = threads.min(count.div_ceil(least)).saturating_sub(1);
    let _ = helpers.try_reserve(wanted).map_err(Into::into).and_then(|()| {
        (0..wanted).try_for_each(|_| -> Result {
            shared.helpers.lock().try_reserve(1)?;
            let for_helper = shared.clone();
            let helper = Handle::of_closure(local, None, move |_| {
                Local::with(|local| for_helper.run_chunks(local, || !local.stop_requested()));
                0
            })?;
            shared.helpers.lock().push(*helper);
            executor.execute_on(
                local,
                Offer::Known(*helper),
                &Terms { if_full: IfFull::Refuse, ..Terms::USUAL },
            )?;
            helpers.push(helper);
            Ok(())
        })
    });

    let mut result = Ok(());
    shared.run_chunks(local, || (result = Patience::FOREVER.check(local), result.is_ok()).1);
    if result.is_ok() && shared.error.load(Relaxed) == 0 {
        let mut running = helpers.iter().filter(|helper| !helper.cancel_if_unstarted(local));
        result = running.try_for_each(|helper| helper.await_done(local, &Patience::FOREVER));
    }
    // Read first: what a body returns once it has been interrupted is not the cause.
    let error = shared.error.load(Relaxed);
    stop(local, &helpers);
    result.map(|()| error)
}
