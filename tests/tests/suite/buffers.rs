//! Buffers as arguments.

use std::time::Duration;

use anyhow::Result;
use dwell::{Device, Error};
use dwell_tests::services::{echo::Echo, unruly::Unruly};

use crate::rig::{Rig, Test, assert_says, eventually};

pub const TESTS: &[Test] = crate::tests![
    a_handler_sees_the_latest_upload_and_the_host_sees_its_writes,
    misused_buffers_are_refused_with_the_cause,
    a_request_that_timed_out_keeps_its_buffer_and_its_reply_reaches_nobody,
];

fn a_handler_sees_the_latest_upload_and_the_host_sees_its_writes(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    for len in [0, 1, 777, 100_000] {
        let (mut from, mut to) = (rig.device.zeroed(len)?, rig.device.zeroed(len)?);
        assert_eq!(to.to_vec()?, vec![0; len]);
        for _ in 0..50 {
            let mut values: Vec<u32> = (0..len).map(|_| fastrand::u32(..1000)).collect();
            from.write(&values)?;
            assert_eq!(echo.reverse(&from, &mut to)?, values.iter().sum::<u32>());
            values.reverse();
            assert_eq!(to.to_vec()?, values);
        }
    }
    Ok(())
}

fn misused_buffers_are_refused_with_the_cause(rig: &Rig) -> Result<()> {
    let (echo, mut own) = (rig.device.start::<Echo>()?, rig.device.upload(&[1, 2, 3])?);
    assert_says(echo.reverse(&Device::simulator()?.upload(&[4, 5, 6])?, &mut own), &["another device"]);
    assert_says(own.write(&[0; 4]), &["3 elements", "4"]);
    assert_says(rig.device.zeroed::<u8>(1 << 50), &["cannot allocate 1125899906842624 bytes"]);
    assert_says(rig.device.zeroed::<u64>(usize::MAX), &["cannot allocate"]);
    assert_eq!(own.to_vec()?, [1, 2, 3]);
    Ok(())
}

fn a_request_that_timed_out_keeps_its_buffer_and_its_reply_reaches_nobody(rig: &Rig) -> Result<()> {
    let (unruly, mut out) = (rig.device.start::<Unruly>()?, rig.device.zeroed(4)?);
    // While it is paused, the request cannot finish however slow this thread is.
    unruly.pause()?;
    unruly.set_timeout(Duration::from_millis(20));
    assert_says(unruly.dawdle(5, &mut out), &["`Unruly::dawdle` on a paused service", "20ms"]);
    assert!(matches!(out.to_vec(), Err(Error::BufferBusy { .. })));
    assert_says(unruly.get(1), &["`Unruly::get`", "was not sent"]);

    unruly.resume()?;
    eventually("the buffer is back", || out.to_vec().is_ok())?;
    assert_eq!(out.to_vec()?, [5; 4]);
    unruly.set_timeout(Duration::from_secs(10));
    assert_eq!(unruly.get(77)?, 77);
    Ok(())
}
