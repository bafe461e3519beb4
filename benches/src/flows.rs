//! The cases with flows.

use std::time::Instant;

use anyhow::{Result, ensure};
use dwell::{Cells, Device};
use dwell_gpu::U8x16;
use solve::{Matrix, Problem, Solver};

use crate::fleet::{Fleet, Launcher};
use crate::timing::Times;

const ROUNDS: u32 = 20_000;

/// A case's name and its measurement.
pub type Case = (&'static str, fn(&Device) -> Result<Times>);

/// The cases whose figures are percentiles.
pub const CASES: [Case; 6] = [
    ("callback", callback),
    ("fork_join", fork_join),
    ("fork_join_on_chip", fork_join_on_chip),
    ("loop_turn", loop_turn),
    ("child_grid", child_grid),
    ("solve_iteration", solve_iteration),
];

/// The time from one call of the closure to the next, which is one whole round trip.
fn callback(device: &Device) -> Result<Times> {
    let mut times = Times::default();
    let mut last = Instant::now();
    let rounds = 5 * ROUNDS;
    let words = device.start::<Fleet>()?.ask(rounds, |words| {
        let now = Instant::now();
        if words[0] > rounds / 10 {
            times.record(now - last);
        }
        last = now;
        Ok(words.map(|word| word + 1))
    })?;
    ensure!(words == [rounds; 8], "a wrong answer");
    Ok(times)
}

fn fork_join(device: &Device) -> Result<Times> {
    let fleet = device.start::<Fleet>()?;
    let cells = device.zeroed(256 * fleet.stats().workers)?.into_cells()?;
    counted(&cells, || Ok(fleet.fork(&cells)?))
}

/// Times calls that each add one to every value.
fn counted(values: &Cells<f32>, call: impl FnMut() -> Result<()>) -> Result<Times> {
    let times = Times::of(ROUNDS, call)?;
    ensure!(values.to_vec()?.iter().all(|&value| value == (ROUNDS + ROUNDS / 10) as f32), "a wrong count");
    Ok(times)
}

fn fork_join_on_chip(device: &Device) -> Result<Times> {
    let fleet = device.start::<Fleet>()?;
    Times::of(ROUNDS, || Ok(fleet.fork_on_chip()?))
}

/// Calls that each loop for many turns, with each call's time divided by those.
fn loop_turn(device: &Device) -> Result<Times> {
    let fleet = device.start::<Fleet>()?;
    let mut times = Times::default();
    let turns = 2000;
    let calls = 50;
    let values = device.zeroed(256 * fleet.stats().workers)?.into_cells()?;
    for call in 1..=calls {
        let start = Instant::now();
        fleet.raise(&values, (call * turns) as f32)?;
        times.record(start.elapsed() / turns);
    }
    ensure!(values.to_vec()?.iter().all(|&value| value == (calls * turns) as f32), "a wrong count");
    Ok(times)
}

fn child_grid(device: &Device) -> Result<Times> {
    let launcher = device.start::<Launcher>()?;
    let values = device.zeroed(131 * 256)?.into_cells()?;
    counted(&values, || Ok(launcher.launch(&values)?))
}

/// Whole solves, with each one's time divided by its iterations.
fn solve_iteration(device: &Device) -> Result<Times> {
    let solver = device.start::<Solver>()?;
    let matrix = Matrix::poisson(256)?;
    let mut times = Times::default();
    let problem = Problem::new(device, &matrix)?;
    let b = matrix.times(&vec![1.0; matrix.rows()]);
    for _ in 0..30 {
        let solution = problem.solve(&solver, &b)?;
        ensure!(solution.residual < 2e-8, "a wrong solution");
        times.record(solution.took / solution.iterations as u32);
    }
    Ok(times)
}

/// Nanoseconds for each KiB of a 256 MiB mapped buffer that a service sums: the median of five.
pub fn bulk(device: &Device) -> Result<f64> {
    const BYTES: usize = 256 << 20;
    let fleet = device.start::<Fleet>()?;
    let mut buffer = device.mapped::<U8x16>(BYTES / 16)?;
    buffer.as_mut_slice()?.fill([7; 16].into());
    let times = Times::of(5, || {
        ensure!(fleet.sum(&buffer)? == 7 * BYTES as u64, "a wrong sum");
        Ok(())
    })?;
    Ok(times.quantile(0.5) * 1e3 / (BYTES >> 10) as f64)
}
