//! A model's weights, and reading them from a PyTorch state dict.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

/// A matrix, row by row, and a bias for each row.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Affine {
    pub columns: usize,
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

/// One layer. Each part has the rows of the input, forget, cell and output gates, in that order.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Layer {
    pub input: Affine,
    pub recurrent: Affine,
}

/// Layers of one size, and a linear head.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Model {
    pub layers: Vec<Layer>,
    pub head: Affine,
}

impl Model {
    /// Reads `lstm.weight_ih_l0` and so on, `head.weight` and `head.bias`. A bias may be absent.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&std::fs::read(path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).context("it is not a whole .safetensors file")?;
        let mut tensors = Tensors(file.tensors().into_iter().collect());
        if let Some(name) = tensors.0.keys().find(|name| name.ends_with("_reverse") || name.contains("weight_hr")) {
            bail!("it has `{name}`; an LSTM that is bidirectional or has projections is not supported");
        }
        let [_, inputs] = tensors.shape("lstm.weight_ih_l0")?;
        let [_, units] = tensors.shape("lstm.weight_hh_l0")?;
        let mut layers = Vec::new();
        while tensors.0.contains_key(&format!("lstm.weight_ih_l{}", layers.len())) {
            let number = layers.len();
            let inputs = if layers.is_empty() { inputs } else { units };
            let mut part =
                |part, columns| tensors.take(|kind| format!("lstm.{kind}_{part}_l{number}"), [4 * units, columns]);
            layers.push(Layer { input: part("ih", inputs)?, recurrent: part("hh", units)? });
        }
        let head = tensors.take(|kind| format!("head.{kind}"), [tensors.shape("head.weight")?[0], units])?;
        if let Some(name) = tensors.0.keys().min() {
            bail!("it has `{name}`, which is part of neither `lstm` nor `head`, and would be left out");
        }
        Ok(Self { layers, head })
    }

    /// The values in one sample.
    pub fn inputs(&self) -> usize {
        self.layers.first().map_or(0, |layer| layer.input.columns)
    }
}

/// The tensors that have not been used yet.
struct Tensors<'a>(HashMap<String, TensorView<'a>>);

impl Tensors<'_> {
    fn shape(&self, name: &str) -> Result<[usize; 2]> {
        match *self.0.get(name).with_context(|| format!("it has no `{name}`"))?.shape() {
            [rows, columns] if rows.min(columns) > 0 => Ok([rows, columns]),
            ref shape => bail!("`{name}` has the shape {shape:?}, and should be a matrix"),
        }
    }

    fn take(&mut self, name: impl Fn(&str) -> String, [rows, columns]: [usize; 2]) -> Result<Affine> {
        let weights = self
            .values(&name("weight"), &[rows, columns])?
            .with_context(|| format!("it has no `{}`", name("weight")))?;
        Ok(Affine { columns, weights, bias: self.values(&name("bias"), &[rows])?.unwrap_or_else(|| vec![0.0; rows]) })
    }

    fn values(&mut self, name: &str, shape: &[usize]) -> Result<Option<Vec<f32>>> {
        let Some(tensor) = self.0.remove(name) else { return Ok(None) };
        ensure!(tensor.shape() == shape, "`{name}` has the shape {:?}, and should have {shape:?}", tensor.shape());
        fn each<const N: usize>(bytes: &[u8], value: fn([u8; N]) -> f32) -> Vec<f32> {
            bytes.as_chunks().0.iter().copied().map(value).collect()
        }
        let values = match tensor.dtype() {
            Dtype::F32 => each(tensor.data(), f32::from_le_bytes),
            Dtype::F64 => each(tensor.data(), |bytes| f64::from_le_bytes(bytes) as f32),
            Dtype::F16 => each(tensor.data(), |bytes| f16::from_le_bytes(bytes).into()),
            Dtype::BF16 => each(tensor.data(), |bytes| bf16::from_le_bytes(bytes).into()),
            other => bail!("`{name}` has elements of type {other:?}, and should have floats"),
        };
        check_range(&values).with_context(|| format!("`{name}` cannot be used"))?;
        Ok(Some(values))
    }
}

/// Fails unless half precision can hold every value.
pub(crate) fn check_range(values: &[f32]) -> Result<()> {
    let fits = |value: &f32| value.abs() <= f16::MAX.to_f32_const();
    // The first pass has no branch, so it is quick.
    if !values.iter().fold(true, |all, value| all & fits(value))
        && let Some(value) = values.iter().find(|value| !fits(value))
    {
        bail!("it has the value {value}, and half precision reaches {}", f16::MAX);
    }
    Ok(())
}
