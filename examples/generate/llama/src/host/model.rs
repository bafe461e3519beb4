//! A model on a device, and its answers.

use anyhow::{Context, Result, ensure};
use dwell::{Cells, Client, Device, Options, Stream};
use dwell_gpu::{Bf16x8, F16x8, HalfChunk, Instance};

use super::{Checkpoint, Config, Format, plan, tapes};
use crate::{Decoder, Request};

/// How a prompt is answered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// The most tokens to make. The answer also ends at a stop token, and at the end of the model's context.
    pub tokens: usize,
    /// With 0, each token is the likeliest.
    pub temperature: f32,
    /// What the random choices follow from.
    pub seed: u64,
    /// Whether [`Generation::logits`] is wanted.
    pub keeps_logits: bool,
}

enum Service {
    Bf16(Client<Decoder<Bf16x8>>),
    F16(Client<Decoder<F16x8>>),
}

/// A model that is resident on a device. Up to four prompts take turns by token, and further ones wait.
pub struct Model {
    device: Device,
    config: Config,
    service: Service,
}

fn start<C: HalfChunk>(device: &Device, checkpoint: &Checkpoint, options: Options) -> Result<Client<Decoder<C>>>
where
    Decoder<C>: Instance,
{
    let room = device.spare_on_chip::<Decoder<C>>();
    let decoder = device.start_with::<Decoder<C>>(options.spare_on_chip(room))?;
    let Checkpoint { config, .. } = checkpoint;
    let plans = plan::plans(config.shape, decoder.stats().workers, room)?;
    decoder.load(tapes::upload(device, checkpoint, &plans).context("cannot upload the weights")?)?;
    decoder.prepare(&device.upload(&plans)?, &device.upload(&tapes::frequencies(config))?)?;
    Ok(decoder)
}

impl Model {
    /// Starts the service, and gives it the weights.
    pub fn start(device: &Device, checkpoint: &Checkpoint, options: Options) -> Result<Self> {
        let service = match checkpoint.format {
            Format::Bf16 => Service::Bf16(start(device, checkpoint, options)?),
            Format::F16 => Service::F16(start(device, checkpoint, options)?),
        };
        Ok(Self { device: device.clone(), config: checkpoint.config.clone(), service })
    }

    /// Begins to answer a prompt.
    pub fn generate(&self, prompt: &[u32], settings: Settings) -> Result<Generation> {
        let Self { device, config: Config { shape, context, stops, .. }, service } = self;
        let Settings { tokens, temperature, seed, keeps_logits } = settings;
        ensure!(!prompt.is_empty(), "the prompt has no tokens");
        ensure!(
            prompt.len() < *context,
            "the prompt has {} tokens, and the model's context is {context}, answer included",
            prompt.len()
        );
        if let Some(token) = prompt.iter().find(|&&token| token >= shape.vocabulary) {
            anyhow::bail!("the prompt has token {token}, and the model knows {}", shape.vocabulary);
        }
        ensure!(tokens > 0, "at least one token must be made");
        ensure!(
            (0.0..=1e6).contains(&temperature),
            "the temperature is {temperature}, and must be from 0 to a million"
        );

        let positions = prompt.len().saturating_add(tokens).min(*context) - 1;
        let cache = device.zeroed((shape.layers as usize * shape.entry() / 4).saturating_mul(positions));
        let cache = cache.with_context(|| format!("cannot make a cache for {positions} positions"))?.into_cells()?;
        let logits = device.zeroed(if keeps_logits { shape.vocabulary as usize } else { 0 })?.into_cells()?;
        let request = Request { seed, temperature, positions: positions.try_into()? };
        let (given, stops) = (device.upload(prompt)?, device.upload(stops)?);
        let stream = match service {
            Service::Bf16(decoder) => decoder.generate(&given, &stops, &cache, &logits, request),
            Service::F16(decoder) => decoder.generate(&given, &stops, &cache, &logits, request),
        };
        Ok(Generation { stream: stream?, unread: prompt.len() - 1, logits })
    }
}

/// What one position has done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// It has read a token of the prompt, and more follow.
    Read,
    /// It has chosen this token.
    Made(u32),
}

/// An answer that is being made. Dropping it cancels that.
pub struct Generation {
    stream: Stream<u32>,
    /// The steps that are still to read the prompt.
    unread: usize,
    logits: Cells<f32>,
}

impl Generation {
    /// The tokens of the whole answer.
    pub fn tokens(&mut self) -> Result<Vec<u32>> {
        let made = |step| if let Step::Made(token) = step { Some(token) } else { None };
        self.filter_map(|step| step.map(made).transpose()).collect()
    }

    /// Once the answer has ended, the logits of its last token, if the settings keep them.
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.logits.to_vec()?)
    }
}

impl Iterator for Generation {
    type Item = Result<Step>;

    fn next(&mut self) -> Option<Result<Step>> {
        let token = self.stream.next()?;
        let is_read = self.unread > 0;
        self.unread = self.unread.saturating_sub(1);
        Some(token.map(|token| if is_read { Step::Read } else { Step::Made(token) }).map_err(Into::into))
    }
}
