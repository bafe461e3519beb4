//! The services, one for each size.
//!
//! A lane has one gate of one unit, so a warp has eight units, which make one [`F16x8`]. The weights
//! that a reply waits for are in registers. The recurrent ones are on chip, and are used after the reply.

use core::array::from_fn;

use dwell_gpu::{Block, F16x8, OnChip, PerLane, Replied, Reply, Slice, State, WARP, math};

/// The most outputs.
pub const OUTPUTS: usize = 16;
/// Gates in a unit: input, forget, cell and output, in PyTorch's order.
pub const GATES: usize = 4;
/// Lanes that share an output, since one alone would wait for each of its loads in turn.
const SHARERS: usize = 4;
const HEAD_LANES: usize = SHARERS * OUTPUTS;

/// A layer with `IN` chunks of inputs and `OUT` chunks of units. A lane's row of weights has those for the
/// inputs, then the recurrent ones.
#[derive(State)]
struct Layer<const IN: usize, const OUT: usize> {
    weights: PerLane<[F16x8; IN]>,
    /// Chunk `c` of lane `l` is at `c * lanes + l`.
    recurrent: OnChip<F16x8>,
    bias: OnChip<f32>,
    /// The bias plus the recurrent product, ready for the next step.
    ahead: PerLane<f32>,
    cell: PerLane<f32>,
    hidden: OnChip<F16x8, OUT>,
}

/// The sum of `term(c)` for each of `N` chunks, in two chains that overlap.
#[inline(always)]
fn sum<const N: usize>(term: impl Fn(usize) -> f32) -> f32 {
    const { assert!(N <= 16) };
    // Adding a negative zero is no work at all.
    let mut sums = [-0.0; 2];
    // Written out, since an array that a loop indexes cannot stay in registers.
    macro_rules! add {
        ($($c:literal)*) => {$(
            if $c < N {
                sums[$c % 2] += term($c);
            }
        )*};
    }
    add!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    sums[0] + sums[1]
}

impl<const IN: usize, const OUT: usize> Layer<IN, OUT> {
    #[inline(always)]
    fn new(block: &mut Block) -> Self {
        let weights = PerLane::splat([F16x8::default(); IN]);
        let zeros = PerLane::splat(0.0);
        let hidden = block.on_chip(|_| F16x8::default());
        Self { weights, recurrent: OnChip::default(), bias: OnChip::default(), ahead: zeros, cell: zeros, hidden }
    }

    /// It takes on-chip memory only now, so that a model of one layer needs half as much.
    #[inline(always)]
    fn load(&mut self, block: &mut Block, rows: Slice<F16x8>, bias: Slice<f32>) {
        let lanes = block.lanes();
        self.weights = block.each_lane((), |lane, ()| from_fn(|c| rows.get(lane.index() * (IN + OUT) + c)));
        self.recurrent = block.alloc(OUT * lanes, |i| rows.get(i % lanes * (IN + OUT) + IN + i / lanes));
        self.bias = block.alloc(lanes, |i| bias.get(i));
        self.look_ahead(block);
    }

    #[inline(always)]
    fn step(&mut self, block: &mut Block, input: impl Fn(usize) -> F16x8 + Sync) {
        let Self { weights, ahead, cell, hidden, .. } = self;
        let gates = block.each_lane((), |lane, ()| {
            let weights = weights.get(lane);
            let total = ahead.get(lane) + sum::<IN>(|c| weights[c].dot(input(c)));
            // The cell's gate is a tanh, which is a stretched sigmoid.
            let stretch = if lane.index() % GATES == 2 { 2.0 } else { 1.0 };
            math::mul_add(stretch, math::sigmoid(stretch * total), 1.0 - stretch)
        });
        block.warps((cell, hidden), |warp| {
            let [i, f, g, o] = from_fn(|gate| warp.shuffle(&gates, |lane| lane.in_warp() / GATES * GATES + gate));
            let units = warp.each_lane(|lane, (cell, _)| {
                *cell = math::mul_add(f.get(lane), *cell, i.get(lane) * g.get(lane));
                o.get(lane) * math::tanh(*cell)
            });
            let index = warp.index();
            let chunk = F16x8::from(from_fn(|unit| warp.broadcast(&units, GATES * unit)));
            warp.each_lane(|_, (_, hidden)| hidden.set(index, chunk));
        });
    }

