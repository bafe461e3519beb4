//! A panic on the device is an error on the host, and nothing else is harmed.

use anyhow::{Result, bail};
use dwell::Error;
use dwell_tests::services::counter::Counter;
use dwell_tests::services::unruly::{Stillborn, Unruly};

use crate::rig::{Rig, Test, assert_says, eventually, leased, under_load};

pub const TESTS: &[Test] = crate::tests![
    a_panic_in_any_lanes_ends_only_that_service,
    an_index_out_of_bounds_names_the_handlers_line,
    a_panic_after_an_early_reply_fails_the_next_call,
    a_panic_in_init_fails_the_start,
    on_chip_memory_can_be_filled_to_the_devices_limit_and_no_further,
];

fn a_panic_in_any_lanes_ends_only_that_service(rig: &Rig) -> Result<()> {
    under_load(&rig.device.start::<Counter>()?, drop, || {
        for (first, last) in [(0, 0), (5, 5), (127, 127), (0, 31), (32, 63), (0, 127)] {
            let unruly = rig.device.start::<Unruly>()?;
            assert_eq!(unruly.fail_in(200, 200)?, 128);
            let other = unruly.clone();
            let Err(Error::Panicked(panic)) = unruly.fail_in(first, last) else { bail!("it did not panic") };
            assert!((first..=last).contains(&panic.lane), "{panic}");
            assert_eq!((panic.method, &*panic.message), ("fail_in", "this lane was told to fail"));
            assert_says(other.get(0), &["`Unruly::fail_in` panicked"]);
            assert_says(unruly.stop(), &["`Unruly::fail_in` panicked"]);
            eventually("its block has left", || !unruly.stats().resident)?;
        }
        Ok(())
    })
}

fn an_index_out_of_bounds_names_the_handlers_line(rig: &Rig) -> Result<()> {
    let source = include_str!("../../src/services/unruly.rs");
    let line = 1 + source.lines().take_while(|line| !line.contains("self.table.get(index")).count();
    assert_says(rig.device.start::<Unruly>()?.get(128), &[&format!("unruly.rs:{line}: index out of bounds")]);
    Ok(())
}

fn a_panic_after_an_early_reply_fails_the_next_call(rig: &Rig) -> Result<()> {
    let unruly = rig.device.start::<Unruly>()?;
    assert_eq!(unruly.fail_after_reply()?, 7);
    assert_says(unruly.get(0), &["`Unruly::fail_after_reply` panicked"]);
    Ok(())
}

fn a_panic_in_init_fails_the_start(rig: &Rig) -> Result<()> {
    assert_says(rig.device.start::<Stillborn>(), &["`Stillborn::init` panicked", "no state today"]);
    Ok(())
}

fn on_chip_memory_can_be_filled_to_the_devices_limit_and_no_further(rig: &Rig) -> Result<()> {
    let spare = rig.device.spare_on_chip::<Unruly>();
    assert_says(rig.device.start_with::<Unruly>(leased(500).spare_on_chip(spare + 1)), &["`Unruly` needs", "allows"]);
    for excess in [1, 1 << 32, u64::MAX] {
        let unruly = rig.device.start_with::<Unruly>(leased(500).spare_on_chip(spare))?;
        unruly.take(spare as u64)?;
        let leases = unruly.stats().leases;
        eventually("it has handed over", || unruly.stats().leases > leases + 1)?;
        assert_eq!(unruly.taken()? as usize, spare);
        assert_says(unruly.take(excess), &["out of on-chip memory", "spare_on_chip"]);
    }
    Ok(())
}
