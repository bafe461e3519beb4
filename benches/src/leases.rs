//! What leases cost, and what they buy.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dwell::{Device, Options, Stats};
use dwell_tests::foreign::{Driver, HAZARDS, Hazard};
use dwell_tests::services::counter::Counter;
use dwell_tests::services::ledger::{FULL_BYTES, Ledger, Model};
use dwell_tests::services::timed::Ping;

use crate::calls;
use crate::figures::Figures;
use crate::setting::Skipped;
use crate::timing::{Sampler, by_rounds};

/// The pauses at hand-offs of a busy service with no state.
pub fn handoff_empty(device: &Device) -> Result<Sampler> {
    let service = device.start::<Ping>()?;
    Ok(pauses(move || Ok(service.ping([0; 8]).map(|_| service.stats())?)))
}

/// The pauses at hand-offs of a service whose every call changes 220 KiB on chip.
pub fn handoff_220k(device: &Device) -> Result<Sampler> {
    let ledger = device.start_with::<Ledger>(Options::new().spare_on_chip(FULL_BYTES))?;
    ledger.open(FULL_BYTES as u64)?;
    let mut model = Model::new(FULL_BYTES);
    Ok(pauses(move || {
        ensure!(ledger.step(1, 1)? == model.step(1, 1), "a wrong checksum");
        Ok(ledger.stats())
    }))
}

/// A round makes calls until the next lease has begun.
fn pauses(mut call: impl FnMut() -> Result<Stats> + 'static) -> Sampler {
    by_rounds(move |tally| {
        let leases = call()?.leases;
        loop {
            let stats = call()?;
            if stats.leases > leases {
                tally.record(stats.last_pause);
                return Ok(());
            }
        }
    })
}

/// The share of a core that the keeper of a busy service takes. A round is 10 ms of calls.
pub fn keeper_load(device: &Device) -> Result<Sampler> {
    let mut call = calls::ping(device, Options::new(), 0)?;
    // Earlier services' keepers end meanwhile.
    std::thread::sleep(Duration::from_millis(100));
    Ok(Box::new(move |rounds, tally| {
        let before = keeper_time()?;
        let start = Instant::now();
        while start.elapsed() < rounds * Duration::from_millis(10) {
            call()?;
        }
        let used = keeper_time()?.saturating_sub(before);
        tally.note("core_percent", 100.0 * used.div_duration_f64(start.elapsed()));
        tally.took += used;
        Ok(())
    }))
}

/// How long the keepers have run.
fn keeper_time() -> Result<Duration> {
    let tasks = fs::read_dir("/proc/self/task")?.flatten().map(|task| task.path());
    let keepers = tasks.filter(|task| fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "dwell-keeper\n"));
    let times =
        keepers.filter_map(|task| fs::read_to_string(task.join("schedstat")).ok()?.split(' ').next()?.parse().ok());
    let unknown = || Skipped("this system does not say how long a thread has run".into());
    times.map(Duration::from_nanos).reduce(|a, b| a + b).ok_or_else(unknown).map_err(Into::into)
}

/// The name of a foreign operation's case.
pub fn case_name(hazard: &Hazard) -> String {
    format!("hazard_{}", hazard.name.replace('-', "_"))
}

/// Adds the figure of the slowest operation that waits for every running kernel, if all those have been measured.
pub fn add_slowest_blocked_call(figures: &mut Figures) {
    let blocking = HAZARDS.iter().filter(|hazard| hazard.blocks);
    if let Some(times) = blocking.map(|hazard| figures.get(&case_name(hazard), "ms")).collect::<Option<Vec<_>>>() {
        figures.set("blocked_calls", "max_ms", times.into_iter().fold(0.0, f64::max));
    }
}

/// A round is one foreign operation beside a busy service.
pub fn hazard(device: &Device, name: &'static str) -> Result<Sampler> {
    ensure!(!device.is_simulator(), Skipped("it needs a GPU".into()));
    let device = device.clone();
    let driver = Driver::open()?;
    Ok(by_rounds(move |tally| {
        let (took, longest_call) = beside_service(&device, &driver, name).context(name)?;
        tally.note("ms", took.as_secs_f64() * 1e3);
        tally.note("longest_call_ms", longest_call.as_secs_f64() * 1e3);
        tally.took += took;
        Ok(())
    }))
}

/// How long a foreign operation takes beside a busy service, and the longest that a call took meanwhile.
fn beside_service(device: &Device, driver: &Driver, name: &str) -> Result<(Duration, Duration)> {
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