    #[inline(always)]
    fn look_ahead(&mut self, block: &mut Block) {
        let Self { recurrent, bias, hidden, .. } = &*self;
        let lanes = block.lanes();
        self.ahead = block.each_lane((), |lane, ()| {
            let weights = |c: usize| recurrent.get(c * lanes + lane.index());
            bias.get(lane.index()) + sum::<OUT>(|c| weights(c).dot(hidden.get(c)))
        });
    }
}

macro_rules! network {
    ($name:ident, lanes = $lanes:literal, inputs = $inputs:literal) => {
        #[derive(State)]
        pub struct $name {
            first: Layer<{ $inputs / 8 }, { $lanes / 32 }>,
            second: Layer<{ $lanes / 32 }, { $lanes / 32 }>,
            layers: u32,
            /// Lane `l` has every [`SHARERS`]th chunk of output `l / SHARERS`. Its `j`th is at `j * HEAD_LANES + l`.
            head: OnChip<F16x8, { OUTPUTS * $lanes / 32 }>,
            head_bias: OnChip<f32, OUTPUTS>,
            outputs: OnChip<f32, OUTPUTS>,
        }

        #[dwell_gpu::service(lanes = $lanes)]
        impl $name {
            fn init(block: &mut Block) -> Self {
                let first = Layer::new(block);
                let second = Layer::new(block);
                let head = block.on_chip(|_| F16x8::default());
                Self {
                    first,
                    second,
                    layers: 0,
                    head,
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

            pub fn set_head(&mut self, block: &mut Block, rows: Slice<F16x8>, bias: Slice<f32>) {
                block.update(&mut self.head, |i, _| {
                    rows.get(i % HEAD_LANES / SHARERS * ($lanes / 32) + i / HEAD_LANES * SHARERS + i % SHARERS)
                });
                block.update(&mut self.head_bias, |i, _| bias.get(i));
            }

            pub fn step(
                &mut self,
                block: &mut Block,
                input: &[F16x8; $inputs / 8],
                reply: Reply<[f32; OUTPUTS]>,
            ) -> Replied {
                let Self { first, second, layers, head, head_bias, outputs } = self;
                first.step(block, |c| input[c]);
                if *layers == 2 {
                    second.step(block, |c| first.hidden.get(c));
                }
                let last = if *layers == 2 { &second.hidden } else { &first.hidden };
                block.warps(&mut *outputs, |warp| {
                    if warp.index() < HEAD_LANES / WARP {
                        let mut sums = warp.each_lane(|lane, _| {
                            let l = lane.index() % HEAD_LANES;
                            let term = |j| head.get(j * HEAD_LANES + l).dot(last.get(j * SHARERS + l % SHARERS));
                            let bias = head_bias.get(l / SHARERS) / SHARERS as f32;
                            bias + sum::<{ $lanes / 32 / SHARERS }>(term)
                        });
                        for level in 0..const { SHARERS.ilog2() } {
                            let others = warp.shuffle(&sums, |lane| lane.in_warp() ^ (1 << level));
                            sums = warp.each_lane(|lane, _| sums.get(lane) + others.get(lane));
                        }
                        warp.each_lane(|lane, outputs| {
                            if lane.index() % SHARERS == 0 {
                                outputs.set(lane.index() % HEAD_LANES / SHARERS, sums.get(lane));
                            }
                        });
                    }
                });
                let replied = reply.send(block, from_fn(|o| outputs.get(o)));
                first.look_ahead(block);
                if *layers == 2 {
                    second.look_ahead(block);
                }
                replied
            }
        }
    };
}

network!(Small, lanes = 128, inputs = 32);
network!(Medium, lanes = 256, inputs = 64);
network!(Large, lanes = 384, inputs = 128);
