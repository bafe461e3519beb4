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
    /// Times `rounds` calls, after a tenth as many to warm up.
    pub fn of(rounds: u32, call: impl FnMut() -> Result<()>) -> Result<Self> {
        Self::spaced(rounds, || Duration::ZERO, call)
    }

    /// As `of`, with an untimed wait before each call.
    pub fn spaced(rounds: u32, gap: impl Fn() -> Duration, mut call: impl FnMut() -> Result<()>) -> Result<Self> {
        let mut times = Self::default();
        for round in 0..rounds + rounds / 10 {
            if let Some(gap) = Some(gap()).filter(|gap| !gap.is_zero()) {
                let until = Instant::now() + gap;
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

    /// Microseconds.
    pub fn quantile(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e3
    }

    /// Each percentile's name and its value in microseconds.
    pub fn percentiles(&self) -> impl Iterator<Item = (String, f64)> {
        let percents = [1, 10, 25, 50, 75, 90, 99].map(|percent| (percent, f64::from(percent) / 100.0));
        percents.into_iter().chain([(999, 0.999)]).map(|(name, at)| (format!("p{name}_us"), self.quantile(at)))
    }
}
