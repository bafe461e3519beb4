//! Safe code whose lanes diverge or race, which must corrupt no memory.

use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::Zeroable;
use dwell_gpu::raw::{Flag, Receiver, Ring, Sender};
use dwell_gpu::{Block, Cells, Flow, Kept, OnChip, Parent, Part, Replied, Reply, SliceMut, State, WARP};

/// Whether this lane is past the first `count` to come here.
fn is_late(turns: Cells<u32>, count: u32) -> bool {
    turns.fetch_add(0, 1) >= count
}

#[derive(State)]
pub struct Astray {
    kept: Kept<u32>,
    spare: OnChip<u32>,
}

#[dwell_gpu::service(lanes = 128, workers = 1)]
impl Astray {
    fn init(_: &mut Block) -> Self {
        Self { kept: Kept::default(), spare: OnChip::default() }
    }

    pub fn keep(&mut self, buffer: Kept<u32>) {
        self.kept = buffer;
    }

    /// The first `count` lanes give the buffer up, and the others keep it.
    pub fn give_back(&mut self, turns: Cells<u32>, count: u32) -> Kept<u32> {
        if is_late(turns, count) { Kept::default() } else { core::mem::take(&mut self.kept) }
    }

    /// The first `count` lanes go to the reply, while the others have yet to write the buffer.
    pub fn straggle(&mut self, block: &mut Block, turns: Cells<u32>, count: u32, mut out: SliceMut<u32>) {
        if is_late(turns, count) {
            block.update(&mut out, |_, _| 1);
        }
    }

    /// The same before an early reply, whose handler can have no cells.
    pub fn straggle_before_reply(&mut self, block: &mut Block, reply: Reply<u32>) -> Replied {
        static TURNS: AtomicUsize = AtomicUsize::new(0);
        if TURNS.fetch_add(1, Relaxed) % block.lanes() >= WARP {
            block.sum(1, |_| 1u32);
        }
        reply.send(block, 0)
    }

    #[child]
    fn dawdle(block: &mut Block, _: Part, turns: Cells<u32>) {
        if is_late(turns, WARP as u32) {
            block.sum(1, |_| 1u32);
        }
    }

    pub async fn straggle_in_child(flow: Flow<'_, Self>, turns: Cells<'_, u32>) {
        flow.run(Self::child().dawdle(turns).blocks(1)).await;
    }

    /// The first warp to come shares a number, which the others take for the place of their new array.
    pub fn forge(&mut self, block: &mut Block, turns: Cells<u32>, offset: u32) {
        if is_late(turns, WARP as u32) {
            self.spare = block.alloc(4096, |_| u32::MAX);
        } else {
            black_box(block.once((), |()| offset));
        }
    }

    /// Passes a value through a flag and a ring that are on the lane's stack.
    pub fn through_locals(&self, value: u64) -> [u64; 2] {
        let flag = Flag::zeroed();
        black_box(&flag).set(value);
        let ring = Ring::<u64, 2>::zeroed();
        let sent = Sender::default().try_send(black_box(&ring), value + 1);
        [flag.get(), sent.ok().and(Receiver::default().try_receive(&ring)).unwrap_or(0)]
    }

    pub fn add_ones(&mut self, block: &mut Block, total: Cells<f32>, count: u32) {
        block.for_each(count as usize, (), |_, ()| _ = total.fetch_add(0, 1.0));
    }
}
