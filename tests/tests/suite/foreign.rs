//! Services beside other users of the GPU.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use cust::memory::{CopyDestination, DeviceBuffer};
use dwell::{Device, Module, Options};
use dwell_tests::foreign::{Driver, HAZARDS, PTX};
use dwell_tests::services::{counter::Counter, echo::Echo};

use crate::rig::{Rig, Test, assert_says, eventually, exclusive, under_load};

pub const GPU_TESTS: &[Test] = crate::tests![
    every_hazard_returns_while_a_client_keeps_calling,
    stopping_an_exclusive_service_frees_a_thread_stuck_behind_it,
    a_stop_works_while_a_foreign_kernel_has_the_driver_stuck,
    a_private_context_serves_while_the_primary_one_is_stuck,
    plain_ptx_and_cubins_run_beside_a_service,
    a_threads_current_context_is_left_as_it_was,
    a_cust_buffer_is_used_in_place_and_freed_after_its_wrapper,
    a_foreign_copy_is_whole_once_its_stream_has_been_awaited,
];

fn every_hazard_returns_while_a_client_keeps_calling(rig: &Rig) -> Result<()> {
    let counter = rig.device.start::<Counter>()?;
    let driver = Driver::open()?;
    HAZARDS
        .iter()
        .try_for_each(|hazard| under_load(&counter, drop, || driver.prepare(hazard.name)?()).context(hazard.name))
}

/// Frees memory on another thread, as soon as `block` has made that wait. Then runs `meanwhile` with
/// what `block` gave, and checks that the thread was stuck before it and is free after.
fn while_stuck<T: Send>(
    block: impl FnOnce(&Driver) -> Result<T> + Send,
    meanwhile: impl FnOnce(T) -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| {
        let (sender, blocked) = mpsc::channel();
        let stuck = scope.spawn(move || {
            let driver = Driver::open()?;
            let free = driver.prepare("free")?;
            sender.send(block(&driver)?).ok().context("nobody is waiting")?;
            free()
        });
        if let Ok(blocker) = blocked.recv() {
            std::thread::sleep(Duration::from_millis(300));
            assert!(!stuck.is_finished(), "the free should be stuck");
            meanwhile(blocker)?;
        }
        stuck.join().expect("it does not panic")
    })
}

fn stopping_an_exclusive_service_frees_a_thread_stuck_behind_it(rig: &Rig) -> Result<()> {
    while_stuck(
        |_| {
            let counter = rig.device.start_with::<Counter>(exclusive())?;
            // A deferred free of an earlier test's would park it, so let those finish.
            std::mem::forget(rig.device.zeroed::<u8>(1)?);
            counter.next()?;
            Ok(counter)
        },
        |counter| {
            assert_eq!(counter.next()?, [2, 2, 1]);
            Ok(counter.stop()?)
        },
    )
}

fn a_stop_works_while_a_foreign_kernel_has_the_driver_stuck(rig: &Rig) -> Result<()> {
    let counter = rig.device.start_with::<Counter>(Options::new().park_after(None))?;
    while_stuck(Driver::hog, |release| {
        let stopped = counter.stop();
        release.store(1, SeqCst);
        Ok(stopped?)
    })
}

fn a_private_context_serves_while_the_primary_one_is_stuck(rig: &Rig) -> Result<()> {
    let private = Device::cuda_private(0)?;
    let counter = private.start::<Counter>()?;
    let echo = private.start::<Echo>()?;
    assert_says(echo.reverse(&rig.device.upload(&[1])?, &mut private.zeroed(1)?), &["another device or context"]);
    while_stuck(Driver::hog, |release| {
        let leases = counter.stats().leases;
        let served =
            under_load(&counter, drop, || eventually("it hands over", || counter.stats().leases > leases + 20));
        release.store(1, SeqCst);
        served
    })
}

