//! The host's view of the cases: their names, their reference results, and how to run them on a device.

extern crate std;

use std::ops::Deref;
pub(crate) use std::{boxed::Box, vec::Vec};

use dwell::{Buffer, Device, Handle, Options, Result};

use crate::{Input, Kind, Record};

/// The most inputs that a case takes at once.
pub const MAX_INPUTS: usize = 8192;

/// Shards that test one subject.
pub struct Group {
    /// Its name, which is also its cargo feature.
    pub name: &'static str,
    /// How many inputs to spread over the lanes for each case.
    pub inputs: usize,
    /// Its services.
    pub shards: &'static [Shard],
}

/// The groups that were built. A constant would have each crate that uses it compile every service again.
pub static GROUPS: &[Group] = &[
    #[cfg(feature = "operations")]
    Group { name: "operations", inputs: MAX_INPUTS, shards: crate::operations::SHARDS },
    #[cfg(feature = "core")]
    Group { name: "core", inputs: 512, shards: crate::core_library::SHARDS },
    #[cfg(feature = "transport")]
    Group { name: "transport", inputs: 1024, shards: crate::transport::SHARDS },
    Group { name: "crates", inputs: 1024, shards: crate::crates::SHARDS },
    #[cfg(feature = "programs")]
    Group { name: "programs", inputs: 2048, shards: crate::programs::SHARDS },
];

/// A service and its cases.
pub struct Shard {
    /// What stands between the group's name and a case's, if anything.
    pub prefix: &'static str,
    /// Its module file, unless it was built without PTX.
    pub module: Option<&'static [u8]>,
    /// Its cases.
    pub cases: &'static [Case],
    /// Starts the service.
    pub start: fn(&Device, Options) -> Result<Runner>,
}

/// Runs the case with the given index on a device, and returns a record for each input. Dropping it stops the service.
pub type Runner = Box<dyn FnMut(usize, &[Input]) -> Result<Vec<Record>>>;

/// One thing to compare.
pub struct Case {
    /// Its name within its shard.
    pub name: &'static str,
    /// What it takes.
    pub operands: &'static [Kind],
    /// How its inputs reach the device.
    pub route: Route,
    /// Computes its result on the host, into an empty record.
    pub reference: fn(&Input, &mut Record),
}

/// How inputs reach the device, which decides how many there is time for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Many in one request, with different ones in each lane.
    Spread,
    /// One in each request.
    Calls,
    /// One for each hand-off.
    HandOffs,
}

/// A client that stops its service when dropped, so that the next one finds room on the device.
pub(crate) struct Stopping<C: Deref<Target: Stop>>(pub C);

pub(crate) trait Stop {
    fn stop_and_wait(&self);
}

impl<S: dwell_gpu::Service> Stop for Handle<S> {
    fn stop_and_wait(&self) {
        // If the service has failed, a case has reported that.
        let _ = self.stop();
    }
}

impl<C: Deref<Target: Stop>> Drop for Stopping<C> {
    fn drop(&mut self) {
        self.0.stop_and_wait();
    }
}

type Spread<C> = fn(&C, u32, u32, &Buffer<Input>, &mut Buffer<Record>) -> Result<()>;

/// The runner of a service that `shard!` made, whose uniform cases are listed after all the others.
pub(crate) fn spread_runner<C: Deref<Target: Stop> + 'static>(
    device: &Device,
    cases: &[Case],
    client: C,
    spread: Spread<C>,
    uniform: fn(&C, u32, Input) -> Result<Record>,
) -> Result<Runner> {
    let client = Stopping(client);
    let first_uniform = cases.iter().take_while(|case| case.route == Route::Spread).count();
    let mut input_buffer = device.mapped(MAX_INPUTS)?;
    let mut record_buffer = device.mapped(MAX_INPUTS)?;
    Ok(Box::new(move |case, inputs| {
        let client = &client.0;
        if let Some(case) = case.checked_sub(first_uniform) {
            return inputs.iter().map(|&input| uniform(client, case as u32, input)).collect();
        }
        input_buffer.write_at(0, inputs)?;
        spread(client, case as u32, inputs.len() as u32, &input_buffer, &mut record_buffer)?;
        Ok(record_buffer.as_slice()?[..inputs.len()].to_vec())
    }))
}
