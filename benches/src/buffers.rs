//! What making, filling and dropping buffers costs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use dwell::Device;
use dwell_tests::services::timed::Ping;

use crate::timing::{Sampler, back_to_back};

/// Uploads 1 KiB into a new buffer, and drops that.
pub fn upload_drop_alone(device: &Device) -> Sampler {
    let device = device.clone();
    back_to_back(move || Ok(device.upload(&[7u32; 256]).map(drop)?))
}

/// The same, while another thread calls a service back to back.
pub fn upload_drop(device: &Device) -> Result<Sampler> {
    let service = device.start::<Ping>()?;
    let mut alone = upload_drop_alone(device);
    Ok(Box::new(move |rounds, tally| {
        let is_done = AtomicBool::new(false);
        service.ping([0; 8])?;
        std::thread::scope(|scope| {
            let caller = scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    service.ping([0; 8])?;
                }
                anyhow::Ok(())
            });
            let measured = alone(rounds, tally);
            is_done.store(true, Relaxed);
            caller.join().expect("the caller does not panic").and(measured)
        })
    }))
}

/// Writes this much from ordinary memory into a buffer.
pub fn write_large(device: &Device, len: usize) -> Result<Sampler> {
    let bytes = vec![7u8; len];
    let mut buffer = device.zeroed(len)?;
    Ok(back_to_back(move || Ok(buffer.write(&bytes)?)))
}

/// Reads this much from a buffer into ordinary memory.
pub fn read_large(device: &Device, len: usize) -> Result<Sampler> {
    let mut bytes = vec![7u8; len];
    let buffer = device.zeroed(len)?;
    Ok(back_to_back(move || Ok(buffer.read_at(0, &mut bytes)?)))
}
