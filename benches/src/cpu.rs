//! The same jobs on the CPU, written so that the compiler uses its widest vectors.

use std::array::from_fn;
use std::hint::{black_box, spin_loop};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lstm::{Affine, Model};
use multiversion::multiversion;

use crate::jobs::{self, Data};
use crate::timing::{Sampler, Tally, back_to_back, by_rounds, spin_for};

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The ten least keys, in order.
type Best = [u64; 10];

#[inline(always)]
fn offer(best: &mut Best, key: u64) {
    if key < best[9] {
        let place = best.partition_point(|&other| other < key);
        best.copy_within(place..9, place + 1);
        best[place] = key;
    }
}

/// `rows` are padded to whole runs of 16 bytes, as is the query.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn scan(rows: &[u8], first: usize, query: &[u8]) -> Best {
    #[inline(always)]
    fn distance<const N: usize>(a: &[u8; N], b: &[u8; N]) -> i32 {
        let differences: [i16; N] = from_fn(|i| i16::from(a[i]) - i16::from(b[i]));
        differences.iter().fold(0, |sum, &d| sum.wrapping_add(i32::from(d) * i32::from(d)))
    }
    let mut best = [u64::MAX; _];
    let (wide, rest) = query.as_chunks::<64>();
    for (number, row) in rows.chunks_exact(query.len()).enumerate() {
        let (own, own_rest) = row.as_chunks::<64>();
        let mut sum = 0;
        for (a, b) in own.iter().zip(wide) {
            sum += distance(a, b);
        }
        for (a, b) in own_rest.as_chunks::<16>().0.iter().zip(rest.as_chunks().0) {
            sum += distance(a, b);
        }
        offer(&mut best, (sum as u64) << 32 | (first + number) as u64);
    }
    best
}

/// Times the ten nearest rows, with each of `threads` scanning its share. They spin between queries.
pub fn search([base, queries]: Data, threads: usize) -> Result<Sampler> {
    ensure!(base.width().is_multiple_of(16), "the rows must be whole runs of 16 bytes");
    let rows = Vec::from_iter(base.rows());
    let each = rows.len().div_ceil(threads);
    let shares = Vec::from_iter(rows.chunks(each).map(<[_]>::concat));
    Ok(Box::new(move |rounds, tally| search_shares(&shares, each, &Vec::from_iter(queries.rows()), rounds, tally)))
}

/// Each of `shares` but the last has `each` rows.
fn search_shares(shares: &[Vec<u8>], each: usize, queries: &[&[u8]], rounds: u32, tally: &mut Tally) -> Result<()> {
    let asked = AtomicUsize::new(0);
    let done = AtomicUsize::new(0);
    let best = Mutex::new([u64::MAX; 10]);
    let serve = |share: usize, round: usize| {
        let own = scan(&shares[share], share * each, queries[round % queries.len()]);
        let mut best = best.lock().expect("nobody panics");
        own.into_iter().for_each(|key| offer(&mut best, key));
        done.fetch_add(1, Release);
    };
    let await_count = |count: &AtomicUsize, least| {
        while count.load(Acquire) < least {
            spin_loop();
        }
    };
    std::thread::scope(|scope| {
        for share in 1..shares.len() {
            let serve = &serve;
            let asked = &asked;
            scope.spawn(move || {
                for round in 1..=rounds as usize {
                    await_count(asked, round);
                    serve(share, round);
                }
            });
        }
        let query = || {
            let round = asked.fetch_add(1, Release) + 1;
            serve(0, round);
            await_count(&done, round * shares.len());
            black_box(std::mem::replace(&mut *best.lock().expect("nobody panics"), [u64::MAX; _]));
            Ok(())
        };
        (0..rounds).try_for_each(|_| tally.time(query))
    })
}

const GATES: usize = 4 * 96;

/// A gate's value for each input, so that the sums run along the vectors.
fn transposed(affine: &Affine) -> Vec<[f32; GATES]> {
    (0..affine.columns).map(|column| from_fn(|row| affine.weights[row * affine.columns + column])).collect()
}

