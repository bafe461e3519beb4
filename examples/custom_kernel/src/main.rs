//! The host's half of the handshake. With `--grid` the child is a grid, and otherwise it runs on resident workers.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use custom_kernel::{Job, Launching, Resident, Shared};
use dwell_gpu::raw::{Kernel, Sender};

const ROUNDS: u64 = 1000;

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => drive::<Resident>(),
        Some("--grid") => drive::<Launching>(),
        Some(other) => bail!("unknown option {other}; the only one is --grid"),
    }
}

fn drive<K: Kernel<Shared = Shared>>() -> Result<()> {
    let device = dwell::Device::best()?;
    println!("running on {device}");
    let mut values = device.mapped::<f32>(1000)?;
    let kernel = device.start::<K>()?;
    let mut outbox = Sender::default();
    let job = Job { address: values.address(), len: values.len() as u64 };

    let start = Instant::now();
    for round in 1..=ROUNDS {
        values.as_mut_slice()?.iter_mut().for_each(|value| *value += 2.0);
        kernel.wait_for(|shared| outbox.try_send(&shared.job, job).ok())?;
        kernel.shared().asked.set(round);
        kernel.wait_for(|shared| (shared.answered.get() == round).then_some(()))?;
        ensure!(values.as_slice()?.iter().all(|&value| value == 3.0 * round as f32), "round {round} is wrong");
    }
    println!("{ROUNDS} rounds were right, at {:.1?} each", start.elapsed() / ROUNDS as u32);
    Ok(kernel.stop()?)
}
