//! The host's side: one call, and a closure that the device calls back.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use ping_pong::{Launching, Resident};

const ROUNDS: u32 = 100;

/// The device increments 1,000 floats with a child and calls the host, which checks them, 100 times.
#[derive(Parser)]
struct Arguments {
    /// Launch the children as grids, by dynamic parallelism, instead of on resident workers
    #[arg(long)]
    grid: bool,
}

fn main() -> Result<()> {
    let grid = Arguments::parse().grid;
    let device = dwell::Device::best()?;
    println!("running on {device}");
    let values = device.zeroed::<f32>(1000)?.into_cells()?;
    let mut first = None;
    let check = |round: u32| {
        first.get_or_insert_with(Instant::now);
        let seen = values.to_vec().map_err(|_| 1u32)?;
        if seen.iter().all(|&value| value == round as f32) { Ok(()) } else { Err(2) }
    };
    let good = match grid {
        true => device.start::<Launching>()?.play(ROUNDS, &values, check)?,
        false => device.start::<Resident>()?.play(ROUNDS, &values, check)?,
    };
    ensure!(good == ROUNDS, "round {} was wrong", good + 1);
    println!(
        "{ROUNDS} rounds were right, at {:.1?} each",
        first.map(|first| first.elapsed() / ROUNDS).unwrap_or_default()
    );
    Ok(())
}
