//! Generic services, and options that are constants.

use bytemuck::Pod;
use dwell_gpu::raw::{self, Flag, Lease};
use dwell_gpu::{Block, Events, Flow, Number, OnChip, Parent, Part, Replied, Reply, Slice, State};

#[derive(State)]
pub struct Window<T: Pod, const N: usize> {
    values: OnChip<T, N>,
}

#[dwell_gpu::service(lanes = 16 * N, instances(Whole = Window<u32, 2>, Real = Window<f32, 6>))]
impl<T, const N: usize> Window<T, N>
where
    T: Number + Default,
{
    fn init(block: &mut Block) -> Self {
        Self { values: block.on_chip(|_| T::default()) }
    }

    /// Replies with the old values, and emits the new ones.
    pub fn swap(&mut self, block: &mut Block, events: Events<T>, new: &[T; N], reply: Reply<[T; N]>) -> Replied {
        let replied = reply.send(block, core::array::from_fn(|i| self.values.get(i)));
        block.update(&mut self.values, |i, _| new[i]);
        events.emit_each(block, N, |i| self.values.get(i));
        replied
    }

    pub fn get(&self, index: u32) -> Result<T, u32> {
        if (index as usize) < N { Ok(self.values.get(index as usize)) } else { Err(N as u32) }
    }

    pub fn lanes(&mut self, block: &mut Block) -> u64 {
        block.lanes() as u64
    }
}

const LANES: usize = 64;

#[derive(State)]
pub struct Crew<T: Pod, const N: usize> {
    last: T,
}

#[dwell_gpu::service(
    lanes = LANES,
    workers = N,
    flows = 2 * N,
    grid_lanes = 32 * N,
    instances(Solo = Crew<u32, 1>, Pair = Crew<f32, 2>)
)]
impl<T: Number + Default, const N: usize> Crew<T, N> {
    fn init(_: &mut Block) -> Self {
        Self { last: T::default() }
    }

    /// Adds the first value once for each lane.
    #[child(sum)]
    fn repeat(block: &mut Block, _: Part, values: Slice<T>) -> T {
        block.sum(block.lanes(), |_| values.get(0))
    }

    /// What `repeat` gives on all workers, and in a grid of one block.
    pub async fn repeats(flow: Flow<'_, Self>, values: Slice<'_, T>) -> [T; 2] {
        let on_workers = flow.run(Self::child().repeat(values)).await;
        [on_workers, flow.run(Self::child().repeat(values).blocks(1).as_grid()).await]
    }

    /// Returns the last value that the key's worker was given.
    #[keyed]
    pub fn replace(&mut self, _key: u64, value: T) -> T {
        core::mem::replace(&mut self.last, value)
    }
}

/// A raw kernel that sets the last of its flags to the number of its lanes.
#[derive(State)]
pub struct Beacon<const N: usize>;

#[dwell_gpu::service(lanes = 32 * N, raw = [Flag; N], instances(Triple = Beacon<3>))]
impl<const N: usize> Beacon<N> {
    fn init(_: &mut Block) -> Self {
        Self
    }

    fn run(&mut self, block: &mut Block, flags: &[Flag; N], lease: &Lease) {
        // SAFETY: no collective follows, and there are no fields.
        while unsafe { raw::lane() } == 0 && !lease.is_over() {
            flags[N - 1].set(block.lanes() as u64);
        }
    }
}
