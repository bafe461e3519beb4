//! The service. A flow loops over the tokens, and each token is a team on all the workers.
//!
//! Every worker has whole vectors and a share of the rows of each matrix. So each step multiplies, and then gathers.

use core::f32::consts::TAU;

use bytemuck::{Pod, Zeroable};
use dwell_gpu::math::{cos, ln, mul_add, sigmoid, sin};
use dwell_gpu::{
    Bf16x8, Block, Cells, F16x8, F32x4, Flow, HalfChunk, Kept, OnChip, Parent, Pipeline, Rows, Sender, SharedBuffer,
    Slice, Stages, State, Team, rolled,
};

use crate::LANES;
use crate::attention::{self, Context, TRIP, WARP_PARTS};
use crate::shape::{CHUNK, Plan, Shape};
use crate::tape::{PARTIALS, TILE, multiply, normalise};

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
    partials: OnChip<f32, PARTIALS>,
    warp_parts: OnChip<F32x4, WARP_PARTS>,
}

/// A model whose weights are chunks of type `C`.
#[derive(State)]
pub struct Decoder<C: HalfChunk> {
    /// The embeddings, and then each worker's tape.
    weights: SharedBuffer<C>,
    /// Where this worker's tape starts and ends.
    tape: [u64; 2],
    stages: Stages<C>,
    shape: Shape,
    most_splits: u32,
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
            residual: OnChip::default(),
            input: OnChip::default(),
            gathered: OnChip::default(),
            sums: OnChip::default(),
            entries: OnChip::default(),
            frequencies: OnChip::default(),
            rotations: OnChip::default(),
            partials: block.on_chip(|_| 0.0),
            warp_parts: block.on_chip(|_| F32x4::default()),
        };
        let weights = block.shared_buffer();
        Self { weights, tape: [0; 2], stages: Stages::default(), shape: Shape::zeroed(), most_splits: 1, vectors }
    }

    /// Takes the weights.
    pub fn load(&mut self, block: &mut Block, weights: Kept<C>) {
        self.weights.replace(block, weights);
    }

    /// Makes each worker's arrays. `tapes` has the start of each worker's tape, and the end of the last.
    #[team]
    pub fn prepare(
        &mut self,
        block: &mut Block,
        team: &mut Team,
        shape: Shape,
        plan: Plan,
        tapes: Slice<'_, u64>,
        frequencies: Slice<'_, [f64; 2]>,
    ) {
        (self.shape, self.most_splits) = (shape, plan.splits);
        self.tape = [tapes[team.index()], tapes[team.index() + 1]];
        let vectors = &mut self.vectors;
        let frequencies = frequencies[team.share(frequencies.len())].as_flattened();
        vectors.frequencies = block.alloc(frequencies.len(), |row| frequencies[row]);
        vectors.rotations = block.alloc(frequencies.len(), |_| [0.0; 2]);
        [vectors.residual, vectors.input, vectors.gathered, vectors.sums, vectors.entries] =
            [shape.hidden, plan.input, plan.gathered, plan.sums, plan.entries]
                .map(|len| block.alloc(len as usize, |_| 0.0));
        self.stages = block.alloc_stages(plan.piece_len as usize, plan.stages as usize);
    }

    /// Reads a token. If it `chooses`, it gives the next in the low half of its result, inverted.
    #[child(team, max)]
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
        let Self { weights, tape: [start, end], stages, shape, most_splits, vectors } = self;
        let (weights, shape) = (weights.read(), *shape);
        let pieces = weights.slice(*start as usize..*end as usize).pieces(stages.piece_len());
        let splits = position.div_ceil(TRIP).max(1).min(*most_splits);
        let layers = cache.rows(request.positions as usize * shape.entry() / 4);
        stages.stream(block, pieces, |block, tape| {
            vectors.embed(block, &weights.rows(shape.hidden / CHUNK)[token], position);
            let own_layers = team.share(shape.layers as usize);
            for layer in rolled(0..shape.layers as usize) {
                vectors.project(block, team, tape, shape);
                if own_layers.contains(&layer) {
                    let (entry, new) = (layer - own_layers.start, &vectors.gathered[shape.queries()..shape.qkv()]);
                    block.for_each(new.len(), &mut vectors.entries, |i, entries| {
                        entries[entry * new.len() + i].set(new[i])
                    });
                }
                vectors.attend(
                    block,
                    team,
                    tape,
                    shape,
                    Rows::new(&layers[layer], shape.entry() / 4),
                    position,
                    splits,
                );
                vectors.feed_forward(block, team, tape, shape);
            }

            let entries = Rows::new(vectors.entries.cast::<F32x4>(), shape.entry() / 4);
            for (entry, layer) in rolled(own_layers.enumerate()) {
                let cached = &Rows::new(&layers[layer], entries.width())[position];
                block.for_each(cached.len(), (), |i, ()| cached[i].set(entries[entry][i]));
            }
            if chooses == 0 { 0 } else { vectors.choose(block, team, tape, shape, logits, request, position) }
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
            token = given.unwrap_or(!best as u32);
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

    /// Gathers the queries, keys and values. Rows that rotate together are neighbours, and go to the same worker.
    #[inline(always)]
    fn project<'a, C: HalfChunk>(
        &mut self,
        block: &mut Block,
        team: &mut Team,
        tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, C>>>,
        shape: Shape,
    ) {
        let scale = normalise(block, tape, &self.residual, shape.epsilon, &mut self.input);
        let pairs = team.share(shape.qkv() / 2);
        let input = &self.input.cast()[..(shape.hidden / CHUNK) as usize];
        multiply(block, tape, 2 * pairs.len(), input, &mut self.partials, &mut self.sums);
        team.all_gather_rows(block, &mut self.gathered, shape.qkv() / 2, 2, |i, _| {
            let row = i - 2 * pairs.start;
            let [cos, sin] = self.rotations[row];
            scale * mul_add(self.sums[row], cos, self.sums[row ^ 1] * sin)
        });
    }

    /// Adds attention's output to the residual stream.
    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    fn attend<'a, C: HalfChunk>(
        &mut self,
        block: &mut Block,
        team: &mut Team,
        tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, C>>>,
        shape: Shape,
        cache: Rows<'_, dwell_gpu::Cell<F32x4>>,
        position: u32,
        splits: u32,
    ) {
        let (parts, width) = ((shape.heads * splits) as usize, shape.head_width as usize + 4);
        let own = team.share(parts);
        let context = Context { shape, qkv: self.gathered.cast(), cache, position, splits };
        for (row, part) in rolled(own.clone().enumerate()) {
            context.attend(block, part as u32, &mut self.warp_parts, &mut self.sums, row);
        }
        team.all_gather_rows(block, &mut self.gathered, parts, width, |i, _| self.sums[i - own.start * width]);
        attention::combine(block, shape, splits, self.gathered.cast(), &mut self.input);

        let own = team.share(shape.hidden as usize);
        let input = &self.input.cast()[..shape.queries() / CHUNK as usize];
        multiply(block, tape, own.len(), input, &mut self.partials, &mut self.sums);
        team.all_gather(block, &mut self.residual, |i, old| old[i] + self.sums[i - own.start]);
    }

    /// Adds the feed-forward network's output to the residual stream. The rows of its two first matrices alternate.
    #[inline(always)]
    fn feed_forward<'a, C: HalfChunk>(
        &mut self,
        block: &mut Block,
        team: &mut Team,
        tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, C>>>,
        shape: Shape,
    ) {
        let scale = normalise(block, tape, &self.residual, shape.epsilon, &mut self.input);
        let own = team.share(shape.inner as usize);
        let input = &self.input.cast()[..(shape.hidden / CHUNK) as usize];
        multiply(block, tape, 2 * own.len(), input, &mut self.partials, &mut self.sums);
        team.all_gather_rows(block, &mut self.gathered, shape.inner as usize, 1, |i, _| {
            let [gate, up] = self.sums.cast::<[f32; 2]>()[i - own.start].map(|sum| sum * scale);
            gate * sigmoid(gate) * up
        });

        let own = team.share(shape.hidden as usize);
        let input = &self.gathered.cast()[..(shape.inner / CHUNK) as usize];
        multiply(block, tape, own.len(), input, &mut self.partials, &mut self.sums);
        team.all_gather(block, &mut self.residual, |i, old| old[i] + self.sums[i - own.start]);
    }

    /// The best of this worker's tokens, as a key that is greater for a better one.
    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    fn choose<'a, C: HalfChunk>(
        &mut self,
        block: &mut Block,
        team: &Team,
        tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, C>>>,
        shape: Shape,
        logits: Cells<'_, f32>,
        request: Request,
        position: u32,
    ) -> u64 {
        let scale = normalise(block, tape, &self.residual, shape.epsilon, &mut self.input);
        let own = team.share(shape.vocabulary as usize);
        let input = &self.input.cast()[..(shape.hidden / CHUNK) as usize];
        let mut best = dwell_gpu::PerLane::splat(0);
        for first in rolled(own.clone().step_by(TILE)) {
            let rows = (own.end - first).min(TILE);
            multiply(block, tape, rows, input, &mut self.partials, &mut self.sums);
            block.for_each(rows, &mut best, |row, best| {
                let (token, logit) = ((first + row) as u32, self.sums[row] * scale);
                if !logits.is_empty() {
                    logits[token].set(logit);
                }
                *best =
                    key(mul_add(request.temperature, gumbel(request.seed, position, token), logit), token).max(*best);
            });
        }
        block.reduce_lanes(&best, 0, u64::max)
    }
}

/// Keys are ordered by their scores, and then the earlier token is the greater.
fn key(score: f32, token: u32) -> u64 {
    let ordered = if score.is_sign_negative() { !score.to_bits() } else { score.to_bits() | 1 << 31 };
    u64::from(ordered) << 32 | u64::from(!token)
}

/// Noise of the Gumbel distribution. With it added to each logit, the greatest is a sample of their softmax.
fn gumbel(seed: u64, position: u32, token: u32) -> f32 {
    let mix = |bits: u64| {
        [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb]
            .iter()
            .fold(bits, |bits, &odd| (bits ^ bits >> 30).wrapping_mul(odd))
    };
    let bits = mix(mix(seed) ^ mix(u64::from(position) << 32 | u64::from(token)).rotate_left(17));
    let uniform = (((bits >> 32) as f32 + 0.5) / 4_294_967_296.0).min(0.999_999);
    // The winners come from the smallest numbers, for which the series is more precise than the logarithm.
    let exponential =
        if uniform < 0.01 { uniform * (1.0 + uniform * (0.5 + uniform / 3.0)) } else { -ln(1.0 - uniform) };
    -ln(exponential)
}
