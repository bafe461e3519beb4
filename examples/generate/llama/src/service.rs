//! The service. A flow loops over the tokens, and each token is a team on all the workers.
//!
//! Every worker has whole vectors and a share of the rows of each matrix. So each step multiplies, and then gathers.

use core::f32::consts::TAU;

use bytemuck::{Pod, Zeroable};
use dwell_gpu::math::{cos, mul_add, sigmoid, sin};
use dwell_gpu::{
    Bf16x8, Block, Cell, Cells, F16x8, F32x4, Flow, HalfChunk, Kept, OnChip, Parent, PerLane, Pipeline, Rows, Sender,
    SharedBuffer, Slice, Stages, State, Team, rolled, unhoisted,
};

use crate::LANES;
use crate::attention::{self, Context, TRIP, WarpParts};
use crate::sampling;
use crate::shape::matrix::{DOWN, INNER, LOGITS, OUTPUT, QKV};
use crate::shape::{CHUNK, Plan};
use crate::tape::{Partials, Quad, multiply, normalise};

/// What is the same for every token of a prompt.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    /// What the random choices follow from.
    pub seed: u64,
    /// With 0, the likeliest token is chosen.
    pub temperature: f32,
    /// The most positions to go through. The cache has room for so many.
    pub positions: u32,
}

/// A worker's vectors.
#[derive(State)]
struct Vectors {
    /// In registers, its numbers and all that follows from them would crowd the loops.
    plan: OnChip<Plan, 1>,
    residual: OnChip<f32>,
    /// The input of the next matrix.
    input: OnChip<f32>,
    /// What was gathered last: queries, keys and values, then the parts of attention, then the feed-forward network's inner values.
    gathered: OnChip<f32>,
    /// This worker's share of what is gathered next.
    sums: OnChip<f32>,
    /// The new keys and values of its share of the layers. A write to the cache would cost the next gather a fence, so they wait here.
    entries: OnChip<f32>,
    /// For each of its rows of queries, keys and values, the turns by which a position rotates it towards its neighbour.
    frequencies: OnChip<f64>,
    /// The cosine and sine of that at this position.
    rotations: OnChip<[f32; 2]>,
    partials: Partials,
    warp_parts: WarpParts,
}

/// A model whose weights are chunks of type `C`.
#[derive(State)]
pub struct Decoder<C: HalfChunk> {
    /// The embeddings, and then each worker's tape.
    weights: SharedBuffer<Quad<C>>,
    stages: Stages<Quad<C>>,
    vectors: Vectors,
}

#[dwell_gpu::service(lanes = LANES, workers = all, flows = 4, instances(
    /// A model in `bf16`.
    Bf16Decoder = Decoder<Bf16x8>,
    /// A model in `f16`.
    F16Decoder = Decoder<F16x8>,
))]
impl<C: HalfChunk> Decoder<C> {
    fn init(block: &mut Block) -> Self {
        let vectors = Vectors {
            plan: block.on_chip(|_| Plan::zeroed()),
            residual: OnChip::default(),
            input: OnChip::default(),
            gathered: OnChip::default(),
            sums: OnChip::default(),
            entries: OnChip::default(),
            frequencies: OnChip::default(),
            rotations: OnChip::default(),
            partials: block.on_chip(|_| 0.0),
            warp_parts: block.on_chip(|_| Zeroable::zeroed()),
        };
        Self { weights: block.shared_buffer(), stages: Stages::default(), vectors }
    }

    /// Takes the weights.
    pub fn load(&mut self, block: &mut Block, weights: Kept<Quad<C>>) {
        self.weights.replace(block, weights);
    }

    /// Gives each worker its plan, and makes its arrays.
    #[team]
    pub fn prepare(
        &mut self,
        block: &mut Block,
        team: &mut Team,
        plans: Slice<'_, Plan>,
        frequencies: Slice<'_, [f64; 4]>,
    ) {
        let (plan, vectors) = (&plans[team.index()], &mut self.vectors);
        block.update(&mut vectors.plan, |_, _| *plan);
        let frequencies = frequencies[team.share(frequencies.len())].as_flattened();
        vectors.frequencies = block.alloc(frequencies.len(), |row| frequencies[row]);
        vectors.rotations = block.alloc(frequencies.len(), |_| [0.0; 2]);
        vectors.residual = block.alloc(plan.shape.hidden as usize, |_| 0.0);
        vectors.input = block.alloc(plan.input as usize, |_| 0.0);
        vectors.gathered = block.alloc(plan.gathered as usize, |_| 0.0);
        vectors.sums = block.alloc(plan.sums as usize, |_| 0.0);
        vectors.entries = block.alloc(plan.entries as usize, |_| 0.0);
        self.stages = block.alloc_stages(plan.piece_len as usize, plan.stages as usize);
    }

