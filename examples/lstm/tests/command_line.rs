//! The program against a plain `f64` LSTM, and on files that it must refuse.

use std::collections::BTreeMap;
use std::process::Command;

use safetensors::{Dtype, tensor::TensorView};

/// Each tensor's shape and values.
type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

fn random(len: usize, size: f32) -> Vec<f32> {
    (0..len).map(|_| (fastrand::f32() * 2.0 - 1.0) * size).collect()
}

/// The weights are twice as large as PyTorch's first ones, so that the state matters.
fn model(layers: usize, inputs: usize, units: usize, outputs: usize) -> Tensors {
    fastrand::seed(1);
    let mut shapes = vec![("head.weight".into(), vec![outputs, units]), ("head.bias".into(), vec![outputs])];
    for layer in 0..layers {
        for (part, columns) in [("ih", if layer == 0 { inputs } else { units }), ("hh", units)] {
            shapes.push((format!("lstm.weight_{part}_l{layer}"), vec![4 * units, columns]));
            shapes.push((format!("lstm.bias_{part}_l{layer}"), vec![4 * units]));
        }
    }
    let fill = |shape: &[usize]| random(shape.iter().product(), 2.0 / (units as f32).sqrt());
    shapes.into_iter().map(|(name, shape)| (name, (shape.clone(), fill(&shape)))).collect()
}

fn reference(tensors: &Tensors, samples: &[f32]) -> Vec<Vec<f64>> {
    let affine = |name: &dyn Fn(&str) -> String, x: &[f64]| {
        let rows = tensors[&name("weight")].1.chunks(x.len());
        let bias = tensors.get(&name("bias"));
        let dot = |row: &[f32]| row.iter().zip(x).map(|(&w, x)| f64::from(w) * x).sum::<f64>();
        Vec::from_iter(rows.enumerate().map(|(i, row)| dot(row) + bias.map_or(0.0, |bias| bias.1[i].into())))
    };
    let inputs = tensors["lstm.weight_ih_l0"].0[1];
    let units = tensors["head.weight"].0[1];
    let layers = tensors.keys().filter(|name| name.contains("weight_hh")).count();
    let mut states = vec![(vec![0.0; units], vec![0.0; units]); layers];
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let step = |sample: &[f32]| {
        let mut x = Vec::from_iter(sample.iter().map(|&value| f64::from(value)));
        for (layer, (hidden, cell)) in states.iter_mut().enumerate() {
            let [a, b] = [("ih", &x), ("hh", &*hidden)]
                .map(|(part, x)| affine(&|kind| format!("lstm.{kind}_{part}_l{layer}"), x));
            for unit in 0..units {
                let [i, f, g, o] = [0, 1, 2, 3].map(|gate| a[gate * units + unit] + b[gate * units + unit]);
                cell[unit] = sigmoid(f) * cell[unit] + sigmoid(i) * g.tanh();
                hidden[unit] = sigmoid(o) * cell[unit].tanh();
            }
            x.clone_from(hidden);
        }
        affine(&|kind| format!("head.{kind}"), &x)
    };
    samples.chunks(inputs).map(step).collect()
}

fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// The lines of outputs, or else the error.
fn run(tensors: &Tensors, ty: &str, shape: &str, data: &[u8]) -> Result<Vec<Vec<f64>>, String> {
    run_on("sim", tensors, ty, shape, data)
}

fn run_on(device: &str, tensors: &Tensors, ty: &str, shape: &str, data: &[u8]) -> Result<Vec<Vec<f64>>, String> {
    let folder = tempfile::tempdir().unwrap();
    let [model, inputs] = ["model.safetensors", "inputs.npy"].map(|name| folder.path().join(name));
    let raw = Vec::from_iter(tensors.iter().map(|(name, (shape, values))| (name, shape, bytes(values))));
    let views =
        raw.iter().map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.to_vec(), bytes).unwrap()));
    safetensors::serialize_to_file(views, None, &model).unwrap();
    let header = format!("{:117}\n", format!("{{'descr': '{ty}', 'fortran_order': False, 'shape': ({shape}), }}"));
    std::fs::write(&inputs, [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()).unwrap();

    let output =
        Command::new(env!("CARGO_BIN_EXE_lstm")).args([model, inputs]).env("DWELL_DEVICE", device).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let lines = out.lines().map(|line| line.split(' ').map(|value| value.parse().unwrap()).collect());
    if output.status.success() { Ok(lines.collect()) } else { Err(errors) }
}

