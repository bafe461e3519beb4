//! State and requests survive every way of leaving the device.

use std::time::{Duration, Instant};

use anyhow::Result;
use dwell::Options;
use dwell_tests::services::counter::Counter;

use crate::rig::{Rig, Test, eventually, exclusive, leased, on_threads, under_load};

pub const TESTS: &[Test] = crate::tests![
    soak_handoffs_keep_a_full_chip_of_changing_state,
    even_a_lease_of_no_length_serves_every_client,
    an_idle_service_parks_and_the_next_call_wakes_it,
    soak_parking_loses_no_wake_up,
    a_paused_service_holds_its_calls_until_resumed,
    an_exclusive_service_stays_until_dwell_itself_needs_the_device,
];

fn soak_handoffs_keep_a_full_chip_of_changing_state(rig: &Rig) -> Result<()> {
    let (ledger, mut model) = rig.ledger(leased(60))?;
    let handoffs = rig.rounds(300, 100_000);
    let mut rng = fastrand::Rng::with_seed(5);
    let mut steps = 0;
    while ledger.stats().leases <= handoffs {
        // Some leases change one half only, or nothing, and so save less.
        let [low, high] = [(); 2].map(|()| if rng.bool() { rng.u32(..) } else { 0 });
        assert_eq!(ledger.step(low, high)?, model.step(low, high));
        steps += 1;
    }
    rig.report(format_args!("{steps} checksums were right, over {handoffs} hand-offs"));
    Ok(())
}

fn even_a_lease_of_no_length_serves_every_client(rig: &Rig) -> Result<()> {
    let counter = rig.device.start_with::<Counter>(leased(0).park_after(Some(Duration::ZERO)))?;
    on_threads(3, |_| {
        let client = counter.clone();
        (0..100).try_for_each(|_| Ok(client.next().map(drop)?))
    })?;
    assert_eq!(counter.next()?, [301, 301, 1]);
    Ok(())
}

fn an_idle_service_parks_and_the_next_call_wakes_it(rig: &Rig) -> Result<()> {
    let counter = rig.device.start_with::<Counter>(Options::new().park_after(Some(Duration::from_millis(5))))?;
    for call in 1..=3 {
        assert_eq!(counter.next()?, [call, call, 1]);
        eventually("it has parked", || counter.stats().parks >= call && !counter.stats().resident)?;
        eventually("dwell's threads sleep", || {
            let before = (wake_ups(), counter.stats().leases);
            std::thread::sleep(Duration::from_millis(50));
            before == (wake_ups(), counter.stats().leases)
        })?;
    }
    Ok(())
}

/// What the system says of the work that dwell's threads have done.
fn wake_ups() -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").expect("Linux has it").flatten();
    let statuses = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("status")).ok());
    let own: Vec<_> = statuses.filter(|status| status.contains("dwell-")).collect();
    assert!(!own.is_empty());
    own.iter()
        .flat_map(|status| status.lines())
        .filter(|line| line.contains("ctxt_switches"))
        .map(String::from)
        .collect()
}

fn soak_parking_loses_no_wake_up(rig: &Rig) -> Result<()> {
    let services = if rig.device.is_simulator() { 1 } else { 4 };
    let calls = rig.rounds(3000, 1_000_000);
    let options = leased(20).park_after(Some(Duration::from_micros(20)));
    let parks = on_threads(services, |seed| {
        let counter = rig.device.start_with::<Counter>(options.clone())?;
        let mut rng = fastrand::Rng::with_seed(seed);
        // The gap follows the moment of parking: it grows after a call that came before, and shrinks otherwise.
        let mut gap = 100;
        let mut parks = 0;
        for call in 1..=calls / services {
            let until = Instant::now() + Duration::from_micros(rng.u64(gap / 2..=gap));
            while Instant::now() < until {
                std::thread::yield_now();
            }
            assert_eq!(counter.next()?, [call, call, 1]);
            let before = std::mem::replace(&mut parks, counter.stats().parks);
            gap = if parks > before { gap - gap / 16 } else { (gap + gap / 16 + 1).min(5000) };
        }
        Ok(parks)
    })?;
    let parks: u64 = parks.iter().sum();
    assert!(parks > calls / 10, "only {parks} of {calls} calls met a parked service");
    rig.report(format_args!("{calls} calls raced with {parks} parkings"));
    Ok(())
}

fn a_paused_service_holds_its_calls_until_resumed(rig: &Rig) -> Result<()> {
    for options in [Options::new(), exclusive()] {
        let counter = rig.device.start_with::<Counter>(options)?;
        counter.next()?;
        counter.pause()?;
        std::thread::scope(|scope| {
            let call = scope.spawn(|| counter.next());
            std::thread::sleep(Duration::from_millis(50));
            assert!(!call.is_finished() && !counter.stats().resident);
            counter.resume()?;
            assert_eq!(call.join().expect("it does not panic")?, [2, 2, 1]);
            anyhow::Ok(())
        })?;
        under_load(&counter, drop, || {
            (0..100).try_for_each(|_| Ok(counter.pause().and_then(|()| counter.resume())?))
        })?;
    }
    Ok(())
}

fn an_exclusive_service_stays_until_dwell_itself_needs_the_device(rig: &Rig) -> Result<()> {
    let counter = rig.device.start_with::<Counter>(exclusive().park_after(Some(Duration::ZERO)))?;
    eventually("it keeps one lease", || {
        let leases = counter.stats().leases;
        std::thread::sleep(Duration::from_millis(50));
        counter.stats().leases == leases && counter.stats().resident
    })?;
    under_load(&counter, drop, || {
        for i in 0..20u32 {
            assert_eq!(rig.device.upload(&vec![i; 1 << 20])?.to_vec()?[777], i);
            assert_eq!(rig.device.start_with::<Counter>(exclusive())?.next()?, [1, 1, 1]);
        }
        Ok(())
    })
}
