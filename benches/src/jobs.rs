//! The examples' jobs. Only the digits are real data; the time of the others depends on their shape.

use std::path::Path;

use anyhow::Result;
use dwell::{Device, Options};
use lstm::{Affine, Layer, Model, Runner};
use search::{Element, Matrix, Searcher};

use crate::calls::Call;

/// The rows to search, and the queries.
pub type Data = [Matrix; 2];

/// The shipped digits.
pub fn digits(folder: &Path) -> Result<Data> {
    Ok([Matrix::read(&folder.join("digits-base.npy"))?, Matrix::read(&folder.join("digits-queries.npy"))?])
}

/// Random rows as wide as Fashion-MNIST's.
pub fn images(rows: usize) -> Result<Data> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = |rows| {
        let mut bytes = vec![0; rows * 784];
        rng.fill(&mut bytes);
        Matrix::new(Element::U8, 784, bytes)
    };
    Ok([random(rows)?, random(200)?])
}

/// Finds the ten nearest rows of each query in turn.
pub fn search(device: &Device, [base, queries]: &Data) -> Result<Call> {
    let mut searcher = Searcher::start(device, base, drop)?;
    let mut next = 0;
    let queries = Vec::from_iter(queries.rows().map(Vec::from));
    Ok(Box::new(move || {
        next = (next + 1) % queries.len();
        searcher.nearest(&queries[next], 10).map(drop)
    }))
}

/// Random values that are as large as a fresh LSTM's weights.
pub fn random(len: usize) -> Vec<f32> {
    (0..len).map(|_| fastrand::f32() / 5.0 - 0.1).collect()
}

/// Two layers of 96 units, with 128 inputs and one output.
pub fn model() -> Model {
    let affine = |rows, columns| Affine { columns, weights: random(rows * columns), bias: random(rows) };
    let layers = [128, 96].map(|inputs| Layer { input: affine(4 * 96, inputs), recurrent: affine(4 * 96, 96) });
    Model { layers: layers.into(), head: affine(1, 96) }
}

/// Takes one step of that model, from `f32` inputs.
pub fn lstm(device: &Device, options: Options) -> Result<Call> {
    let mut runner = Runner::start(device, &model(), options)?;
    let sample = random(128);
    Ok(Box::new(move || runner.step(&sample).map(drop)))
}
