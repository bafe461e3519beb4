//! Slow work in one place holds up no caller in another.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use dwell::{Device, Module};
use dwell_tests::services::astray::Astray;
use dwell_tests::services::counter::{Counter, NextCounter};
use dwell_tests::services::gated::{Gated, GatedTeam};
use dwell_tests::services::timed::BusyWorkers;

use crate::processes::{self, Role};
use crate::rig::{Gate, Rig, Test, assert_says, eventually, exclusive, leased, on_threads};

pub const TESTS: &[Test] = crate::tests![
    a_slow_keyed_request_holds_up_only_its_own_worker,
    a_client_that_keeps_every_place_for_flows_busy_starves_no_other,
    a_drop_start_or_upgrade_beside_a_slow_handler_stalls_no_other_service,
    dropping_buffers_costs_no_leases,
    copies_do_not_starve_an_exclusive_service,
    a_caller_can_give_up_on_a_copy,
];

pub const GPU_TESTS: &[Test] = crate::tests![more_services_than_hardware_queues_get_a_warning_whose_advice_works];

pub const ROLES: &[Role] = crate::tests![start_twelve_services];

/// Repeats `call` for as long as many default leases would last.
fn keep_calling(mut call: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(300) {
        call()?;
    }
    call()
}

fn a_slow_keyed_request_holds_up_only_its_own_worker(rig: &Rig) -> Result<()> {
    let team = rig.device.start::<GatedTeam>()?;
    let gate = Gate::new(&rig.device)?;
    let slow = team.request().wait_on_worker(0, &gate.cells).submit()?;
    gate.await_arrival()?;
    keep_calling(|| {
        assert_eq!((team.double(4)?, team.double_on_worker(1, 5)?), (8, 10));
        Ok(())
    })?;
    assert!(!slow.is_ready());
    let leases = team.stats().leases;
    drop(gate);
    slow.wait()?;
    eventually("leases end again", || team.double(0).is_ok() && team.stats().leases > leases + 2)
}

/// The greedy client frees a place by taking a reply, and has its next request ready for it.
fn a_client_that_keeps_every_place_for_flows_busy_starves_no_other(rig: &Rig) -> Result<()> {
    let modest = rig.device.start::<BusyWorkers>()?;
    let greedy = modest.clone();
    let is_done = AtomicBool::new(false);
    let sent = AtomicU64::new(0);
    let submit_without_pause = || {
        let mut tickets = VecDeque::new();
        while !is_done.load(Relaxed) {
            tickets.push_front(greedy.request().work(0, 2000).submit()?);
            tickets.truncate(64);
            sent.fetch_add(1, Relaxed);
        }
        Ok(())
    };
    let count_overtakers = |_| {
        std::thread::sleep(Duration::from_millis(20));
        let before = sent.load(Relaxed);
        modest.work(0, 0).map(|_| sent.load(Relaxed) - before)
    };
    let call_now_and_then = || {
        let counts = (0..21).map(count_overtakers).collect::<Result<Vec<_>, _>>();
        is_done.store(true, Relaxed);
        let mut counts = counts?;
        counts.sort_unstable();
        // The median, since the system may hold this thread back now and then.
        assert!(counts[10] < 32, "so many requests were sent during each of its calls: {counts:?}");
        Ok(())
    };
    on_threads(2, |thread| if thread == 0 { submit_without_pause() } else { call_now_and_then() }).map(drop)
}

fn a_drop_start_or_upgrade_beside_a_slow_handler_stalls_no_other_service(rig: &Rig) -> Result<()> {
    let device = &rig.device;
    let [bystander, upgraded] = [device.start::<Counter>()?, device.start::<Counter>()?];
    let gated = device.start::<Gated>()?;
    // Its memory is too large for the pool, so it is freed.
    let free = || device.zeroed::<u8>(300 << 20).map(drop);
    let start = || device.start::<Counter>()?.stop();
    let upgrade = || upgraded.upgrade(&Module::of::<NextCounter>());
    let operations: [&(dyn Fn() -> dwell::Result<()> + Sync); 3] = [&free, &start, &upgrade];
    for operation in operations {
        std::thread::scope(|scope| {
            let gate = Gate::new(device)?;
            let slow = gated.request().wait(&gate.cells).submit()?;
            gate.await_arrival()?;
            let operation = scope.spawn(operation);
            keep_calling(|| Ok(bystander.next().map(drop)?))?;
            assert!(!slow.is_ready());
            drop(gate);
            anyhow::Ok(slow.wait().and(operation.join().expect("it does not panic"))?)
        })?;
    }
    assert_eq!(upgraded.next()?, [1, 1, 2]);
    Ok(())
}