#[test]
fn every_size_follows_the_plain_version() {
    for (layers, inputs, units, outputs, steps) in [(2, 128, 96, 16, 300), (1, 50, 33, 3, 100), (2, 1, 5, 1, 300)] {
        let mut tensors = model(layers, inputs, units, outputs);
        let samples = random(steps * inputs, 2.0);
        tensors.retain(|name, _| layers == 2 || !name.contains("lstm.bias"));
        let found = run(&tensors, "<f4", &format!("{steps}, {inputs}"), &bytes(&samples)).unwrap();
        let expected = reference(&tensors, &samples);
        assert!(found.len() == steps && found.iter().all(|line| line.len() == outputs));
        let worst =
            found.concat().iter().zip(expected.concat()).fold(0.0, |worst, (a, b)| f64::max(worst, (a - b).abs()));
        assert!(worst < 2e-3, "with {units} units it is off by {worst}");
    }
}

#[test]
fn a_small_gpu_runs_what_fits_and_refuses_the_rest_with_the_numbers() {
    let run = |layers, units| run_on("sim:t4", &model(layers, 1, units, 1), "<f4", "1, 1", &[0; 4]);
    assert!(run(1, 64).is_ok() && run(2, 32).is_ok());
    let errors = run(2, 50).unwrap_err();
    assert!(errors.contains("2 layers, padded to 64 units") && errors.contains("allows 65536"), "{errors}");
}

#[test]
fn doubles_and_a_batch_axis_give_the_same_outputs() {
    let tensors = model(1, 3, 4, 2);
    let samples = random(15, 1.0);
    let doubles = Vec::from_iter(samples.iter().flat_map(|&value| f64::from(value).to_le_bytes()));
    assert_eq!(
        run(&tensors, "<f8", "5, 1, 3", &doubles).unwrap(),
        run(&tensors, "<f4", "5, 3", &bytes(&samples)).unwrap()
    );
}

#[test]
fn a_model_that_cannot_run_is_refused_with_the_cause() {
    let changed = |name: &str, tensor: Option<(Vec<usize>, Vec<f32>)>| {
        let mut tensors = model(1, 2, 2, 1);
        tensors.remove(name);
        tensors.extend(tensor.map(|tensor| (name.into(), tensor)));
        tensors
    };
    for (tensors, cause) in [
        (model(2, 2, 97, 1), "97 units, 2 inputs and 1 outputs; the limit is 2 layers of 96 units"),
        (model(3, 2, 2, 1), "3 layers"),
        (model(1, 2, 2, 17), "17 outputs"),
        (changed("head.weight", None), "no `head.weight`"),
        (changed("head.bias", Some((vec![2], vec![0.0; 2]))), "`head.bias` has the shape [2], and should have [1]"),
        (changed("head.bias", Some((vec![1], vec![1e5]))), "100000, and half precision reaches 65504"),
        (changed("lstm.weight_ih_l0_reverse", Some((vec![1], vec![0.0]))), "bidirectional"),
        (changed("norm.weight", Some((vec![1], vec![0.0]))), "`norm.weight`"),
    ] {
        let errors = run(&tensors, "<f4", "1, 2", &[0; 8]).unwrap_err();
        assert!(errors.contains(cause), "{errors}");
    }
}

#[test]
fn bad_inputs_are_named_with_their_file() {
    for (ty, shape, data, cause) in [
        ("<f4", "1, 3", vec![0; 12], "shape is [1, 3], and the model takes steps by 2"),
        ("<i4", "1, 2", vec![0; 8], "element type is '<i4'"),
        ("<f4", "9999999999999, 2", vec![0; 12], "truncated"),
        ("<f4", "2, 2", bytes(&[0.0, 0.0, f32::NAN, 0.0]), "step 1 of"),
    ] {
        let errors = run(&model(1, 2, 2, 1), ty, shape, &data).unwrap_err();
        assert!(errors.contains(cause) && errors.contains("inputs.npy"), "{errors}");
    }
}
