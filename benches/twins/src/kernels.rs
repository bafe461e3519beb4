//! The twins other than the decoder: their inputs, and running either side on them.

use anyhow::{Result, ensure};
use bytemuck::Pod;
use dwell::{Buffer, Device, Launch, Options};
use dwell_gpu::{F16x8, F32x4, U8x16};
use fastrand::Rng;

use crate::partner;
use crate::services::matrix_product::{MatrixProduct, SIZE};
use crate::services::{histogram::Histogram, softmax::Softmax, sort::Sort};
use crate::services::{sparse_product::SparseProduct, stencil::Stencil};

/// Which side runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// The service.
    Rust,
    /// Its partner, which needs a GPU and nvcc.
    Cuda,
}

/// What one side has done.
pub struct Outcome {
    /// The median of its runs, on the device's clock.
    pub microseconds: f64,
    /// Its output.
    pub answer: Vec<f64>,
}

/// Runs one side on inputs that depend only on the twin.
pub type Twin = fn(&Bench) -> Result<Outcome>;

/// Each twin that the geometric mean covers, with its name. [`matrix_product`] stands apart.
pub const TWINS: [(&str, Twin); 5] = [
    ("stencil", stencil),
    ("histogram", histogram),
    ("sparse_product", sparse_product),
    ("sort", sort),
    ("softmax", softmax),
];

/// Where and how often to run.
pub struct Bench<'a> {
    /// A GPU, or for the Rust side the simulator.
    pub device: &'a Device,
    /// The side to run.
    pub side: Side,
    /// The number of timed runs.
    pub runs: usize,
}

impl Bench<'_> {
    fn median(&self, mut nanoseconds: impl FnMut() -> Result<u64>) -> Result<f64> {
        let mut times: Vec<u64> = (0..self.runs).map(|_| nanoseconds()).collect::<Result<_>>()?;
        times.sort_unstable();
        Ok(times[times.len() / 2] as f64 / 1e3)
    }

    /// Times the kernel `name` on one block. Its parameters must be the addresses of live `inputs`, then `sizes`, then `output`,
    /// and last the place for its time. It must stay within them.
    unsafe fn partner<T>(
        &self,
        name: &str,
        [lanes, on_chip]: [usize; 2],
        inputs: &[u64],
        sizes: &[u32],
        output: &mut Buffer<T>,
    ) -> Result<f64> {
        let kernel = partner::compile(self.device, name)?;
        let mut time = self.device.zeroed::<u64>(1)?;
        self.median(|| {
            let launch = kernel.launch([1; 3], [lanes as u32, 1, 1]).on_chip(on_chip as u32);
            let launch = inputs.iter().copied().fold(launch, Launch::value);
            let launch = sizes.iter().copied().fold(launch, Launch::value);
            // SAFETY: this function requires that these are the kernel's parameters.
            unsafe { launch.buffer_mut(output).buffer_mut(&mut time).run() }?;
            Ok(time.to_vec()?[0])
        })
    }
}

impl Outcome {
    fn new<T: Pod + Into<f64>, U: Pod>(microseconds: f64, output: &Buffer<U>) -> Result<Self> {
        let answer = bytemuck::cast_slice::<U, T>(&output.to_vec()?).iter().map(|&value| value.into()).collect();
        Ok(Self { microseconds, answer })
    }

    /// Fails unless the answers are equal.
    pub fn compare(&self, other: &Self) -> Result<()> {
        ensure!(self.answer.len() == other.answer.len(), "the answers have different lengths");
        for (i, (a, b)) in self.answer.iter().zip(&other.answer).enumerate() {
            ensure!(a == b, "element {i} of the answers is {a} and {b}");
        }
        Ok(())
    }
}

/// Numbers whose products and sums are exact, so that fusing or reordering them changes nothing.
pub fn small_integers(seed: u64, len: usize) -> Vec<f32> {
    let mut rng = Rng::with_seed(seed);
    (0..len).map(|_| rng.i8(-8..=8).into()).collect()
}

/// Twenty sweeps of a plate of 150 × 100 points.
fn stencil(bench: &Bench) -> Result<Outcome> {
    let (width, height, rounds) = (150u32, 100u32, 10u32);
    let mut plate = bench.device.upload(&small_integers(1, (width * height) as usize))?;
    let on_chip = 2 * plate.len() * size_of::<f32>();
    let time = if bench.side == Side::Rust {
        let service = bench.device.start_with::<Stencil>(Options::new().spare_on_chip(on_chip))?;
        bench.median(|| Ok(service.run(&mut plate, width, rounds)?))?
    } else {
        // SAFETY: these are the kernel's parameters, and the plate has that size.
        unsafe { bench.partner("stencil", [1024, on_chip], &[], &[width, height, rounds], &mut plate) }?
    };
    Outcome::new::<f32, _>(time, &plate)
}

