//! The decoder of `decoder.rs` with views, votes and narrow indices. Like its twin in CUDA C, it has no relay legs.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};
use dwell_gpu::{Block, Lane, OnChip, Slice, State, rolled};

use super::decoder::{Answer, Settings, Variable};

const SIGN: u32 = 1 << 31;
/// A magnitude that no message reaches.
const FAR: u32 = 0x7000_0000;

/// An edge of the Tanner graph, as its variable sees it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(4))]
pub struct Edge {
    /// Its place among the messages.
    pub message: u16,
    /// Its check.
    pub check: u16,
}

fn edges_of(variable: Variable) -> Range<u32> {
    let first = u32::from(variable.first_edge);
    first..first + u32::from(variable.degree)
}

/// The two least magnitudes of some messages, and in `sign` the parity of the negative ones.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Least {
    one: u32,
    two: u32,
    sign: u32,
}

impl Least {
    fn of(messages: impl Iterator<Item = f32>) -> Self {
        rolled(messages).fold(Self { one: FAR, two: FAR, sign: 0 }, |Self { one, two, sign }, message| {
            let size = message.to_bits() & !SIGN;
            Self { one: one.min(size), two: two.min(one.max(size)), sign: sign ^ u32::from(message <= 0.0) }
        })
    }
}

/// What a check tells its variables: the least magnitude with the sign product in its top bit, and the second least.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
struct Summary([u32; 2]);

impl Summary {
    fn new(least: Least, fired: u32) -> Self {
        Self([least.one | (least.sign ^ fired) << 31, least.two])
    }

    /// The check's message to the variable that sent it `message`.
    fn reply_to(self, message: f32) -> f32 {
        let Self([one, two]) = self;
        let size = if message.to_bits() & !SIGN == one & !SIGN { two } else { one & !SIGN };
        f32::from_bits(size | (one & SIGN) ^ u32::from(message <= 0.0) << 31)
    }
}

/// A Tanner graph and its messages, on chip.
#[derive(State)]
pub struct IdiomaticDecoder {
    check_start: OnChip<u32>,
    variables: OnChip<Variable>,
    edges: OnChip<Edge>,
    /// From variables to checks, in the order of the checks.
    messages: OnChip<f32>,
    posterior: OnChip<f32>,
    summaries: OnChip<Summary>,
    unsatisfied: OnChip<u32>,
    settings: Settings,
}

#[dwell_gpu::service(lanes = 1024)]
impl IdiomaticDecoder {
    fn init(_: &mut Block) -> Self {
        Self {
            check_start: OnChip::default(),
            variables: OnChip::default(),
            edges: OnChip::default(),
            messages: OnChip::default(),
            posterior: OnChip::default(),
            summaries: OnChip::default(),
            unsatisfied: OnChip::default(),
            settings: Settings::zeroed(),
        }
    }

    /// Puts a Tanner graph on the chip.
    pub fn load(&mut self, block: &mut Block, starts: Slice<u32>, variables: Slice<Variable>, edges: Slice<Edge>) {
        self.check_start = block.alloc(starts.len(), |i| starts[i]);
        self.variables = block.alloc(variables.len(), |i| variables[i]);
        self.edges = block.alloc(edges.len(), |i| edges[i]);
        self.messages = block.alloc(edges.len(), |_| 0.0);
        self.posterior = block.alloc(variables.len(), |_| 0.0);
        self.summaries = block.alloc(starts.len() - 1, |_| Summary::zeroed());
        self.unsatisfied = block.alloc(starts.len() - 1, |_| 0);
    }

    /// Sets the iterations, the scale, `gamma0` and `by_warp`.
    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings;
    }

    fn update_checks(&mut self, block: &mut Block, syndrome: &[u32]) {
        let Self { check_start, messages, summaries, unsatisfied, settings, .. } = self;
        let checks = summaries.len();
        let fired = |c: usize| syndrome[c / 32] >> (c % 32) & 1;
        let messages_to = |c: usize| &messages[check_start[c]..check_start[c + 1]];
        if settings.by_warp == 0 {
            return block.for_each(checks, (summaries, unsatisfied), |c, (summaries, unsatisfied)| {
                summaries[c].set(Summary::new(Least::of(messages_to(c).iter().copied()), fired(c)));
                unsatisfied[c].set(fired(c));
            });
        }
        block.warps((summaries, unsatisfied), |warp| {
            for c in warp.stride(checks) {
                let messages = messages_to(c);
                let own = warp.each_lane(|lane, _| Least::of(lane.stride(messages.len()).map(|i| messages[i])));
                let ones = warp.each_lane(|lane, _| own.get(lane).one);
                let one = warp.min(&ones);
                let has_one = |lane: Lane| ones.get(lane) == one;
                let twos = warp.each_lane(|lane, _| if has_one(lane) { own.get(lane).two } else { ones.get(lane) });
                let two = warp.min(&twos);
                let two = if warp.count(has_one) > 1 { one } else { two };
                let sign = warp.count(|lane| own.get(lane).sign != 0) as u32;
                warp.once(|(summaries, unsatisfied)| {
                    summaries[c].set(Summary::new(Least { one, two, sign }, fired(c)));
                    unsatisfied[c].set(fired(c));
                });
            }
        });
    }

    fn update_variables(&mut self, block: &mut Block) {
        let Self { variables, edges, messages, posterior, summaries, unsatisfied, settings, .. } = self;
        block.for_each(variables.len(), (messages, posterior, unsatisfied), |v, (messages, posterior, unsatisfied)| {
            let variable = variables[v];
            let edges = &edges[edges_of(variable)];
            let incoming = |edge: Edge| settings.scale * summaries[edge.check].reply_to(messages[edge.message].get());
            let bias = (1.0 - settings.gamma0) * variable.prior + settings.gamma0 * posterior[v].get();
            let total = edges.iter().fold(bias, |total, &edge| total + incoming(edge));
            posterior[v].set(total);
            for &edge in edges {
                messages[edge.message].set(total - incoming(edge));
                if total <= 0.0 {
                    unsatisfied[edge.check].fetch_xor(1);
                }
            }
        });
    }

    /// Decodes one shot, whose detectors are packed 32 to a word.
    pub fn decode(&mut self, block: &mut Block, syndrome: &[u32]) -> Answer {
        let start = block.now();
        let Self { variables, edges, messages, posterior, .. } = self;
        block.for_each(variables.len(), (messages, posterior), |v, (messages, posterior)| {
            let variable = variables[v];
            posterior[v].set(variable.prior);
            for edge in &edges[edges_of(variable)] {
                messages[edge.message].set(variable.prior);
            }
        });
        let (mut iterations, mut is_unsolved) = (0, true);
        while is_unsolved && iterations < self.settings.iterations {
            self.update_checks(block, syndrome);
            self.update_variables(block);
            iterations += 1;
            is_unsolved = block.any(self.unsatisfied.len(), |c| self.unsatisfied[c] != 0);
        }
        let flips = |v: usize| if self.posterior[v] <= 0.0 { self.variables[v].observables.into() } else { 0 };
        let observables = block.reduce(self.variables.len(), 0, flips, |a, b| a ^ b);
        Answer { observables, iterations, status: is_unsolved.into(), device_ns: (block.now() - start) as u32 }
    }
}
