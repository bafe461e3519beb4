//! Percentiles of individual calls.

use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

/// Durations, to three significant figures.
pub struct Times(Histogram<u64>);

impl Default for Times {
    fn default() -> Self {
        Self(Histogram::new_with_max(600_000_000_000, 3).expect("the bounds are valid"))
    }
}

impl Times {
    /// Times `rounds` calls, after a tenth as many to warm up. Each follows an untimed wait of up to `gap`.
    pub fn of(rounds: u32, gap: Duration, mut call: impl FnMut() -> Result<()>) -> Result<Self> {
        let mut times = Self::default();
        for round in 0..rounds + rounds / 10 {
            if !gap.is_zero() {
                let until = Instant::now() + gap.mul_f64(fastrand::f64());
                while Instant::now() < until {}
            }
            let start = Instant::now();
            call()?;
            let took = start.elapsed();
            if round >= rounds / 10 {
                times.record(took);
            }
        }
        Ok(times)
    }

    /// Adds a duration.
    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_nanos() as u64);
    }

    /// Both sets of durations.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    /// Each percentile's name and its value in microseconds.
    pub fn percentiles(&self) -> [(&'static str, f64); 3] {
        let quantiles = [("p50_us", 0.5), ("p99_us", 0.99), ("p999_us", 0.999)];
        quantiles.map(|(name, quantile)| (name, self.0.value_at_quantile(quantile) as f64 / 1e3))
    }
}
