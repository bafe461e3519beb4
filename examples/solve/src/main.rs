//! The command line.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use dwell::{Device, Options};
use solve::{Matrix, Problem, Solver};

/// Solves Ax = A·1 by Jacobi-preconditioned conjugate gradient, to a relative residual of 1e-8.
///
/// Prints `iterations=N residual=R` for each parent, with the residual recomputed on the host.
#[derive(Parser)]
struct Arguments {
    /// A symmetric positive definite matrix, as a Matrix Market file
    #[arg(required_unless_present = "poisson", conflicts_with = "poisson")]
    matrix: Option<PathBuf>,
    /// Use the five-point Laplacian of a square grid instead
    #[arg(long, value_name = "SIDE")]
    poisson: Option<u16>,
    /// Run this many solves at once, each from its own thread
    #[arg(long, value_name = "N", default_value = "1")]
    parents: NonZero<u8>,
}

fn main() -> ExitCode {
    run(&Arguments::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(arguments: &Arguments) -> Result<()> {
    let matrix = match &arguments.matrix {
        Some(path) => Matrix::read(path)?,
        None => Matrix::poisson(arguments.poisson.unwrap_or_default())?,
    };
    let device = Device::best()?;
    let solver = device.start_with::<Solver>(Options::new().timeout(Duration::from_secs(3600)))?;
    eprintln!("solving {} rows on {device}, with {} workers", matrix.rows(), solver.stats().workers);
    let problem = &Problem::new(&device, &matrix)?;
    let b = &matrix.times(&vec![1.0; matrix.rows()]);
    problem.check(&solver)?;

    std::thread::scope(|scope| {
        let clients = (0..arguments.parents.get()).map(|_| solver.clone());
        let parents = Vec::from_iter(clients.map(|solver| scope.spawn(move || problem.solve(&solver, b))));
        parents.into_iter().try_for_each(|parent| {
            let solution = parent.join().expect("a parent does not panic")?;
            println!("iterations={} residual={:.3e}", solution.iterations, solution.residual);
            eprintln!("that took {:.2?}", solution.took);
            Ok(())
        })
    })
}