fn dropping_buffers_costs_no_leases(rig: &Rig) -> Result<()> {
    // Only a driver call that needs the device ends a lease as long as these.
    let astray = rig.device.start_with::<Astray>(leased(600_000_000).park_after(None))?;
    for i in 0..4000u32 {
        drop(rig.device.upload(&[i; 16])?);
    }
    assert_eq!(astray.map().through_locals([1, 5])?, [[1, 2], [5, 6]]);
    assert!(astray.stats().leases < 20, "it has had {} leases", astray.stats().leases);
    Ok(())
}

fn copies_do_not_starve_an_exclusive_service(rig: &Rig) -> Result<()> {
    let counter = rig.device.start_with::<Counter>(exclusive())?;
    let buffer = rig.device.upload(&vec![7u32; 1 << 18])?;
    let is_done = AtomicBool::new(false);
    on_threads(5, |thread| {
        if thread > 0 {
            while !is_done.load(Relaxed) {
                assert_eq!(buffer.to_vec()?[1000], 7);
            }
            return Ok(());
        }
        let served = keep_calling(|| Ok(counter.next().map(drop)?));
        is_done.store(true, Relaxed);
        served
    })?;
    Ok(())
}

/// A watcher ends a wait as its deadline would, which for a copy is a minute away.
fn a_caller_can_give_up_on_a_copy(rig: &Rig) -> Result<()> {
    extern "C" fn give_up(_: *mut c_void) -> bool {
        false
    }
    let mut buffer = rig.device.upload(&[1u32, 2])?;
    let gate = Gate::new(&rig.device)?;
    let gated = rig.device.start_with::<Gated>(exclusive())?;
    let slow = gated.request().wait(&gate.cells).submit()?;
    gate.await_arrival()?;
    // SAFETY: the watcher uses nothing.
    unsafe { dwell::__private::set_watcher(Some((give_up, std::ptr::null_mut()))) };
    let read = buffer.to_vec();
    let written = buffer.write(&[3, 4]);
    // SAFETY: there is then no watcher.
    unsafe { dwell::__private::set_watcher(None) };
    assert_says(read, &["a copy from the device", "did not finish"]);
    // The abandoned copy still has the buffer.
    assert_says(written, &["buffer"]);
    drop(gate);
    slow.wait()?;
    eventually("the buffer is back", || buffer.write(&[5, 6]).is_ok())?;
    assert_eq!(buffer.to_vec()?, [5, 6]);
    Ok(())
}

const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// If it has been given queues enough, it checks that one slow handler stalls none of the others.
fn start_twelve_services() -> Result<()> {
    let device = Device::best()?;
    let gated = device.start::<Gated>()?;
    let counters = (1..12).map(|_| device.start::<Counter>()).collect::<Result<Vec<_>, _>>()?;
    if std::env::var_os(QUEUES).is_some() {
        let gate = Gate::new(&device)?;
        let _slow = gated.request().wait(&gate.cells).submit()?;
        gate.await_arrival()?;
        keep_calling(|| Ok(counters.iter().try_for_each(|counter| counter.next().map(drop))?))?;
    }
    Ok(())
}

fn more_services_than_hardware_queues_get_a_warning_whose_advice_works(rig: &Rig) -> Result<()> {
    let errors = processes::errors_of(processes::copy(rig, "start_twelve_services")?.env_remove(QUEUES))?;
    assert_eq!(errors.lines().count(), 1, "{errors}");
    assert!(errors.contains("9 services share the GPU's 8 hardware queues") && errors.contains(QUEUES), "{errors}");
    assert_eq!(processes::errors_of(processes::copy(rig, "start_twelve_services")?.env(QUEUES, "32"))?, "");
    Ok(())
}
