//! The raw layer.

use std::time::Duration;

use anyhow::Result;
use dwell::{Device, Module};
use dwell_gpu::raw::{Receiver, Sender};
use dwell_tests::services::raw::{Adder, POISON};

use crate::rig::{Rig, Test, assert_says, exclusive, leased};

pub const TESTS: &[Test] = crate::tests![
    raw_rings_carry_every_value_across_handoffs,
    a_raw_kernel_answers_flags_and_obeys_pause_upgrade_and_stop,
    no_lease_runs_after_a_stop_that_races_with_its_launch,
    a_panic_in_a_raw_kernel_ends_the_wait,
];

fn raw_rings_carry_every_value_across_handoffs(rig: &Rig) -> Result<()> {
    let device = if rig.device.is_simulator() { Device::strict_simulator(3)? } else { rig.device.clone() };
    let adder = device.start_with::<Adder>(leased(100))?;
    let count = rig.rounds(3000, 400_000);
    let value = |i: u64| std::array::from_fn(|byte| ((i * 31 + byte as u64) % 251) as u8);
    let mut sender = Sender::default();
    let mut receiver = Receiver::default();
    let mut sent = 0;
    let mut sum = 0;
    for i in 0..count {
        let totals = adder.wait_for(|shared| {
            while sent < count && sender.try_send(&shared.requests, value(sent)).is_ok() {
                sent += 1;
            }
            receiver.try_receive(&shared.replies)
        })?;
        sum += value(i).map(u64::from).iter().sum::<u64>();
        assert_eq!(totals, [i + 1, sum]);
    }
    assert!(adder.stats().leases > 10);
    Ok(())
}

fn a_raw_kernel_answers_flags_and_obeys_pause_upgrade_and_stop(rig: &Rig) -> Result<()> {
    for options in [exclusive(), leased(0).park_after(Some(Duration::ZERO))] {
        let adder = rig.device.start_with::<Adder>(options)?;
        let handshake = |number| {
            adder.shared().asked.set(number);
            adder.wait_for(|shared| (shared.answered.get() == number).then_some(()))
        };
        (1..200).try_for_each(handshake)?;
        adder.pause()?;
        adder.set_timeout(Duration::from_millis(30));
        assert_says(handshake(200), &["kernel `Adder`", "30ms"]);
        adder.set_timeout(Duration::from_secs(10));
        adder.resume()?;
        adder.upgrade(&Module::of::<Adder>())?;
        handshake(201)?;
        adder.stop()?;
        assert_says(handshake(202), &["`Adder` has been stopped"]);
    }
    Ok(())
}

/// With leases of no length, the keeper is often inside a launch. Every lease that starts answers the flag once.
fn no_lease_runs_after_a_stop_that_races_with_its_launch(rig: &Rig) -> Result<()> {
    for round in 0..rig.rounds(50, 300) {
        let adder = rig.device.start_with::<Adder>(leased(0))?;
        std::thread::sleep(Duration::from_micros(round % 50 * 10));
        adder.stop()?;
        adder.shared().asked.set(1);
        std::thread::sleep(Duration::from_millis(1));
        assert_eq!(adder.shared().answered.get(), 0, "in round {round}");
    }
    Ok(())
}

fn a_panic_in_a_raw_kernel_ends_the_wait(rig: &Rig) -> Result<()> {
    let adder = rig.device.start::<Adder>()?;
    assert_eq!(Sender::default().try_send(&adder.shared().requests, POISON), Ok(()));
    assert_says(adder.wait_for(|_| None::<()>), &["`Adder::run` panicked", "poisoned"]);
    Ok(())
}
