//! A panic on the device is an error on the host, and nothing else is harmed.

use std::time::Duration;

use anyhow::{Result, bail};
use dwell::{Device, Error, Options, Overflow, Ticket};
use dwell_tests::services::counter::Counter;
use dwell_tests::services::stream::Stream;
use dwell_tests::services::unruly::{Stillborn, Unruly};
use dwell_tests::services::witness::{Flaw, Witness, half};

use crate::processes::{self, Role};
use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased, line_of, on_threads, under_load};

pub const TESTS: &[Test] = crate::tests![
    a_panic_in_any_lanes_ends_only_that_service,
    an_index_out_of_bounds_names_the_handlers_line,
    a_panic_after_an_early_reply_fails_the_next_call,
    a_panic_in_init_fails_the_start,
    on_chip_memory_can_be_filled_to_the_devices_limit_and_no_further,
    a_handlers_own_error_comes_back_and_the_service_goes_on,
    a_panic_fails_the_requests_behind_it_and_a_restart_begins_afresh,
    soak_panics_leave_a_second_service_answering,
];

pub const GPU_TESTS: &[Test] = crate::tests![an_illegal_address_reaches_every_waiter];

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
    let line = line_of("unruly", "self.table.get(index");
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

fn a_handlers_own_error_comes_back_and_the_service_goes_on(rig: &Rig) -> Result<()> {
    let witness = rig.device.start::<Witness>()?;
    let inputs = [8, 7, 5000];
    assert_eq!(inputs.map(half), [Ok(4), Err(Flaw::Odd), Err(Flaw::Huge)]);
    for x in inputs {
        let ticket = witness.request().halve(x).submit()?;
        let replies = [witness.halve(x)?, witness.halve_in_flow(x)?, witness.halve_on_worker(x)?, ticket.wait()?];
        assert_eq!(replies, [half(x); 4]);
    }
    assert_eq!([witness.map().halve(inputs)?, witness.map().halve_in_lane(inputs)?], [inputs.map(half); 2]);
    let mut chunked = [Vec::new(), Vec::new()];
    witness.map_chunks().halve(inputs, |replies| chunked[0].extend_from_slice(replies))?;
    witness.map_chunks().halve_in_lane(inputs, |replies| chunked[1].extend_from_slice(replies))?;
    assert_eq!(chunked, [inputs.map(half); 2]);
    Ok(())
}

fn a_panic_fails_the_requests_behind_it_and_a_restart_begins_afresh(rig: &Rig) -> Result<()> {
    let unruly = rig.device.start_with::<Unruly>(Options::new().spare_on_chip(64))?;
    unruly.take(64)?;
    unruly.pause()?;
    let [before, failing, after] = [3, 500, 4].map(|index| unruly.request().get(index).submit());
    unruly.resume()?;
    eventually("it has left", || unruly.stats().requests == 4 && unruly.resume().is_err() && !unruly.stats().resident)?;
    assert_eq!(before?.wait()?, 3);
    let errors = [failing?.wait(), after?.wait(), unruly.get(0)].map(Result::unwrap_err);
    assert_eq!(errors.each_ref().map(Error::never_ran), [false, true, true], "{errors:?}");

    let again = unruly.restart()?;
    assert_eq!((again.taken()?, again.take(64)?, again.get(5)?), (0, (), 5));
    assert_says(unruly.get(5), &["panicked", "never ran"]);
    Ok(())
}

fn soak_panics_leave_a_second_service_answering(rig: &Rig) -> Result<()> {
    let counter = rig.device.start::<Counter>()?;
    let panics = rig.rounds(24, 1000);
    under_load(&counter, drop, || {
        let mut witness = rig.device.start::<Witness>()?;
        for round in 0..panics {
            let lane = fastrand::u32(..64);
            let (first, last) = [(lane, lane), (lane / 32 * 32, lane / 32 * 32 + 31), (0, 63)][round as usize % 3];
            let (outcome, expected) = match round % 2 {
                0 => (witness.fail_in_child(first, last), ("fail_in_child", Some("stumble"), 2, "it stumbled")),
                _ => (witness.fail_at_barrier(first, last), ("fail_at_barrier", None, 0, ".unwrap())")),
            };
            let Err(Error::Panicked(panic)) = outcome else { bail!("it gave {outcome:?}") };
            let (method, child, block, source) = expected;
            assert_eq!((panic.method, panic.child.as_deref(), panic.block), (method, child, block), "{panic}");
            let place = (first..=last).contains(&panic.lane) && panic.line as usize == line_of("witness", source);
            assert!(place && panic.message.contains(if child.is_some() { source } else { "`None`" }), "{panic}");
            witness = witness.restart()?;
        }
        Ok(())
    })?;
    rig.report(format_args!(
        "{panics} panics were reported while another service answered {} calls",
        counter.next()?[0]
    ));
    Ok(())
}

pub const ROLES: &[Role] = crate::tests![kill_the_context];

fn kill_the_context() -> Result<()> {
    let device = Device::best()?;
    let patient = |options: Options| options.timeout(Duration::from_secs(600));
    let witness = device.start::<Witness>()?;
    let busy = device.start_with::<Counter>(patient(exclusive()))?;
    let paused = device.start_with::<Counter>(patient(Options::new()))?;
    let parked = device.start_with::<Stream>(patient(Options::new().park_after(Some(Duration::ZERO))))?;
    paused.pause()?;
    // Every timeout is longer than the test's deadline.
    witness.set_timeout(Duration::from_secs(600));
    let errors = on_threads(6, |waiter| {
        Ok(match waiter {
            0 => std::iter::repeat_with(|| busy.next()).find_map(Result::err),
            1 => paused.clone().next().err(),
            2 => futures::executor::block_on(paused.clone().request().next().reply()).err(),
            3 => paused.clone().request().next().submit().and_then(Ticket::wait).err(),
            4 => parked.events(Overflow::Lose)?.receive().err(),
            _ => {
                std::thread::sleep(Duration::from_millis(200));
                // The reply may leave before the fault lands.
                std::iter::repeat_with(|| witness.write_to(16)).find_map(Result::err)
            }
        })
    })?;
    for error in errors.into_iter().chain([device.zeroed::<u8>(1).err(), witness.restart().err()]) {
        assert!(matches!(error, Some(Error::DeviceLost { code: 700, .. })), "{error:?}");
        assert_says(error.map_or(Ok(()), Err), &["CUDA_ERROR_ILLEGAL_ADDRESS", "new process"]);
    }
    Ok(())
}

fn an_illegal_address_reaches_every_waiter(rig: &Rig) -> Result<()> {
    processes::errors_of(&mut processes::copy(rig, "kill_the_context")?)?;
    assert_eq!(rig.device.start::<Counter>()?.next()?, [1, 1, 1]);
    Ok(())
}