fn plain_ptx_and_cubins_run_beside_a_service(rig: &Rig) -> Result<()> {
    let cubin = Driver::open()?.cubin()?;
    assert_says(Module::from_bytes(&cubin[..cubin.len() - 1]), &["truncated"]);
    under_load(&rig.device.start_with::<Counter>(exclusive())?, drop, || {
        for module in [Module::from_bytes(PTX.as_bytes())?, Module::from_bytes(&cubin)?] {
            let scale = rig.device.kernel(&module, "scale")?;
            let mut values = rig.device.upload(&[1u32, 2, 3])?;
            // SAFETY: the kernel takes a pointer and a `u32`, and there is a thread for each value.
            unsafe { scale.launch([1; 3], [3, 1, 1]).buffer_mut(&mut values).value(7u32).run() }?;
            assert_eq!(values.to_vec()?, [7, 14, 21]);
            assert_says(rig.device.kernel(&module, "shift"), &["no kernel `shift`"]);
        }
        let broken = Module::from_bytes(PTX.replace("mul.lo", "mule").as_bytes())?;
        assert_says(rig.device.kernel(&broken, "scale"), &["does not compile", "mule"]);
        Ok(())
    })
}

fn a_threads_current_context_is_left_as_it_was(_: &Rig) -> Result<()> {
    let driver = Driver::open()?;
    let before = driver.current_context()?;
    assert_eq!(Device::cuda_private(0)?.upload(&[5])?.to_vec()?, [5]);
    assert_eq!(driver.current_context()?, before);
    Ok(())
}

fn a_cust_buffer_is_used_in_place_and_freed_after_its_wrapper(rig: &Rig) -> Result<()> {
    let _context = cust::context::Context::new(cust::device::Device::get_device(0)?)?;
    let echo = rig.device.start::<Echo>()?;
    let theirs = Arc::new(DeviceBuffer::from_slice(&[0u32; 3])?);
    let address = theirs.as_device_ptr().as_raw();
    let on_host = [0u32; 3];
    // SAFETY: cust's buffer outlives its wrapper, and nothing else uses it. The others are refused.
    let mut ours = unsafe {
        assert_says(rig.device.wrap::<u32, _>(address, 1 << 28, ()), &["1073741824 bytes are needed"]);
        assert_says(rig.device.wrap::<u32, _>(on_host.as_ptr() as u64, 3, ()), &["not memory of"]);
        assert_says(Device::cuda_private(0)?.wrap::<u32, _>(address, 3, ()), &["not memory of"]);
        rig.device.await_stream(0)?;
        rig.device.wrap(address, 3, theirs.clone())?
    };
    echo.reverse(&rig.device.upload(&[1, 2, 3])?, &mut ours)?;
    assert_eq!(theirs.as_host_vec()?, [3, 2, 1]);
    drop(theirs);
    assert_eq!(ours.to_vec()?, [3, 2, 1]);
    drop(ours);
    // SAFETY: the buffer is never used.
    eventually("it is freed", || unsafe { rig.device.wrap::<u32, _>(address, 3, ()) }.is_err())
}

/// A blocking copy from pageable memory returns while its end is still on the way.
fn a_foreign_copy_is_whole_once_its_stream_has_been_awaited(rig: &Rig) -> Result<()> {
    const WORDS: usize = 1 << 18;
    let _context = cust::context::Context::new(cust::device::Device::get_device(0)?)?;
    let echo = rig.device.start::<Echo>()?;
    let mut theirs = DeviceBuffer::from_slice(&vec![0u32; WORDS])?;
    // SAFETY: cust's buffer outlives its wrapper, and is written only between calls.
    let last = unsafe { rig.device.wrap::<u32, _>(theirs.as_device_ptr().as_raw() + 4 * (WORDS as u64 - 1), 1, ()) }?;
    let mut copy = rig.device.zeroed(1)?;
    for round in 1..=200 {
        theirs.copy_from(&vec![round; WORDS])?;
        // SAFETY: the default stream always exists.
        unsafe { rig.device.await_stream(0) }?;
        assert_eq!(echo.reverse(&last, &mut copy)?, round);
    }
    Ok(())
}
