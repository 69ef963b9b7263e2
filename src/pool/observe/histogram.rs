//! Durations, counted in buckets that widen with their values.
//!
//! This is HdrHistogram's layout. The crate of that name aborts when it cannot allocate.

use crate::error::Result;
use crate::sys::memory::try_vec;

/// Each power of two is split into 2^6 buckets, so a bucket's middle is within 0.8% of all that it holds.
const PRECISION: u32 = 6;
const BUCKETS: usize = (65 - PRECISION as usize) << PRECISION;

pub struct Histogram(Vec<u64>);

impl Histogram {
    pub fn new() -> Result<Histogram> {
        let mut counts = try_vec(BUCKETS)?;
        counts.resize(BUCKETS, 0);
        Ok(Histogram(counts))
    }

    #[inline]
    pub fn record(&mut self, value: u64) {
        let shift = (value | 1 << PRECISION).ilog2() - PRECISION;
        self.0[((shift as usize) << PRECISION) + (value >> shift) as usize] += 1;
    }

    pub fn add(&mut self, other: &Histogram) {
        self.0.iter_mut().zip(&other.0).for_each(|(count, more)| *count += more);
    }

    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// The least value that `percent` of those recorded do not exceed, or 0 if there are none.
    pub fn percentile(&self, percent: f64) -> u64 {
        let rank = (self.count() as f64 * percent / 100.0).ceil().max(1.0) as u64;
        let mut seen = 0;
        let reaches_rank = |count: &u64| {
            seen += count;
            seen >= rank
        };
        let bucket = self.0.iter().position(reaches_rank).unwrap_or(0) as u64;
        let shift = (bucket >> PRECISION).saturating_sub(1);
        ((bucket - (shift << PRECISION)) << shift) + (1 << shift >> 1)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::Histogram;

    #[test]
    fn any_value_comes_back_within_one_percent() {
        for value in (0..300)
            .chain((8..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, 3 << (bit - 1)]))
            .chain([u64::MAX])
        {
            let mut histogram = Histogram::new().unwrap();
            histogram.record(value);
            assert!(histogram.percentile(50.0).abs_diff(value) <= value / 100, "{value}");
        }
    }

    #[test]
    fn percentiles_are_by_nearest_rank_over_all_that_was_added() {
        let [mut all, mut more] = [(); 2].map(|()| Histogram::new().unwrap());
        assert_eq!(all.percentile(50.0), 0);
        (1..=50).for_each(|value| all.record(value));
        (51..=100).for_each(|value| more.record(value));
        all.add(&more);
        assert_eq!([0.0, 50.0, 98.5, 100.0].map(|percent| all.percentile(percent)), [1, 50, 99, 100]);
    }
}