/// To within 10⁻⁴, as a continued fraction that has no call in it.
#[inline(always)]
fn tanh(x: f32) -> f32 {
    let square = (x * x).min(4.97 * 4.97);
    let x = x.clamp(-4.97, 4.97);
    x * (135_135.0 + square * (17_325.0 + square * (378.0 + square)))
        / (135_135.0 + square * (62_370.0 + square * (3150.0 + 28.0 * square)))
}

/// Adds the product of the weights and the inputs to the gates.
#[multiversion(targets("x86_64+avx512f+fma", "x86_64+avx2+fma"))]
fn add_product(weights: &[[f32; GATES]], inputs: &[f32], mut gates: [f32; GATES]) -> [f32; GATES] {
    for (part, sums) in gates.as_chunks_mut::<96>().0.iter_mut().enumerate() {
        let mut own = *sums;
        for (column, &input) in weights.iter().zip(inputs) {
            let column = &column.as_chunks::<96>().0[part];
            for unit in 0..96 {
                own[unit] = column[unit].mul_add(input, own[unit]);
            }
        }
        *sums = own;
    }
    gates
}

/// Moves a layer's cells on, and gives its outputs.
#[multiversion(targets("x86_64+avx512f+fma", "x86_64+avx2+fma"))]
fn activate(gates: &[f32; GATES], cells: &mut [f32; 96]) -> [f32; 96] {
    let sigmoid = |x: f32| 0.5 + 0.5 * tanh(0.5 * x);
    let mut outputs = [0.0; 96];
    for unit in 0..96 {
        cells[unit] = sigmoid(gates[96 + unit]) * cells[unit] + sigmoid(gates[unit]) * tanh(gates[192 + unit]);
        outputs[unit] = sigmoid(gates[288 + unit]) * tanh(cells[unit]);
    }
    outputs
}

struct Layer {
    input: Vec<[f32; GATES]>,
    recurrent: Vec<[f32; GATES]>,
    bias: [f32; GATES],
    /// The bias, plus the product of the recurrent weights and the last outputs.
    prepared: [f32; GATES],
    cells: [f32; 96],
    outputs: [f32; 96],
}

/// A model with 96 units, in `f32` on one core. As on the device, the recurrent products wait until a step has its answer.
struct Network {
    layers: Vec<Layer>,
    head: Affine,
}

impl Network {
    fn new(Model { layers, head }: Model) -> Self {
        let layer = |own: &lstm::Layer| {
            let bias = from_fn(|gate| own.input.bias[gate] + own.recurrent.bias[gate]);
            let input = transposed(&own.input);
            Layer {
                input,
                recurrent: transposed(&own.recurrent),
                bias,
                prepared: bias,
                cells: [0.0; 96],
                outputs: [0.0; 96],
            }
        };
        Self { layers: layers.iter().map(layer).collect(), head }
    }

    fn answer(&mut self, sample: &[f32]) -> f32 {
        let mut inputs = sample;
        for layer in &mut self.layers {
            layer.outputs = activate(&add_product(&layer.input, inputs, layer.prepared), &mut layer.cells);
            inputs = &layer.outputs;
        }
        self.head.bias[0] + self.head.weights.iter().zip(inputs).map(|(w, x)| w * x).sum::<f32>()
    }

    /// Does what the next answer needs, and does not depend on its sample.
    fn prepare(&mut self) {
        self.layers
            .iter_mut()
            .for_each(|layer| layer.prepared = add_product(&layer.recurrent, &layer.outputs, layer.bias));
    }
}

/// Times a model's answers alone. The rest of each step falls into the gap before the next.
pub fn lstm_spaced(model: Model, gap: Duration) -> Sampler {
    let sample = jobs::random(model.layers[0].input.columns);
    let mut network = Network::new(model);
    by_rounds(move |tally| {
        let start = Instant::now();
        network.prepare();
        spin_for(gap.saturating_sub(start.elapsed()));
        tally.time(|| Ok(_ = black_box(network.answer(black_box(&sample)))))
    })
}

