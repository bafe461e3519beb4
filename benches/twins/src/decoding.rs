//! Running the three decoders on a code's shots.

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use dwell::{Device, Options};

use crate::code::Code;
use crate::partner;
use crate::services::decoder::{Answer, Decoder, Settings};
use crate::services::idiomatic_decoder::IdiomaticDecoder;

/// Decodes all shots with a warp or a lane for each check.
pub type Decode = fn(&Device, &Code, bool) -> Result<Vec<Answer>>;

fn settings(by_warp: bool) -> Settings {
    Settings { iterations: 30, scale: 0.75, by_warp: by_warp.into(), ..Settings::zeroed() }
}

/// With the decoder that was written for the first release.
pub fn unchanged(device: &Device, code: &Code, by_warp: bool) -> Result<Vec<Answer>> {
    let decoder = device.start_with::<Decoder>(Options::new().spare_on_chip(code.on_chip_bytes()))?;
    decoder.load(&device.upload(&code.starts)?, &device.upload(&code.variables)?, &device.upload(&code.edges)?)?;
    decoder.configure(settings(by_warp))?;
    code.syndromes.iter().map(|syndrome| Ok(decoder.decode(0, syndrome)?)).collect()
}

/// With the decoder that uses views and votes.
pub fn idiomatic(device: &Device, code: &Code, by_warp: bool) -> Result<Vec<Answer>> {
    let decoder = device.start_with::<IdiomaticDecoder>(Options::new().spare_on_chip(code.on_chip_bytes()))?;
    let edges = device.upload(bytemuck::cast_slice(&code.edges))?;
    decoder.load(&device.upload(&code.starts)?, &device.upload(&code.variables)?, &edges)?;
    decoder.configure(settings(by_warp))?;
    code.syndromes.iter().map(|syndrome| Ok(decoder.decode(syndrome)?)).collect()
}

/// With the decoder in CUDA C.
pub fn in_cuda(device: &Device, code: &Code, by_warp: bool) -> Result<Vec<Answer>> {
    let kernel = partner::compile(device, "decoder")?;
    let (starts, edges) = (device.upload(&code.starts)?, device.upload(&code.edges)?);
    let (variables, syndromes) = (device.upload(&code.variables)?, device.upload(&code.syndromes)?);
    let mut answers = device.zeroed(code.syndromes.len())?;
    let launch = kernel.launch([1; 3], [1024, 1, 1]).on_chip(code.on_chip_bytes() as u32);
    let launch = launch.buffer(&starts).buffer(&variables).buffer(&edges).buffer(&syndromes).buffer_mut(&mut answers);
    let sizes = [starts.len() - 1, variables.len(), edges.len(), syndromes.len(), by_warp.into()];
    let launch = sizes.into_iter().fold(launch, |launch, size| launch.value(size as u32));
    // SAFETY: these are the kernel's parameters, and the graph's indices lie within its arrays.
    unsafe { launch.value(settings(by_warp).gamma0).run() }?;
    Ok(answers.to_vec()?)
}

/// Fails unless every shot has the reference's iterations and prediction.
pub fn check(code: &Code, answers: &[Answer]) -> Result<()> {
    ensure!(answers.len() == code.expected.len(), "{} of {} shots have answers", answers.len(), code.expected.len());
    for (shot, (answer, expected)) in answers.iter().zip(&code.expected).enumerate() {
        let found = [answer.iterations, answer.observables];
        ensure!(found == *expected, "shot {shot} has the iterations and prediction {found:?}, and not {expected:?}");
    }
    Ok(())
}

/// The slope of a shot's time against its iterations, by least squares.
pub fn microseconds_per_iteration(answers: &[Answer]) -> f64 {
    let mean = |of: &dyn Fn(f64, f64) -> f64| {
        let terms = answers.iter().map(|answer| of(answer.iterations.into(), f64::from(answer.device_ns) / 1e3));
        terms.sum::<f64>() / answers.len() as f64
    };
    let (x, y) = (mean(&|x, _| x), mean(&|_, y| y));
    (mean(&|x, y| x * y) - x * y) / (mean(&|x, _| x * x) - x * x)
}
