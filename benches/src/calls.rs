//! Cases that time one call from its caller's side.

use std::time::Duration;

use anyhow::{Result, ensure};
use dwell::{Device, Options};
use dwell_gpu::U8x16;
use dwell_tests::services::timed::{Ping, Wide};

use crate::mirror::Mirror;
use crate::timing::{Sampler, by_rounds};

/// Makes one call. Its service stops when it is dropped.
pub type Call = Box<dyn FnMut() -> Result<()>>;

/// A checked call with 32 bytes each way, beside clients that have made one call each and fallen idle.
pub fn ping(device: &Device, options: Options, idle: usize) -> Result<Call> {
    let service = device.start_with::<Ping>(options)?;
    let mut round = 0u32;
    let idle = (0..idle).map(|_| service.try_clone()).collect::<dwell::Result<Vec<_>>>()?;
    idle.iter().try_for_each(|client| client.ping([0; 8]).map(drop))?;
    Ok(Box::new(move || {
        let _connected = &idle;
        round = round.wrapping_add(1);
        ensure!(service.ping([round; 8])? == [round.wrapping_add(1); 8], "a wrong reply");
        Ok(())
    }))
}

/// A call whose handler sums this many bytes: inline up to 2 KiB, and otherwise in a mapped buffer.
pub fn payload(device: &Device, bytes: usize) -> Result<Call> {
    let service = device.start::<Wide>()?;
    let chunks = vec![U8x16::from([1; 16]); bytes / 16];
    let mut buffer = device.mapped(chunks.len())?;
    buffer.write(&chunks)?;
    Ok(Box::new(move || {
        let sum = if bytes <= 2048 { service.sum_inline(&chunks) } else { service.sum_buffer(&buffer) }?;
        ensure!(sum as usize == bytes, "a wrong sum");
        Ok(())
    }))
}

/// A checked call with 2 KiB each way.
pub fn echo(device: &Device) -> Result<Call> {
    let service = device.start::<Mirror>()?;
    let mut words = std::array::from_fn(|i| i as u32);
    Ok(Box::new(move || {
        words[0] = words[0].wrapping_add(1);
        ensure!(service.echo(&words)? == words, "a wrong reply");
        Ok(())
    }))
}

/// The first call to a service that has been parked.
pub fn wake(device: &Device) -> Result<Sampler> {
    /// As in `baselines/calls.cu`.
    const QUIET: Duration = Duration::from_millis(20);
    let service = device.start_with::<Ping>(Options::new().park_after(Some(QUIET / 10)))?;
    Ok(by_rounds(move |tally| {
        // A busy machine can need longer to park it.
        let has_parked = (0..100).any(|_| {
            std::thread::sleep(QUIET);
            !service.stats().resident
        });
        ensure!(has_parked, "the service does not park");
        tally.time(|| Ok(service.ping([0; 8]).map(drop)?))
    }))
}
