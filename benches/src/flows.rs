//! The cases with flows.

use std::time::Instant;

use anyhow::{Result, ensure};
use dwell::{Cells, Client, Device};
use dwell_gpu::U8x16;
use solve::{Matrix, Problem, Solver};

use crate::fleet::{Fleet, Launcher, Squad};
use crate::setting::Skipped;
use crate::timing::{Sampler, Tally, back_to_back, by_rounds};

/// The time from one call of the closure to the next, which is one whole round trip.
pub fn callback(device: &Device) -> Result<Sampler> {
    let fleet = device.start::<Fleet>()?;
    Ok(Box::new(move |rounds, tally| {
        let mut last = None;
        let words = fleet.ask(rounds + 1, |words| {
            let now = Instant::now();
            last.replace(now).into_iter().for_each(|last| tally.record(now - last));
            Ok(words.map(|word| word + 1))
        })?;
        ensure!(words == [rounds + 1; 8], "a wrong answer");
        Ok(())
    }))
}

/// A case whose every round adds `step` to each of so many floats, which it checks. `round` gets them, and their next value.
fn counting(
    device: &Device,
    len: usize,
    step: u32,
    mut round: impl FnMut(&Cells<f32>, f32, &mut Tally) -> Result<()> + 'static,
) -> Result<Sampler> {
    let values = device.zeroed(len)?.into_cells()?;
    let mut count = 0;
    Ok(Box::new(move |rounds, tally| {
        for _ in 0..rounds {
            count += step;
            round(&values, count as f32, tally)?;
        }
        // A float counts no further.
        ensure!(count < 1 << 24, "too many rounds");
        ensure!(values.to_vec()?.iter().all(|&value| value == count as f32), "a wrong count");
        Ok(())
    }))
}

/// A request, one child on every worker that updates device memory, and a reply.
pub fn fork_join(device: &Device) -> Result<Sampler> {
    let fleet = device.start::<Fleet>()?;
    counting(device, 256 * fleet.stats().workers, 1, move |values, _, tally| tally.time(|| Ok(fleet.fork(values)?)))
}

/// The same with a child that stays on chip.
pub fn fork_join_on_chip(device: &Device) -> Result<Sampler> {
    let fleet = device.start::<Fleet>()?;
    Ok(back_to_back(move || Ok(fleet.fork_on_chip()?)))
}

/// A request, a grid of this many blocks by dynamic parallelism, and a reply.
pub fn child_grid(device: &Device, blocks: usize) -> Result<Sampler> {
    let launcher = device.start::<Launcher>().map_err(|error| match error.to_string() {
        message if message.contains("CUDA toolkit") => anyhow::Error::new(Skipped(message)),
        _ => error.into(),
    })?;
    counting(device, blocks * 256, 1, move |values, _, tally| tally.time(|| Ok(launcher.launch(values)?)))
}

/// Times a call that takes so many steps, and records the time of one.
fn time_steps(tally: &mut Tally, steps: u32, call: impl FnOnce() -> dwell::Result<()>) -> Result<()> {
    let start = Instant::now();
    call()?;
    tally.record(start.elapsed() / steps);
    Ok(())
}

/// A round is a call that loops for so many turns, until the data end that.
pub fn loop_turn(device: &Device, turns: u32) -> Result<Sampler> {
    let fleet = device.start::<Fleet>()?;
    counting(device, 256 * fleet.stats().workers, turns, move |values, goal, tally| {
        time_steps(tally, turns, || fleet.raise(values, goal))
    })
}

/// A round is a call that queues a chain of so many empty children.
pub fn chain_step(device: &Device, steps: u32) -> Result<Sampler> {
    let fleet = device.start::<Fleet>()?;
    Ok(by_rounds(move |tally| time_steps(tally, steps, || fleet.chain(steps))))
}

/// A method of a team that takes a number, and gives one.
pub type TeamMethod = fn(&Client<Squad>, u32) -> dwell::Result<u32>;

/// A round is a team that takes so many steps, and counts those that were right.
pub fn team_step(device: &Device, method: TeamMethod, steps: u32) -> Result<Sampler> {
    let squad = device.start::<Squad>()?;
    Ok(by_rounds(move |tally| {
        let mut right = 0;
        time_steps(tally, steps, || method(&squad, steps).map(|count| right = count))?;
        ensure!(right == steps, "a wrong value");
        Ok(())
    }))
}

/// A request, a team on every worker that sums a value, and a reply.
pub fn team_call(device: &Device, method: TeamMethod) -> Result<Sampler> {
    let squad = device.start::<Squad>()?;
    let members = squad.stats().workers as u32;
    Ok(back_to_back(move || {
        ensure!(method(&squad, 3)? == 3 * members, "a wrong sum");
        Ok(())
    }))
}

/// A round is a whole solve, whose time is divided by its iterations.
pub fn solve_iteration(device: &Device, matrix: Matrix) -> Result<Sampler> {
    let solver = device.start::<Solver>()?;
    let device = device.clone();
    let b = matrix.times(&vec![1.0; matrix.rows()]);
    Ok(Box::new(move |rounds, tally| {
        let problem = Problem::new(&device, &matrix)?;
        (0..rounds).try_for_each(|_| {
            let solution = problem.solve(&solver, &b)?;
            ensure!(solution.residual < 2e-8, "a wrong solution");
            tally.record(solution.took / solution.iterations as u32);
            tally.note("iterations", solution.iterations as f64);
            Ok(())
        })
    }))
}

/// A round is a call that sums a mapped buffer of this size.
pub fn bulk(device: &Device, bytes: usize) -> Result<Sampler> {
    let fleet = device.start::<Fleet>()?;
    let mut buffer = device.mapped::<U8x16>(bytes / 16)?;
    buffer.as_mut_slice()?.fill([7; 16].into());
    Ok(by_rounds(move |tally| {
        let start = Instant::now();
        ensure!(fleet.sum(&buffer)? == 7 * bytes as u64, "a wrong sum");
        tally.record_rate("ns_per_kib", start.elapsed(), bytes as u64 >> 10);
        Ok(())
    }))
}
