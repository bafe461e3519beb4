//! Choosing a device, and starting and stopping services.

use std::time::Duration;

use anyhow::{Result, ensure};
use dwell::{Device, Error, Options};
use dwell_tests::services::counter::Counter;
use dwell_tests::services::unruly::Unruly;

use crate::rig::{Rig, Test, assert_says, eventually, exclusive, under_load};

pub const TESTS: &[Test] = crate::tests![
    a_stop_ends_every_client,
    neither_drop_nor_stop_hangs_on_a_handler_that_overruns,
    services_share_a_device_up_to_its_limit,
    soak_start_and_stop_leak_nothing,
    a_device_is_what_its_name_says_or_an_error,
    a_simulator_has_the_on_chip_memory_of_the_gpu_that_it_imitates,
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
    let counter = rig.device.start::<Counter>()?;
    let unruly = rig.device.start::<Unruly>()?;
    let mut out = rig.device.zeroed(1)?;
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
    let before = rig.footprint()?;
    let count = rig.rounds(1000, 1000);
    cycles(count)?;
    // A stopped service's mailbox is pooled a moment later, so the pool may gain a few. A leak of a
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

fn a_device_is_what_its_name_says_or_an_error(_: &Rig) -> Result<()> {
    assert!("sim".parse::<Device>()?.is_simulator());
    assert_says("cuda:999".parse::<Device>(), &["no CUDA device"]);
    for name in ["gpu", "cuda:", "cuda:-1", "sim:voodoo", "strict:t4", ""] {
        assert_says(name.parse::<Device>(), &["names no device", "`cuda:N`"]);
    }
    Ok(())
}

fn a_simulator_has_the_on_chip_memory_of_the_gpu_that_it_imitates(_: &Rig) -> Result<()> {
    let options = Options::new().spare_on_chip(90 << 10);
    for name in ["sim:t4", "strict:3:sm_75"] {
        assert_says(
            name.parse::<Device>()?.start_with::<Counter>(options.clone()),
            &["`Counter` needs", "65536", "sm_75"],
        );
    }
    assert_eq!("sim:A10".parse::<Device>()?.start_with::<Counter>(options)?.next()?, [1, 1, 1]);
    Ok(())
}
