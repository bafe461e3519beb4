//! What tests share.

use std::fmt::{Debug, Display};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dwell::{Cells, Client, Device, Options, Residency};
use dwell_tests::foreign::Driver;
use dwell_tests::services::counter::Counter;
use dwell_tests::services::gated;
use dwell_tests::services::ledger::{self, Ledger, Model};
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

pub type Test = (&'static str, fn(&Rig) -> Result<()>);

/// Lists tests under their own names.
#[macro_export]
macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test)),*] };
}

pub struct Rig {
    pub device: Device,
    pub soak: bool,
}

impl Rig {
    /// How often a long test repeats: `full` times in a soak on a GPU.
    pub fn rounds(&self, simulated: u64, full: u64) -> u64 {
        match (self.device.is_simulator(), self.soak) {
            (true, _) => simulated,
            (false, true) => full,
            (false, false) => full / 20,
        }
    }

    pub fn cells(&self, len: usize) -> Result<Cells<u32>> {
        Ok(self.device.zeroed(len)?.into_cells()?)
    }

    /// A ledger of 220 KiB, or of as much as the device has, and its model.
    pub fn ledger(&self, options: Options) -> Result<(Client<Ledger>, Model)> {
        let bytes = ledger::FULL_BYTES.min(self.device.spare_on_chip::<Ledger>() / 32 * 32);
        let ledger = self.device.start_with::<Ledger>(options.spare_on_chip(bytes))?;
        ledger.open(bytes as u64)?;
        Ok((ledger, Model::new(bytes)))
    }

    /// Threads, open files, and KiB of host and of device memory.
    pub fn footprint(&self) -> Result<[i64; 4]> {
        let count = |folder| std::fs::read_dir(folder).map(|entries| entries.count() as i64);
        let pages: i64 = std::fs::read_to_string("/proc/self/statm")?.split(' ').nth(1).unwrap_or_default().parse()?;
        let free = if self.device.is_simulator() { 0 } else { Driver::free_memory()? as i64 };
        Ok([count("/proc/self/task")?, count("/proc/self/fd")?, pages * 4, -free / 1024])
    }

    /// Says what a soak did.
    pub fn report(&self, what: impl Display) {
        if self.soak {
            eprintln!("\n{what}, on {}", self.device);
        }
    }
}

/// Holds a service of `gated.rs` in its work, until it is dropped.
pub struct Gate {
    pub cells: Cells<u32>,
}

impl Gate {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { cells: device.mapped(2)?.into_cells()? })
    }

    pub fn await_arrival(&self) -> Result<()> {
        eventually("the service is at the gate", || self.cells.to_vec().is_ok_and(|cells| cells[gated::ARRIVED] == 1))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.cells.write_at(gated::OPEN, &[1]).expect("mapped cells can always be written");
    }
}

pub fn leased(microseconds: u64) -> Options {
    Options::new().residency(Residency::Leased(Duration::from_micros(microseconds)))
}

pub fn exclusive() -> Options {
    Options::new().residency(Residency::Exclusive)
}

/// Checks that an operation failed, with a message that has all of `parts`.
#[track_caller]
pub fn assert_says<T: Debug, E: Display>(result: Result<T, E>, parts: &[&str]) {
    let message = format!("{:#}", result.expect_err("it should have failed"));
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} should have all of {parts:?}");
}

/// The first line of a service's source that has `text`.
pub fn line_of(service: &str, text: &str) -> usize {
    let source = match service {
        "crew" => include_str!("../../src/services/crew.rs"),
        "deep" => include_str!("../../src/services/deep.rs"),
        "unruly" => include_str!("../../src/services/unruly.rs"),
        "views" => include_str!("../../src/services/views.rs"),
        _ => include_str!("../../src/services/witness.rs"),
    };
    1 + source.lines().position(|line| line.contains(text)).expect("the source has it")
}

/// Checks values from a fixed seed, or from `PROPTEST_RNG_SEED`, and shrinks one that fails.
pub fn property<S: Strategy>(cases: u32, values: S, holds: impl Fn(S::Value) -> Result<()>) -> Result<()> {
    let mut config = Config { cases, failure_persistence: None, max_shrink_time: 20_000, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let test = |value| holds(value).map_err(|error| TestCaseError::fail(format!("{error:#}")));
    TestRunner::new(config).run(&values, test).map_err(|failure| anyhow::anyhow!("{failure}"))
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(start.elapsed() < Duration::from_secs(20), "waited in vain until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// Runs `work` while another thread calls the counter, which nobody else may, and checks every reply.
/// That thread makes a call before `work` and one after, and passes the versions that it sees to `seen`.
pub fn under_load<T>(
    counter: &Client<Counter>,
    mut seen: impl FnMut(u64) + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let [mut count, ..] = counter.next()?;
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            loop {
                let last = done.load(Relaxed);
                let [field, on_chip, version] = counter.next()?;
                count += 1;
                ensure!([field, on_chip] == [count; 2], "call {count} was answered as {field} and {on_chip}");
                seen(version);
                if last {
                    return Ok(());
                }
            }
        });
        let result = {
            let _finish = Finish(&done);
            work()
        };
        caller.join().expect("the caller does not panic").and(result)
    })
}

/// Runs `work` on several threads, and gives their results.
pub fn on_threads<T: Send>(count: u64, work: impl Fn(u64) -> Result<T> + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|i| scope.spawn(move || work(i))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a test's thread panicked")).collect()
    })
}
