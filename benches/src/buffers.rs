//! What making, filling and dropping buffers costs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use dwell::{Device, Options};

use crate::calls;
use crate::timing::Times;

const LARGE_BYTES: usize = 64 << 20;

/// Uploads 1 KiB into a new buffer, and drops that.
pub fn upload_drop_alone(device: &Device, rounds: u32) -> Result<Times> {
    Times::of(rounds, || Ok(device.upload(&[7u32; 256]).map(drop)?))
}

/// The same, while another thread calls a service back to back.
pub fn upload_drop(device: &Device, rounds: u32) -> Result<Times> {
    let is_done = AtomicBool::new(false);
    let (is_serving, started) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let is_serving = is_serving;
            let mut call = calls::ping(device, Options::new(), 0)?;
            is_serving.send(())?;
            while !is_done.load(Relaxed) {
                call()?;
            }
            anyhow::Ok(())
        });
        let times = started.recv().map_err(Into::into).and_then(|()| upload_drop_alone(device, rounds));
        is_done.store(true, Relaxed);
        caller.join().expect("the caller does not panic").and(times)
    })
}

/// Writes 64 MiB from ordinary memory into a buffer.
pub fn write_large(device: &Device, rounds: u32) -> Result<Times> {
    let bytes = vec![7u8; LARGE_BYTES];
    let mut buffer = device.zeroed(LARGE_BYTES)?;
    Times::of(rounds, || Ok(buffer.write(&bytes)?))
}

/// Reads 64 MiB from a buffer into ordinary memory.
pub fn read_large(device: &Device, rounds: u32) -> Result<Times> {
    let mut bytes = vec![7u8; LARGE_BYTES];
    let buffer = device.zeroed(LARGE_BYTES)?;
    Times::of(rounds, || Ok(buffer.read_at(0, &mut bytes)?))
}
