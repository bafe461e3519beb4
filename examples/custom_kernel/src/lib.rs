//! A persistent loop written by hand: wait for a flag, launch a child, set a flag.
#![no_std]

use bytemuck::{Pod, Zeroable};
use dwell_gpu::raw::{Flag, Launched, Lease, Mailbox, Receiver};
use dwell_gpu::{Block, Parent, Part, PerLane, State};

/// An array of floats to add one to.
///
/// The kernel trusts it: from the job's flag to the answer, the array must be there, and untouched by the host.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Job {
    /// The device address of the first float.
    pub address: u64,
    /// How many there are.
    pub len: u64,
}

/// What host and device share, defined once for both.
#[derive(Zeroable)]
pub struct Shared {
    /// The host puts a job here,
    pub job: Mailbox<Job>,
    /// then sets this to the job's number, which publishes the array too.
    pub asked: Flag,
    /// The device sets this to the same number when the array is done.
    pub answered: Flag,
}

/// Waits for a job whose number is above `done`, or until the lease is over.
fn await_job(
    block: &mut Block,
    shared: &Shared,
    lease: &Lease,
    inbox: &mut PerLane<Receiver>,
    done: u64,
) -> Option<Job> {
    let [found, address, len] = block.once(inbox, |inbox| {
        while !lease.is_over() {
            if shared.asked.get() > done
                && let Some(Job { address, len }) = inbox.try_receive(&shared.job)
            {
                return [1, address, len];
            }
        }
        [0; 3]
    });
    (found == 1).then_some(Job { address, len })
}

/// The same kernel for both kinds of child. They are services apart, since only grids need the CUDA toolkit.
macro_rules! incrementer {
    ($(#[$doc:meta])* $name:ident, $option:ident = $value:literal $(, $as_grid:ident)?) => {
        $(#[$doc])*
        #[derive(State)]
        pub struct $name {
            inbox: PerLane<Receiver>,
            child: Launched<()>,
            done: u64,
        }

        #[dwell_gpu::service(lanes = 128, raw = Shared, $option = $value)]
        impl $name {
            fn init(_: &mut Block) -> Self {
                Self { inbox: PerLane::splat(Receiver::default()), child: Launched::zeroed(), done: 0 }
            }

            #[child]
            fn increment(block: &mut Block, part: Part, job: Job) {
                let own = part.of(job.len as usize);
                // SAFETY: the host sends only jobs whose address is that of `len` live floats, and each element has one lane.
                block.for_each(own.len(), (), |i, ()| unsafe { *(job.address as *mut f32).add(own.start + i) += 1.0 });
            }

            /// Returning is all that a hand-off, a pause or a stop needs, even while the child runs.
            fn run(&mut self, block: &mut Block, shared: &Shared, lease: &Lease) {
                loop {
                    if !self.child.is_some() {
                        let Some(job) = await_job(block, shared, lease, &mut self.inbox, self.done) else { return };
                        // SAFETY: this is `run`, and the host keeps the array until the answer.
                        self.child = unsafe { Launched::new(block, Self::child().increment(job).blocks(3)$(.$as_grid())?) };
                    }
                    // SAFETY: this is `run`, and that is the only copy.
                    while unsafe { self.child.try_join::<Self>(block) }.is_none() {
                        if block.once((), |()| u32::from(lease.is_over())) == 1 {
                            return;
                        }
                    }
                    self.done += 1;
                    let done = self.done;
                    block.once((), |()| shared.answered.set(done));
                }
            }
        }
    };
}

incrementer! {
    /// Runs its child on resident workers.
    Resident, workers = 3
}

incrementer! {
    /// Launches its child as a grid.
    Launching, grid_lanes = 128, as_grid
}
