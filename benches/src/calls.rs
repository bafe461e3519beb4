//! Cases that time one call from its caller's side.

use std::path::Path;

use anyhow::{Result, ensure};
use dwell::{Device, Options, Profile, Residency};
use dwell_tests::services::timed::Ping;

use crate::jobs;

/// Makes one call. Its service stops when it is dropped.
pub type Call = Box<dyn FnMut() -> Result<()>>;

/// Starts a case's service, given the folder with the digits.
pub type Start = fn(&Device, &Path) -> Result<Call>;

/// Each case's name and start.
pub const CASES: [(&str, Start); 6] = [
    ("call", |device, _| ping(device, Options::new(), 0)),
    ("call_exclusive", |device, _| ping(device, Options::new().residency(Residency::Exclusive), 0)),
    ("call_63_idle", |device, _| ping(device, Options::new(), 63)),
    ("call_timed", |device, _| ping(device, Options::new().profile(Profile::Times), 0)),
    ("call_on_timeline", |device, _| ping(device, Options::new().profile(Profile::Timeline), 0)),
    ("search_digits", search_digits),
];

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

fn search_digits(device: &Device, data: &Path) -> Result<Call> {
    jobs::search(device, &jobs::digits(data)?)
}
