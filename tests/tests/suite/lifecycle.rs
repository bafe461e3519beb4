//! Starting, stopping and exiting.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use dwell::{Device, Error, Module, Options};
use dwell_tests::services::counter::{Counter, NextCounter};
use dwell_tests::services::unruly::Unruly;

use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased, under_load};

pub const TESTS: &[Test] = crate::tests![
    a_stop_ends_every_client,
    neither_drop_nor_stop_hangs_on_a_handler_that_overruns,
    services_share_a_device_up_to_its_limit,
    soak_start_and_stop_leak_nothing,
    a_process_exits_with_live_services,
    launch_blocking_works_with_a_warning,
    a_device_is_what_its_name_says_or_an_error,
];

fn a_stop_ends_every_client(rig: &Rig) -> Result<()> {
    for options in [Options::new(), exclusive()] {
        let counter = rig.device.start_with::<Counter>(options)?;
        let other = counter.clone();
        std::thread::scope(|scope| {
            let caller = scope.spawn(|| std::iter::repeat_with(|| other.next()).find_map(Result::err));
            counter.stop()?;
            assert!(matches!(caller.join().expect("it does not panic"), Some(Error::Stopped { .. })));
            anyhow::Ok(())
        })?;
        assert_says(counter.next(), &["`Counter` has been stopped"]);
        counter.stop()?;
    }
    Ok(())
}

fn neither_drop_nor_stop_hangs_on_a_handler_that_overruns(rig: &Rig) -> Result<()> {
    let (counter, unruly, mut out) =
        (rig.device.start::<Counter>()?, rig.device.start::<Unruly>()?, rig.device.zeroed(1)?);
    under_load(&counter, drop, || {
        let spare = rig.device.zeroed::<u8>(1 << 24)?;
        unruly.set_timeout(Duration::from_millis(300));
        assert_says(unruly.dawdle(3000, &mut out), &["`Unruly::dawdle` did not finish within 300ms"]);
        assert_says(unruly.stop(), &["stopping service `Unruly` did not finish"]);
        drop((unruly, spare));
        // The handler still has the buffer, so neither drop can have waited for it.
        assert!(matches!(out.to_vec(), Err(Error::BufferBusy { .. })));
        eventually("the handler has ended", || out.to_vec().is_ok_and(|out| out == [3000]))
    })
}

fn services_share_a_device_up_to_its_limit(rig: &Rig) -> Result<()> {
    let mut counters = Vec::new();
    let refusal = loop {
        match rig.device.start::<Counter>() {
            Ok(counter) => counters.push(counter),
            refusal => break refusal,
        }
    };
    assert!(counters.len() >= 4);
    assert_says(refusal, &["`Counter` does not fit", &format!("{} services", counters.len())]);
    for call in 1..=5 {
        counters.iter().try_for_each(|counter| counter.next().map(|reply| assert_eq!(reply, [call, call, 1])))?;
    }
    counters[0].stop()?;
    assert_eq!(rig.device.start::<Counter>()?.next()?, [1, 1, 1]);
    Ok(counters.iter().try_for_each(|counter| counter.stop())?)
}

fn soak_start_and_stop_leak_nothing(rig: &Rig) -> Result<()> {
    let cycles = |count| {
        (0..count).try_for_each(|i: u64| {
            let counter = rig.device.start::<Counter>()?;
            assert_eq!(counter.next()?, [1, 1, 1]);
            if i.is_multiple_of(2) { counter.stop() } else { Ok(()) }
        })
    };
    cycles(50)?;
    let (before, count) = (rig.footprint()?, rig.rounds(1000, 1000));
    cycles(count)?;
    // A stopped service's berth is pooled a moment later, so the pool may gain a few. A leak of a
    // mailbox would take a megabyte for each cycle.
    let growth = || rig.footprint().map(|now| std::array::from_fn::<_, 4, _>(|i| now[i] - before[i]));
    let flat = eventually("the footprint is back", || {
        growth().is_ok_and(|g| g[0] <= 4 && g[1] <= 4 && g[2].max(g[3]) <= 12 << 10)
    });
    let growth = format!("threads, files, host KiB and device KiB grew by {:?} in {count} cycles", growth()?);
    ensure!(flat.is_ok(), growth);
    rig.report(growth);
    Ok(())
}

/// Set for a copy of this program that plays a part instead of running tests.
pub const ROLE: &str = "DWELL_TEST_ROLE";

pub fn play(role: &str) -> Result<()> {
    let device = Device::best()?;
    let counters = [device.start_with::<Counter>(leased(2000))?, device.start_with::<Counter>(exclusive())?];
    for counter in &counters {
        (1..=500).try_for_each(|call| counter.next().map(|reply| assert_eq!(reply, [call, call, 1])))?;
    }
    if role == "exit" {
        std::mem::forget(device.start_with::<Counter>(leased(600_000_000).park_after(None))?);
        std::thread::spawn(move || while counters[0].next().is_ok() {});
        std::process::exit(42);
    }
    for counter in &counters {
        counter.upgrade(&Module::of::<NextCounter>())?;
        assert_eq!(counter.next()?, [501, 501, 2]);
        counter.stop()?;
    }
    Ok(())
}

pub fn copy(rig: &Rig, role: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env(ROLE, role);
    if rig.device.is_simulator() {
        command.env("DWELL_DEVICE", "sim");
    }
    Ok(command)
}

fn a_process_exits_with_live_services(rig: &Rig) -> Result<()> {
    // Two of its services would never leave within the test's deadline.
    assert_eq!(copy(rig, "exit")?.status()?.code(), Some(42));
    Ok(())
}

fn launch_blocking_works_with_a_warning(rig: &Rig) -> Result<()> {
    let output = copy(rig, "serve")?.env("CUDA_LAUNCH_BLOCKING", "1").output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    assert_eq!(errors.contains("warning: CUDA_LAUNCH_BLOCKING=1"), !rig.device.is_simulator(), "{errors}");
    Ok(())
}

fn a_device_is_what_its_name_says_or_an_error(_: &Rig) -> Result<()> {
    assert!("sim".parse::<Device>()?.is_simulator());
    assert_says("cuda:999".parse::<Device>(), &["no CUDA device"]);
    for name in ["gpu", "cuda:", "cuda:-1", ""] {
        assert_says(name.parse::<Device>(), &["names no device", "`cuda:N`"]);
    }
    Ok(())
}
