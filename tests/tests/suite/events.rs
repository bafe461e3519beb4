//! Events.

use std::time::Duration;

use anyhow::Result;
use dwell::{Device, Overflow};
use dwell_tests::services::stream::{Stream, tick};

use crate::rig::{Rig, Test, assert_says, eventually, leased};

pub const TESTS: &[Test] = crate::tests![
    soak_events_arrive_complete_and_in_order_at_a_slow_receiver,
    events_that_find_no_room_are_counted_and_leave_a_gap,
    a_receiver_that_stalls_cannot_hang_the_service,
];

/// How many of the test's events the ring holds.
const CAPACITY: u64 = 16384 / 3;

fn soak_events_arrive_complete_and_in_order_at_a_slow_receiver(rig: &Rig) -> Result<()> {
    let device = if rig.device.is_simulator() { Device::strict_simulator(4)? } else { rig.device.clone() };
    // Enough for the tags to wrap on a GPU.
    let stream = device.start_with::<Stream>(leased(200))?;
    let at_least = rig.rounds(100_000, 40_000_000);
    let mut receiver = stream.events(Overflow::Wait)?;
    let mut rng = fastrand::Rng::with_seed(6);
    let mut sequence = 0;
    while sequence < at_least {
        let counts = [0, rng.u64(..100), rng.u64(..4 * CAPACITY)];
        let tickets = counts.map(|more| stream.request().emit(more).submit());
        for _ in 0..counts.iter().sum::<u64>() + 3 {
            if rng.u16(..3000) == 0 {
                std::thread::sleep(Duration::from_micros(500));
            }
            let event = receiver.receive()?;
            assert_eq!((event.sequence, event.value), (sequence, tick(sequence)));
            sequence += 1;
        }
        tickets.into_iter().try_for_each(|ticket| ticket?.wait())?;
    }
    assert_eq!((receiver.lost(), receiver.try_receive()?), (0, None));
    assert!(stream.stats().leases > 5);
    rig.report(format_args!("{sequence} events came in order over {} leases", stream.stats().leases));
    Ok(())
}

fn events_that_find_no_room_are_counted_and_leave_a_gap(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    stream.emit(9999)?;
    let mut receiver = stream.events(Overflow::Lose)?;
    assert_says(stream.events(Overflow::Lose), &["already have a receiver"]);
    stream.emit(0)?;
    eventually("the losses are counted", || receiver.lost() == 10_001 - CAPACITY)?;
    (0..CAPACITY).try_for_each(|sequence| receiver.receive().map(|event| assert_eq!(event.sequence, sequence)))?;

    stream.emit(0)?;
    stream.pause()?;
    eventually("it has left", || !stream.stats().resident)?;
    stream.stop()?;
    drop(receiver);
    let mut receiver = stream.events(Overflow::Wait)?;
    assert_eq!(receiver.receive().map(|event| (event.sequence, event.value))?, (10_001, tick(10_001)));
    assert_says(receiver.receive(), &["has been stopped"]);
    Ok(())
}

fn a_receiver_that_stalls_cannot_hang_the_service(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    let impatient = stream.clone();
    impatient.set_timeout(Duration::from_millis(100));
    let receiver = impatient.events(Overflow::Wait)?;
    (0..200).try_for_each(|_| stream.emit(99))?;
    eventually("the losses are counted", || receiver.lost() == 20_000 - CAPACITY)?;

    let stream = rig.device.start::<Stream>()?;
    stream.set_timeout(Duration::MAX);
    let mut receiver = stream.events(Overflow::Wait)?;
    let ticket = stream.request().emit(2 * CAPACITY).submit()?;
    receiver.receive()?;
    assert!(!ticket.is_ready());
    Ok(stream.stop()?)
}
