//! The service, in three sizes.
//!
//! A lane has one gate of one unit, so a warp has eight units, which make one [`F16x8`]. The weights
//! that a reply waits for are in registers. The recurrent ones are on chip, and are used after the reply.

use dwell_gpu::{Block, F16x8, OnChip, PerLane, Replied, Reply, Slice, State, WARP, math, rolled, unrolled};

/// The most outputs.
pub const OUTPUTS: usize = 16;
/// Gates in a unit: input, forget, cell and output, in PyTorch's order.
pub const GATES: usize = 4;

/// A layer with `IN` chunks of inputs and `OUT` chunks of units.
#[derive(State)]
struct Layer<const IN: usize, const OUT: usize> {
    weights: PerLane<[F16x8; IN]>,
    /// A row for each chunk, so that neighbouring lanes read neighbouring weights.
    recurrent: OnChip<F16x8>,
    bias: PerLane<f32>,
    /// The bias plus the recurrent product, ready for the next step.
    ahead: PerLane<f32>,
    cell: PerLane<f32>,
    hidden: OnChip<F16x8, OUT>,
}

/// The sum of `term(c)` for each of `N` chunks, in two chains that overlap.
fn sum<const N: usize>(term: impl Fn(usize) -> f32) -> f32 {
    // Adding a negative zero is no work at all.
    let mut sums = [-0.0; 2];
    unrolled::<N, _>(|c| sums[c % 2] += term(c));
    sums[0] + sums[1]
}

impl<const IN: usize, const OUT: usize> Layer<IN, OUT> {
    fn new(block: &mut Block) -> Self {
        let weights = PerLane::splat([F16x8::default(); IN]);
        let zeros = PerLane::splat(0.0);
        let hidden = block.on_chip(|_| F16x8::default());
        Self { weights, recurrent: OnChip::default(), bias: zeros, ahead: zeros, cell: zeros, hidden }
    }

    /// A lane's row has the weights of the inputs, then the recurrent ones. A layer that is never loaded takes no room for them.
    fn load(&mut self, block: &mut Block, rows: Slice<F16x8>, bias: Slice<f32>) {
        let lanes = block.lanes();
        let rows = rows.rows(IN + OUT);
        self.weights = block.each_lane((), |lane, ()| unrolled(|c| rows[lane.index()][c]));
        self.recurrent = block.alloc(OUT * lanes, |i| rows[i % lanes][IN + i / lanes]);
        self.bias = block.each_lane((), |lane, ()| bias[lane.index()]);
        self.look_ahead(block);
    }

    fn step(&mut self, block: &mut Block, input: &[F16x8]) {
        let Self { weights, ahead, cell, hidden, .. } = self;
        let gates = block.each_lane((), |lane, ()| {
            let weights = weights.get(lane);
            let total = ahead.get(lane) + sum::<IN>(|c| weights[c].dot(input[c]));
            // The cell's gate is a tanh, which is a stretched sigmoid.
            let stretch = if lane.index() % GATES == 2 { 2.0 } else { 1.0 };
            math::mul_add(stretch, math::sigmoid(stretch * total), 1.0 - stretch)
        });
        block.warps((cell, hidden), |warp| {
            let [i, f, g, o] = unrolled(|gate| warp.shuffle(&gates, |lane| lane.in_warp() / GATES * GATES + gate));
            let units = warp.each_lane(|lane, (cell, _)| {
                *cell = math::mul_add(f.get(lane), *cell, i.get(lane) * g.get(lane));
                o.get(lane) * math::tanh(*cell)
            });
            let index = warp.index();
            let chunk = F16x8::from(unrolled(|unit| warp.broadcast(&units, GATES * unit)));
            warp.each_lane(|_, (_, hidden)| hidden[index].set(chunk));
        });
    }

    fn look_ahead(&mut self, block: &mut Block) {
        let Self { recurrent, bias, hidden, .. } = &*self;
        let rows = recurrent.rows(block.lanes());
        self.ahead = block.each_lane((), |lane, ()| {
            // No reply waits for this, and a loop leaves the registers to the weights.
            rolled(0..rows.len()).fold(bias.get(lane), |sum, c| sum + rows[c][lane.index()].dot(hidden[c]))
        });
    }
}

/// One or two layers, and a linear head.
#[derive(State)]
pub struct Network<const IN: usize, const OUT: usize> {
    first: Layer<IN, OUT>,
    second: Layer<OUT, OUT>,
    layers: u32,
    /// For each chunk of units, its weights in each output.
    head: OnChip<[F16x8; OUTPUTS], OUT>,
    head_bias: OnChip<f32, OUTPUTS>,
    outputs: OnChip<f32, OUTPUTS>,
}

#[dwell_gpu::service(lanes = WARP * OUT, instances(Small = Network<4, 4>, Medium = Network<8, 8>, Large = Network<16, 12>))]
impl<const IN: usize, const OUT: usize> Network<IN, OUT> {
    fn init(block: &mut Block) -> Self {
        Self {
            first: Layer::new(block),
            second: Layer::new(block),
            layers: 0,
            head: block.on_chip(|_| Default::default()),
            head_bias: block.on_chip(|_| 0.0),
            outputs: block.on_chip(|_| 0.0),
        }
    }

    /// Adds a layer: the first, then the second.
    pub fn add_layer(&mut self, block: &mut Block, rows: Slice<F16x8>, bias: Slice<f32>) {
        match self.layers {
            0 => self.first.load(block, rows, bias),
            _ => self.second.load(block, rows, bias),
        }
        self.layers += 1;
    }

    /// Takes a row of weights for each output.
    pub fn set_head(&mut self, block: &mut Block, rows: Slice<F16x8>, bias: Slice<f32>) {
        block.for_each(rows.len(), &mut self.head, |i, head| head.cast().rows(OUTPUTS)[i % OUT][i / OUT].set(rows[i]));
        block.update(&mut self.head_bias, |i, _| bias[i]);
    }

    /// Takes one sample, and gives its outputs.
    pub fn step(&mut self, block: &mut Block, input: &[F16x8; IN], reply: Reply<[f32; OUTPUTS]>) -> Replied {
        let Self { first, second, layers, head, head_bias, outputs } = self;
        first.step(block, input);
        if *layers == 2 {
            second.step(block, &first.hidden);
        }
        let last = if *layers == 2 { &second.hidden } else { &first.hidden };
        block.update(outputs, |o, _| head_bias[o] + sum::<OUT>(|c| head[c][o].dot(last[c])));
        let replied = reply.send(block, unrolled(|o| outputs[o]));
        first.look_ahead(block);
        if *layers == 2 {
            second.look_ahead(block);
        }
        replied
    }
}
