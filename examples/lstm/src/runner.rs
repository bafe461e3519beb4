//! The host's side: picks the least size that holds a model, and pads the model to it. A unit whose
//! weights are zeros stays at zero.

use anyhow::{Context, Result, bail, ensure};
use dwell::{Device, Options};
use dwell_gpu::{F16x8, Instance};
use half::{f16, slice::HalfFloatSliceExt};

use crate::model::check_range;
use crate::service::{GATES, Network, OUTPUTS};
use crate::{Affine, Layer, Model};

type Step = Box<dyn FnMut(&[f32]) -> dwell::Result<[f32; OUTPUTS]> + Send>;

/// A model on a device, with its state, which starts as zeros.
pub struct Runner {
    step: Step,
    inputs: usize,
    outputs: usize,
    last: [f32; OUTPUTS],
}

impl Runner {
    /// Starts a service, and loads the model into it.
    pub fn start(device: &Device, model: &Model, options: Options) -> Result<Self> {
        let inputs = model.inputs();
        let units = model.head.columns;
        let outputs = model.head.bias.len();
        let layers = model.layers.len();
        let step = match (layers, outputs, inputs, units) {
            (1..=2, ..=OUTPUTS, ..=32, ..=32) => start::<4, 4>(device, model, options)?,
            (1..=2, ..=OUTPUTS, ..=64, ..=64) => start::<8, 8>(device, model, options)?,
            (1..=2, ..=OUTPUTS, ..=128, ..=96) => start::<16, 12>(device, model, options)?,
            _ => bail!(
                "the model has {layers} layers of {units} units, {inputs} inputs and {outputs} outputs; the limit is \
                 2 layers of 96 units, 128 inputs and {OUTPUTS} outputs"
            ),
        };
        Ok(Self { step, inputs, outputs, last: [0.0; _] })
    }

    /// Takes one sample, and gives its outputs.
    pub fn step(&mut self, sample: &[f32]) -> Result<&[f32]> {
        ensure!(sample.len() == self.inputs, "it has {} values, and the model takes {}", sample.len(), self.inputs);
        check_range(sample)?;
        self.last = (self.step)(sample)?;
        ensure!(
            self.last.iter().all(|output| !output.is_nan()),
            "a sum has overflowed half precision; scale the inputs down"
        );
        Ok(&self.last[..self.outputs])
    }
}

/// Starts the network with `IN` chunks of inputs and `OUT` chunks of units, and loads the model into it.
fn start<const IN: usize, const OUT: usize>(device: &Device, model: &Model, options: Options) -> Result<Step>
where
    Network<IN, OUT>: Instance,
{
    let [inputs, units] = [8 * IN, 8 * OUT];
    let layers = model.layers.len();
    let spare = layers * GATES * units * units * size_of::<f16>();
    let network = device.start_with::<Network<IN, OUT>>(options.spare_on_chip(spare));
    let network = network.with_context(|| format!("cannot start {layers} layers, padded to {units} units"))?;
    for (layer, inputs) in model.layers.iter().zip([inputs, units]) {
        let (rows, bias) = padded_layer(layer, inputs, units);
        network.add_layer(&device.upload(&rows)?, &device.upload(&bias)?)?;
    }
    let rows = Vec::from_iter((0..OUTPUTS).flat_map(|row| padded_row(&model.head, row, units)));
    let bias = Vec::from_iter((0..OUTPUTS).map(|row| model.head.bias.get(row).copied().unwrap_or_default()));
    network.set_head(&device.upload(&rows)?, &device.upload(&bias)?)?;
    let mut input = [F16x8::default(); IN];
    Ok(Box::new(move |sample| {
        bytemuck::cast_slice_mut::<_, f16>(&mut input)[..sample.len()].convert_from_f32_slice(sample);
        network.step(&input)
    }))
}

/// A row of `columns`, which is all zeros if there is no such row.
fn padded_row(affine: &Affine, row: usize, columns: usize) -> impl Iterator<Item = F16x8> {
    let own = affine.weights.chunks(affine.columns).nth(row).unwrap_or_default();
    (0..columns).step_by(8).map(|first| std::array::from_fn(|i| own.get(first + i).copied().unwrap_or_default()).into())
}

/// Each lane's row, and its bias.
fn padded_layer(Layer { input, recurrent }: &Layer, inputs: usize, units: usize) -> (Vec<F16x8>, Vec<f32>) {
    let real = recurrent.columns;
    let rows = (0..GATES * units)
        .map(|lane| if lane / GATES < real { lane % GATES * real + lane / GATES } else { usize::MAX });
    let weights = rows.clone().flat_map(|row| padded_row(input, row, inputs).chain(padded_row(recurrent, row, units)));
    let bias = rows.map(|row| input.bias.get(row).zip(recurrent.bias.get(row)).map_or(0.0, |(a, b)| a + b));
    (weights.collect(), bias.collect())
}