/// Times a model's whole steps.
pub fn lstm_back_to_back(model: Model) -> Sampler {
    let sample = jobs::random(model.layers[0].input.columns);
    let mut network = Network::new(model);
    back_to_back(move || {
        black_box(network.answer(black_box(&sample)));
        network.prepare();
        Ok(())
    })
}

/// One iteration, which gives the new `r·z` and `r·r`.
#[multiversion(targets("x86_64+avx512f+fma", "x86_64+avx2+fma"))]
fn iterate(matrix: &solve::Matrix, inverse: &[f64], vectors: &mut [Vec<f64>; 4], rz: f64) -> [f64; 2] {
    let [x, r, p, q] = vectors;
    let mut curvature = 0.0;
    let mut sums = [[0.0; 8]; 2];
    for row in 0..q.len() {
        q[row] = matrix.row(row).map(|(column, value)| value * p[column]).sum();
        curvature += p[row] * q[row];
    }
    let alpha = rz / curvature;
    x.iter_mut().zip(&*p).for_each(|(x, p)| *x += alpha * p);
    for ((r, q), inverse) in
        r.as_chunks_mut::<8>().0.iter_mut().zip(q.as_chunks::<8>().0).zip(inverse.as_chunks::<8>().0)
    {
        for i in 0..8 {
            r[i] -= alpha * q[i];
            sums[0][i] += r[i] * r[i] * inverse[i];
            sums[1][i] += r[i] * r[i];
        }
    }
    let sums = sums.map(|parts| parts.iter().sum::<f64>());
    let beta = sums[0] / rz;
    p.iter_mut().zip(&*r).zip(inverse).for_each(|((p, r), inverse)| *p = r * inverse + beta * *p);
    sums
}

/// A round is one solve on one core, whose time is divided by its iterations. The rows are a multiple of 8.
pub fn conjugate_gradient(matrix: solve::Matrix) -> Sampler {
    by_rounds(move |tally| time_iteration(&matrix).map(|time| tally.record(time)))
}

fn time_iteration(matrix: &solve::Matrix) -> Result<Duration> {
    let n = matrix.rows();
    let b = matrix.times(&vec![1.0; matrix.rows()]);
    let inverse = Vec::from_iter((0..n).map(|row| 1.0 / matrix.get(row, row)));
    let z = Vec::from_iter(b.iter().zip(&inverse).map(|(b, inverse)| b * inverse));
    let mut sums = [&z, &b].map(|other| b.iter().zip(other).map(|(a, b)| a * b).sum::<f64>());
    let goal = sums[1] * 1e-16;
    let mut vectors = [vec![0.0; n], b, z, vec![0.0; n]];
    let mut iterations = 0;
    let start = Instant::now();
    while sums[1] > goal {
        sums = iterate(matrix, &inverse, &mut vectors, sums[0]);
        iterations += 1;
    }
    let took = start.elapsed();
    ensure!(vectors[0].iter().all(|x| (x - 1.0).abs() < 1e-4), "a wrong solution");
    Ok(took / iterations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scan_finds_what_the_device_does() {
        let [base, queries] = jobs::images(40).unwrap();
        let mut searcher = search::Searcher::start(&dwell::Device::simulator().unwrap(), &base, drop).unwrap();
        let query = queries.rows().next().unwrap();
        let expected =
            searcher.nearest(query, 10).unwrap().iter().map(|n| (n.distance as u64) << 32 | u64::from(n.row));
        assert!(expected.eq(scan(&Vec::from_iter(base.rows()).concat(), 0, query)));
    }

    #[test]
    fn the_network_gives_what_the_device_does_over_several_steps() {
        let model = jobs::model();
        let mut runner =
            lstm::Runner::start(&dwell::Device::simulator().unwrap(), &model, dwell::Options::new()).unwrap();
        let mut network = Network::new(model);
        for sample in [(); 3].map(|()| jobs::random(128)) {
            assert!((runner.step(&sample).unwrap()[0] - network.answer(&sample)).abs() < 2e-4);
            network.prepare();
        }
    }
}