    /// Reads a token. If it `chooses`, it gives the [key](sampling::key) of the next.
    #[child(team, max)]
    #[expect(clippy::too_many_arguments, reason = "three of them are every team's")]
    fn step(
        &mut self,
        block: &mut Block,
        team: &mut Team,
        cache: Cells<'_, F32x4>,
        logits: Cells<'_, f32>,
        request: Request,
        token: u32,
        position: u32,
        chooses: u32,
    ) -> u64 {
        let Self { weights, stages, vectors } = self;
        let Plan { shape, tape: [start, end], .. } = vectors.plan[0];
        let weights = weights.read();
        let pieces = weights.slice(start as usize..end as usize).pieces(stages.piece_len());
        let layers = cache.rows(request.positions as usize * shape.entry() / 4);
        stages.stream(block, pieces, |block, tape| {
            vectors.embed(block, &Rows::new(weights.as_flattened(), shape.hidden / CHUNK)[token], position);
            // One loop for all four matrices keeps the code short enough for the instruction cache.
            unhoisted(4 * shape.layers as usize, |step| {
                let (layer, matrix) = (step as u32 / 4, step as u32 % 4);
                if matrix == OUTPUT {
                    vectors.attend(block, team, layer, &layers[layer], position);
                }
                vectors.apply(block, team, tape, matrix);
            });
            vectors.write_entries(block, layers, position);
            if chooses == 0 { 0 } else { vectors.choose(block, tape, logits, request, position) }
        })
    }

    /// Streams the token that follows each position: the rest of the prompt, and then those that it chooses, up to one of `stops`.
    /// Unless `logits` is empty, each choice leaves them there.
    pub async fn generate(
        flow: Flow<'_, Self>,
        prompt: Slice<'_, u32>,
        stops: Slice<'_, u32>,
        cache: Cells<'_, F32x4>,
        logits: Cells<'_, f32>,
        request: Request,
        mut tokens: Sender<'_, u32>,
    ) {
        let mut token = prompt[0];
        for position in 0..request.positions {
            let given = prompt[..].get(position as usize + 1).copied();
            let step = Self::child().step(cache, logits, request, token, position, given.is_none().into());
            let best = flow.run(step).await;
            token = given.unwrap_or(sampling::token_of(best));
            tokens.send(token).await;
            if given.is_none() && stops.contains(&token) {
                break;
            }
        }
    }
}

impl Vectors {
    /// Starts the residual stream, and works out the position's rotations.
    #[inline(always)]
    fn embed<C: HalfChunk>(&mut self, block: &mut Block, embedding: &[C], position: u32) {
        block.for_each(embedding.len(), &mut self.residual, |i, residual| {
            residual.cast::<[f32; 8]>()[i].set(embedding[i].into());
        });
        block.update(&mut self.rotations, |row, _| {
            let angle = TAU * (self.frequencies[row] * f64::from(position)).fract() as f32;
            [cos(angle), sin(angle)]
        });
    }

