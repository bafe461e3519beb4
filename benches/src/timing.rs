//! What a case has measured, and the common ways to measure it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

/// A case that has been started. It measures so many more rounds, and its service stops when it is dropped.
pub type Sampler = Box<dyn FnMut(u32, &mut Tally) -> Result<()>>;

/// The measurements of some rounds.
pub struct Tally {
    /// The nanoseconds of individual calls, to three significant figures.
    times: Histogram<u64>,
    /// The values of each other metric.
    notes: BTreeMap<&'static str, Vec<f64>>,
    /// The time of all the rounds together, which criterion takes.
    pub took: Duration,
}

impl Default for Tally {
    fn default() -> Self {
        let times = Histogram::new_with_max(600_000_000_000, 3).expect("the bounds are valid");
        Self { times, notes: BTreeMap::new(), took: Duration::ZERO }
    }
}

impl Tally {
    /// Adds a round whose time counts towards the percentiles.
    pub fn record(&mut self, time: Duration) {
        self.times.saturating_record(time.as_nanos() as u64);
        self.took += time;
    }

    /// Runs a call, and records its time.
    pub fn time(&mut self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        call().map(|()| self.record(start.elapsed()))
    }

    /// Adds a value of a metric, whose figure is the median of those.
    pub fn note(&mut self, metric: &'static str, value: f64) {
        self.notes.entry(metric).or_default().push(value);
    }

    /// Adds rounds that have handled `items` in all, and notes the nanoseconds for each.
    pub fn record_rate(&mut self, metric: &'static str, time: Duration, items: u64) {
        self.note(metric, time.as_nanos() as f64 / items as f64);
        self.took += time;
    }

    /// Adds another's figures, and not its total time, which may have run beside this one's.
    pub fn absorb(&mut self, other: Self) {
        self.times += other.times;
        other.notes.into_iter().for_each(|(metric, values)| self.notes.entry(metric).or_default().extend(values));
    }

    /// Each metric and its figure. Percentiles are in microseconds.
    pub fn figures(&self) -> impl Iterator<Item = (String, f64)> {
        let percents = [1, 10, 25, 50, 75, 90, 99].map(|percent| (percent, f64::from(percent) / 100.0));
        let percents = percents.into_iter().chain([(999, 0.999)]).filter(|_| !self.times.is_empty());
        let percentiles =
            percents.map(|(name, at)| (format!("p{name}_us"), self.times.value_at_quantile(at) as f64 / 1e3));
        percentiles.chain(self.notes.iter().map(|(metric, values)| (metric.to_string(), median(values))))
    }
}

/// The middle value, or the greater of the two. There must be some.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// Keeps the core busy for this long.
pub fn spin_for(time: Duration) {
    let until = Instant::now() + time;
    while Instant::now() < until {}
}

/// A case that runs `round` for each round.
pub fn by_rounds(mut round: impl FnMut(&mut Tally) -> Result<()> + 'static) -> Sampler {
    Box::new(move |rounds, tally| (0..rounds).try_for_each(|_| round(tally)))
}

/// A case that times individual calls, back to back.
pub fn back_to_back(mut call: impl FnMut() -> Result<()> + 'static) -> Sampler {
    by_rounds(move |tally| tally.time(&mut call))
}

/// A case that times individual calls, each after an untimed wait.
pub fn spaced(gap: fn() -> Duration, mut call: impl FnMut() -> Result<()> + 'static) -> Sampler {
    by_rounds(move |tally| {
        spin_for(gap());
        tally.time(&mut call)
    })
}
