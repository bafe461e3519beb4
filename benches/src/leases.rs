//! What leases cost, and what they buy.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dwell::{Device, Options, Stats};
use dwell_tests::foreign::Driver;
use dwell_tests::services::counter::Counter;
use dwell_tests::services::ledger::{FULL_BYTES, Ledger, Model};
use dwell_tests::services::timed::Ping;

use crate::calls;
use crate::timing::Times;

/// The pauses at hand-offs of a busy service with no state.
pub fn handoff_empty(device: &Device, count: u64) -> Result<Times> {
    let service = device.start::<Ping>()?;
    pauses(count, || Ok(service.ping([0; 8]).map(|_| service.stats())?))
}

/// The pauses at hand-offs of a service whose every call changes 220 KiB on chip.
pub fn handoff_220k(device: &Device, count: u64) -> Result<Times> {
    let ledger = device.start_with::<Ledger>(Options::new().spare_on_chip(FULL_BYTES))?;
    ledger.open(FULL_BYTES as u64)?;
    let mut model = Model::new(FULL_BYTES);
    pauses(count, || {
        ensure!(ledger.step(1, 1)? == model.step(1, 1), "a wrong checksum");
        Ok(ledger.stats())
    })
}

fn pauses(count: u64, mut call: impl FnMut() -> Result<Stats>) -> Result<Times> {
    let mut times = Times::default();
    let mut leases = 1;
    while leases <= count {
        let stats = call()?;
        if stats.leases > leases {
            leases = stats.leases;
            times.record(stats.last_pause);
        }
    }
    Ok(times)
}

/// The share of a core that the keeper of a busy service takes, in percent.
pub fn keeper_load(device: &Device, over: Duration) -> Result<f64> {
    let mut call = calls::ping(device, Options::new(), 0)?;
    // Earlier services' keepers end meanwhile.
    std::thread::sleep(Duration::from_millis(100));
    let before = keeper_seconds()?;
    let start = Instant::now();
    while start.elapsed() < over {
        call()?;
    }
    Ok(100.0 * (keeper_seconds()? - before) / start.elapsed().as_secs_f64())
}

fn keeper_seconds() -> Result<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let stats =
        fs::read_dir("/proc/self/task")?.flatten().filter_map(|task| fs::read_to_string(task.path().join("stat")).ok());
    let keepers = stats.filter_map(|stat| Some(stat.split_once("(dwell-keeper) ")?.1.to_owned()));
    // The fields are the user and the system time.
    let ticks = keepers.map(|stat| stat.split(' ').skip(11).take(2).flat_map(str::parse::<f64>).sum::<f64>());
    Ok(ticks.reduce(|a, b| a + b).context("no keeper is running")? / TICKS_A_SECOND)
}

/// How long a foreign operation takes beside a busy service, and the longest that a call took meanwhile.
pub fn hazard(device: &Device, driver: &Driver, name: &str) -> Result<(Duration, Duration)> {
    let operation = driver.prepare(name)?;
    let counter = device.start::<Counter>()?;
    let watching = AtomicBool::new(false);
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let mut longest = Duration::ZERO;
            for call in (1..).take_while(|_| !done.load(Relaxed)) {
                let start = Instant::now();
                ensure!(counter.next()? == [call, call, 1], "a reply from wrong state");
                longest = if watching.load(Relaxed) { longest.max(start.elapsed()) } else { longest };
            }
            Ok(longest)
        });
        // Long enough for the last service's code to be unloaded.
        std::thread::sleep(Duration::from_millis(50));
        watching.store(true, Relaxed);
        let start = Instant::now();
        let outcome = operation().map(|()| start.elapsed());
        std::thread::sleep(Duration::from_millis(20));
        done.store(true, Relaxed);
        Ok((outcome?, caller.join().expect("the caller does not panic")?))
    })
}