/// 512 KiB of random bytes.
fn histogram(bench: &Bench) -> Result<Outcome> {
    let mut text = vec![U8x16::default(); 32 << 10];
    Rng::with_seed(2).fill(bytemuck::cast_slice_mut(&mut text));
    let text = bench.device.upload(&text)?;
    let mut counts = bench.device.zeroed(256)?;
    let time = if bench.side == Side::Rust {
        let service = bench.device.start::<Histogram>()?;
        bench.median(|| Ok(service.run(&text, &mut counts)?))?
    } else {
        // SAFETY: these are the kernel's parameters, and there is a count for each byte value.
        unsafe { bench.partner("histogram", [1024, 0], &[text.address()], &[text.len() as u32], &mut counts) }?
    };
    Outcome::new::<u32, _>(time, &counts)
}

/// 8,192 rows, each with 1 to 15 entries within 200 columns of the diagonal.
fn sparse_product(bench: &Bench) -> Result<Outcome> {
    let rows = 8192u32;
    let mut rng = Rng::with_seed(3);
    let (mut starts, mut columns) = (vec![0], Vec::new());
    for row in 0..rows {
        columns.extend((0..rng.u32(1..16)).map(|_| rng.u32(row.saturating_sub(200)..rows.min(row + 200))));
        starts.push(columns.len() as u32);
    }
    let device = bench.device;
    let values = device.upload(&small_integers(4, columns.len()))?;
    let x = device.upload(&small_integers(5, rows as usize))?;
    let (starts, columns) = (device.upload(&starts)?, device.upload(&columns)?);
    let mut y = device.zeroed(rows as usize)?;
    let time = if bench.side == Side::Rust {
        let service = device.start::<SparseProduct>()?;
        bench.median(|| Ok(service.run(&starts, &columns, &values, &x, &mut y)?))?
    } else {
        let inputs = [starts.address(), columns.address(), values.address(), x.address()];
        // SAFETY: these are the kernel's parameters, and the matrix's indices lie within the arrays.
        unsafe { bench.partner("sparse_product", [1024, 0], &inputs, &[rows], &mut y) }?
    };
    Outcome::new::<f32, _>(time, &y)
}

/// 8,192 random keys.
fn sort(bench: &Bench) -> Result<Outcome> {
    let mut rng = Rng::with_seed(6);
    let keys = bench.device.upload(&Vec::from_iter((0..8192).map(|_| rng.u32(..))))?;
    let mut sorted = bench.device.zeroed(keys.len())?;
    let on_chip = keys.len() * size_of::<u32>();
    let time = if bench.side == Side::Rust {
        let service = bench.device.start_with::<Sort>(Options::new().spare_on_chip(on_chip))?;
        bench.median(|| Ok(service.run(&keys, &mut sorted)?))?
    } else {
        // SAFETY: these are the kernel's parameters, and both buffers have that many keys.
        unsafe { bench.partner("sort", [1024, on_chip], &[keys.address()], &[keys.len() as u32], &mut sorted) }?
    };
    Outcome::new::<u32, _>(time, &sorted)
}

/// 128 rows of 1,000 scores.
fn softmax(bench: &Bench) -> Result<Outcome> {
    let (width, height) = (1000u32, 128u32);
    let mut rng = Rng::with_seed(7);
    let scores = bench.device.upload(&Vec::from_iter((0..width * height).map(|_| 20.0 * rng.f32() - 10.0)))?;
    let mut result = bench.device.zeroed(scores.len())?;
    let time = if bench.side == Side::Rust {
        let service = bench.device.start::<Softmax>()?;
        bench.median(|| Ok(service.run(&scores, &mut result, width)?))?
    } else {
        // SAFETY: these are the kernel's parameters, and both buffers have that size.
        unsafe { bench.partner("softmax", [1024, 0], &[scores.address()], &[width, height], &mut result) }?
    };
    Outcome::new::<f32, _>(time, &result)
}

/// One product of 128 × 128 × 128, timed over many.
pub fn matrix_product(bench: &Bench) -> Result<Outcome> {
    let rounds = if bench.device.is_simulator() { 1 } else { 32 };
    let matrix = |seed| {
        let chunks = Vec::from_iter(small_integers(seed, SIZE * SIZE).as_chunks().0.iter().copied().map(F16x8::from));
        bench.device.upload(&chunks)
    };
    let (a, b) = (matrix(8)?, matrix(9)?);
    let mut c = bench.device.zeroed::<F32x4>(SIZE * SIZE / 4)?;
    let time = if bench.side == Side::Rust {
        let service = bench.device.start::<MatrixProduct>()?;
        bench.median(|| Ok(service.run(&a, &b, &mut c, rounds)?))?
    } else {
        let on_chip = SIZE * (SIZE + 8) * (2 * size_of::<u16>() + size_of::<f32>());
        // SAFETY: these are the kernel's parameters, and the matrices have its size.
        unsafe { bench.partner("matrix_product", [256, on_chip], &[a.address(), b.address()], &[rounds], &mut c) }?
    };
    Outcome::new::<f32, _>(time / f64::from(rounds), &c)
}
