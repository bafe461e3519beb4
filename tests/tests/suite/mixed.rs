//! Everything at once, for three minutes in a soak.

use std::time::{Duration, Instant};

use anyhow::Result;
use dwell::{Module, Options, Overflow, Profile};
use dwell_tests::foreign::Driver;
use dwell_tests::services::counter::{Counter, NextCounter};
use dwell_tests::services::stream::{Stream, scrambled, tick};
use dwell_tests::services::team::Team;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::rig::{Rig, Test, on_threads, under_load};
use crate::sequences;

/// The simulator has too few blocks for all these services.
pub const GPU_TESTS: &[Test] = crate::tests![soak_mixed_work_loses_nothing];

/// Repeats `work` with a rising number until the time is up, and sums the requests that it reports.
fn repeat(until: Instant, mut work: impl FnMut(u64) -> Result<u64>) -> Result<u64> {
    (0..).take_while(|_| Instant::now() < until).map(&mut work).sum()
}

fn soak_mixed_work_loses_nothing(rig: &Rig) -> Result<()> {
    let device = &rig.device;
    let seconds = if rig.soak { 180 } else { 3 };
    let team = rig.device.start_with::<Team>(Options::new().workers(40).profile(Profile::Timeline))?;
    let counter = device.start::<Counter>()?;
    let stream = device.start::<Stream>()?;
    let until = Instant::now() + Duration::from_secs(seconds);
    let upgrade = |round| {
        counter.upgrade(&if round % 2 == 0 { Module::of::<NextCounter>() } else { Module::of::<Counter>() })?;
        counter.pause().and(counter.resume())?;
        std::thread::sleep(Duration::from_millis(100));
        Ok(0)
    };
    let counts = on_threads(7, |role| match role {
        0 => under_load(&counter, drop, || repeat(until, upgrade)).map(|_| counter.stats().requests),
        1 => {
            let (ledger, mut model) = rig.ledger(Options::new())?;
            repeat(until, |round| {
                assert_eq!(ledger.step(round as u32, 7)?, model.step(round as u32, 7));
                Ok(1)
            })
        }
        2 => {
            let mut events = stream.events(Overflow::Wait)?;
            let client = stream.clone();
            repeat(until, |round| {
                client.emit(99)?;
                (100 * round..100 * (round + 1))
                    .try_for_each(|i| events.receive().map(|e| assert_eq!(e.value, tick(i))))?;
                assert!(
                    client.map().scramble(round..round + 1000)?.into_iter().eq((round..round + 1000).map(scrambled))
                );
                Ok(1001)
            })
        }
        3 => {
            let team = team.clone();
            let cells = rig.cells(4000)?;
            repeat(until, |round| {
                assert_eq!(team.pairs(&cells, 50, round as u32)?, 0);
                assert_eq!(team.relay(20, |values| Ok(values.map(|value| value + 1)))?, [20; 9]);
                Ok(2)
            })
        }
        4 => {
            let team = team.clone();
            let mut histories = [0u64; 80];
            repeat(until, |round| {
                let history = &mut histories[round as usize % 80];
                *history = history.wrapping_mul(31).wrapping_add(round);
                assert_eq!(team.note(round % 80, round)?[0], *history);
                Ok(1)
            })
        }
        5 => {
            let mut runner = TestRunner::deterministic();
            repeat(until, |_| {
                let steps = sequences::steps().new_tree(&mut runner).expect("nothing is filtered").current();
                Ok(sequences::play(rig, Some(2000), &steps)? as u64)
            })
        }
        _ => repeat(until, |_| {
            let driver = Driver::open()?;
            ["free", "module-load"].into_iter().try_for_each(|hazard| driver.prepare(hazard)?())?;
            std::thread::sleep(Duration::from_millis(50));
            Ok(1)
        }),
    })?;
    assert!(counts.iter().all(|&count| count > 0), "{counts:?}");
    rig.report(format_args!(
        "in {seconds} s, calls, hand-offs, streams, flows, keys, faults and frees were right: {counts:?}"
    ));
    Ok(())
}
