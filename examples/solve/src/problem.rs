//! The host's side of a solve.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use dwell::{Buffer, Client, Device};

use crate::matrix::UNSUITABLE;
use crate::service::vector;
use crate::{Entry, Matrix, Pair, Solver, Strip, strips};

/// The relative residual at which a solve stops.
const TOLERANCE: f64 = 1e-8;

/// A matrix on a device. Any number of threads can solve with it at once.
pub struct Problem<'a> {
    device: Device,
    matrix: &'a Matrix,
    strips: Buffer<Strip>,
    entries: Buffer<Entry>,
}

/// What a solve found.
#[derive(Clone, Copy, Debug)]
pub struct Solution {
    /// The iterations that it took.
    pub iterations: u64,
    /// `|b - Ax| / |b|`, computed on the host.
    pub residual: f64,
    /// The time from the request to its reply.
    pub took: Duration,
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}

impl<'a> Problem<'a> {
    /// Uploads the matrix.
    pub fn new(device: &Device, matrix: &'a Matrix) -> Result<Self> {
        let entries = strips::entries(matrix);
        let strips = device.upload(&strips::of(matrix, &entries))?;
        Ok(Self { device: device.clone(), matrix, strips, entries: device.upload(&entries)? })
    }

    /// Fails unless the matrix is positive definite. One right-hand side can miss the directions in
    /// which it is not, but a random one almost surely meets them.
    pub fn check(&self, solver: &Client<Solver>) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(1);
        let b = Vec::from_iter((0..self.matrix.rows()).map(|row| (rng.f64() - 0.5) * self.matrix.get(row, row).sqrt()));
        let residual = self.solve(solver, &b)?.residual;
        ensure!(residual < 1e-4, "{UNSUITABLE}: it is singular, as far as `f64` can tell");
        Ok(())
    }

    /// Solves `Ax = b`, starting from zero.
    pub fn solve(&self, solver: &Client<Solver>, b: &[f64]) -> Result<Solution> {
        let n = self.matrix.rows();
        let size = b.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
        ensure!(size > 0.0 && size.is_finite(), "{UNSUITABLE}: it maps a vector of ones to {size}");
        // A power of two changes no digit, and keeps squares within range.
        let scale = size.log2().round().exp2();
        let b = Vec::from_iter(b.iter().map(|value| value / scale));
        let mut all = vec![Pair(0.0, 0.0); vector::COUNT * n];
        for (row, b) in b.iter().enumerate() {
            all[vector::Z_W * n + row].0 = b / self.matrix.get(row, row);
        }
        let all = self.device.upload(&all)?.into_cells()?;
        let length = norm(b.iter().copied());

        let goal = (TOLERANCE * length).powi(2);
        let start = Instant::now();
        let limit = (10 * n + 100).try_into().unwrap_or(u32::MAX);
        let progress = solver.solve(&self.strips, &self.entries, &all, goal, limit)?;
        let took = start.elapsed();
        let iterations = progress.iterations.into();
        if progress.has_converged == 0 {
            ensure!(
                progress.curvature > 0.0,
                "{UNSUITABLE}: p·Ap is {:e} in iteration {iterations}",
                progress.curvature
            );
            bail!("{UNSUITABLE}, or is too ill-conditioned: {iterations} iterations did not converge");
        }
        let x = Vec::from_iter(all.to_vec()?[vector::P_X * n..][..n].iter().map(|&Pair(_, x)| x));
        let product = self.matrix.times(&x);
        Ok(Solution { iterations, residual: norm(b.iter().zip(product).map(|(b, ax)| b - ax)) / length, took })
    }
}