    /// Multiplies by one of a layer's matrices, and gathers what comes of that.
    #[inline(always)]
    fn apply<'a, C: HalfChunk>(
        &mut self,
        block: &mut Block,
        team: &mut Team,
        tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, Quad<C>>>>,
        matrix: u32,
    ) {
        let is_normed = matrix == QKV || matrix == INNER;
        let epsilon = self.plan[0].shape.epsilon;
        let scale = if is_normed { normalise(block, tape, &self.residual, epsilon, &mut self.input) } else { 1.0 };
        let share = self.plan[0].shares[matrix as usize];
        let input = if matrix == DOWN { self.gathered.cast() } else { self.input.cast() };
        unhoisted(share.tiles as usize, |tile| {
            multiply(block, tape, share, input, &mut self.partials, (&mut self.sums, tile as u32 * share.height));
        });

        let groups = share.groups as usize;
        if !is_normed {
            let new = |i: usize, old: &[f32]| old[i] + self.sums[i as u32 - 4 * share.first];
            return team.all_gather_rows(block, &mut self.residual, groups, 4, new);
        }
        let width = if matrix == QKV { 4 } else { 2 };
        team.all_gather_rows(block, &mut self.gathered, groups, width as usize, |i, _| {
            let own = i as u32 - share.first * width;
            if matrix == QKV {
                let [cos, sin] = self.rotations[own];
                scale * mul_add(self.sums[own], cos, self.sums[own ^ 1] * sin)
            } else {
                let [gate, up] = self.sums.cast::<[f32; 2]>()[own as usize].map(|sum| sum * scale);
                gate * sigmoid(gate) * up
            }
        });
    }

    /// Turns the gathered queries, keys and values into the next input. `cache` is the layer's.
    #[inline(always)]
    fn attend(&mut self, block: &mut Block, team: &mut Team, layer: u32, cache: &[Cell<F32x4>], position: u32) {
        let Plan { shape, splits, layers: [first, end], .. } = self.plan[0];
        if (first..end).contains(&layer) {
            let new = &self.gathered.cast::<F32x4>()[shape.queries() / 4..shape.qkv() / 4];
            let start = (layer - first) as usize * new.len();
            block.for_each(new.len(), &mut self.entries, |i, entries| entries.cast()[start + i].set(new[i]));
        }

        let splits = position.div_ceil(TRIP).max(1).min(splits);
        let (parts, width) = ((shape.heads * splits) as usize, (shape.head_width + 4) as usize);
        let own = team.share(parts);
        let context = Context { shape, qkv: self.gathered.cast(), cache, position, splits };
        unhoisted(own.len(), |row| {
            context.attend(block, (own.start + row) as u32, &mut self.warp_parts, &mut self.sums, row as u32);
        });
        team.all_gather_rows(block, &mut self.gathered, parts, width, |i, _| self.sums[(i - own.start * width) as u32]);
        attention::combine(block, shape, splits, self.gathered.cast(), &mut self.input);
    }

    /// Adds the entries of this worker's layers to the cache, which has a row for each layer.
    #[inline(always)]
    fn write_entries(&self, block: &mut Block, cache: Rows<'_, Cell<F32x4>>, position: u32) {
        let Plan { shape, layers: [first, end], .. } = self.plan[0];
        let entries = Rows::new(self.entries.cast::<F32x4>(), shape.entry() / 4);
        for layer in rolled(first..end) {
            let cached = &Rows::new(&cache[layer], entries.width())[position];
            block.for_each(cached.len(), (), |i, ()| cached[i].set(entries[layer - first][i]));
        }
    }

    /// The best [key](sampling::key) of this worker's tokens.
    #[inline(always)]
    fn choose<'a, C: HalfChunk>(
        &mut self,
        block: &mut Block,
        tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, Quad<C>>>>,
        logits: Cells<'_, f32>,
        request: Request,
        position: u32,
    ) -> u64 {
        let scale = normalise(block, tape, &self.residual, self.plan[0].shape.epsilon, &mut self.input);
        let share = self.plan[0].shares[LOGITS as usize];
        let end = self.plan[0].shape.vocabulary.min(4 * share.end);
        let mut best = PerLane::splat(0);
        unhoisted(share.tiles as usize, |tile| {
            let first = 4 * share.first + tile as u32 * share.height;
            multiply(block, tape, share, self.input.cast(), &mut self.partials, (&mut self.sums, 0));
            block.for_each(end.saturating_sub(first).min(share.height) as usize, &mut best, |row, best| {
                let (token, logit) = (first + row as u32, self.sums[row] * scale);
                if !logits.is_empty() {
                    logits[token].set(logit);
                }
                let score = mul_add(request.temperature, sampling::noise(request.seed, position, token), logit);
                *best = sampling::key(score, token).max(*best);
            });
        });
        block.reduce_lanes(&best, 0, u64::max)
    }
}
