//! The services in `tests/tests/suite/stored-1.dwell`, a module that the first release built.
//!
//! Their methods, state and options must not change, or that module would no longer match.

use bytemuck::Zeroable;
use dwell_gpu::raw::{Lease, Mailbox, Receiver, Sender};
use dwell_gpu::{Block, Callback, Cells, Events, Flow, Kept, OnChip, Parent, Part, PerLane, State};

/// The stored module has 1 here, so that a reply says which build gave it.
pub const BUILD: u64 = 2;

/// It has every kind of state, on the supervisor and on the workers.
#[derive(State)]
pub struct Archive {
    calls: u64,
    own: PerLane<u32>,
    totals: OnChip<u64, 4>,
    kept: Kept<u32>,
}

#[dwell_gpu::service(lanes = 64, workers = 2, flows = 4)]
impl Archive {
    fn init(block: &mut Block) -> Self {
        let own = block.each_lane((), |lane, ()| lane.index() as u32);
        Self { calls: 0, own, totals: block.on_chip(|_| 0), kept: Kept::default() }
    }

    /// The number of this call as a field has it and as the lanes have it, and the build. It emits the number too.
    pub fn next(&mut self, block: &mut Block, events: Events<u64>) -> [u64; 3] {
        self.calls += 1;
        events.emit(block, self.calls);
        block.each_lane(&mut self.own, |_, own| *own += 1);
        [self.calls, u64::from(block.broadcast(&self.own, 63) - 63), BUILD]
    }

    pub fn exchange(&mut self, new: Kept<u32>) -> Kept<u32> {
        core::mem::replace(&mut self.kept, new)
    }

    /// Adds to a total of the key's worker, and gives that and the build.
    #[keyed]
    pub fn add(&mut self, block: &mut Block, _key: u64, amount: u64) -> [u64; 2] {
        block.update(&mut self.totals, |_, total| total + amount);
        [self.totals.get(3), BUILD]
    }

    #[child(sum)]
    fn bump(block: &mut Block, part: Part, cells: Cells<u32>) -> u64 {
        block.once((), |()| u64::from(cells.fetch_add(part.index(), 1) + 1))
    }

    /// Adds one to each cell, and gives the host's answer to their sum, and the build.
    pub async fn bump_all(flow: Flow<'_, Self>, cells: Cells<'_, u32>, host: Callback<'_, u64, u64>) -> [u64; 2] {
        let sum = flow.run(Self::child().bump(cells).blocks(cells.len())).await;
        [host.call(sum).await.unwrap_or(0), BUILD]
    }
}

#[derive(State)]
pub struct Gridded;

#[dwell_gpu::service(lanes = 64, grid_lanes = 32)]
impl Gridded {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child(sum)]
    fn bump(block: &mut Block, part: Part, cells: Cells<u32>) -> u64 {
        block.once((), |()| u64::from(cells.fetch_add(part.index(), 1) + 1))
    }

    /// Adds one to each cell, and gives their sum and the build.
    pub async fn bump_all(flow: Flow<'_, Self>, cells: Cells<'_, u32>) -> [u64; 2] {
        [flow.run(Self::child().bump(cells).blocks(cells.len()).as_grid()).await, BUILD]
    }
}

#[derive(Zeroable)]
pub struct Post {
    pub amounts: Mailbox<u64>,
    /// The total so far, and the build.
    pub totals: Mailbox<[u64; 2]>,
}

/// A raw kernel that answers each amount with the total. The host must read an answer before it sends again.
#[derive(State)]
pub struct Clerk {
    inbox: Receiver,
    outbox: Sender,
    total: u64,
}

#[dwell_gpu::service(lanes = 32, raw = Post)]
impl Clerk {
    fn init(_: &mut Block) -> Self {
        Self { inbox: Receiver::default(), outbox: Sender::default(), total: 0 }
    }

    fn run(&mut self, _: &mut Block, post: &Post, lease: &Lease) {
        // SAFETY: no collective follows, and only the first lane's fields matter.
        while unsafe { dwell_gpu::raw::lane() } == 0 && !lease.is_over() {
            if let Some(amount) = self.inbox.try_receive(&post.amounts) {
                self.total += amount;
                while self.outbox.try_send(&post.totals, [self.total, BUILD]).is_err() {}
            }
        }
    }
}
