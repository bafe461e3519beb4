//! A persistent loop written by hand: wait for a flag, work on a buffer, set a flag.
#![no_std]

use bytemuck::{Pod, Zeroable};
use dwell_gpu::raw::{self, Flag, Lease, Mailbox, Receiver};
use dwell_gpu::{Block, PerLane, State};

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

/// What the kernel keeps from one lease to the next.
#[derive(State)]
pub struct Incrementer {
    inbox: PerLane<Receiver>,
    done: u64,
}

#[dwell_gpu::service(lanes = 256, raw = Shared)]
impl Incrementer {
    fn init(_: &mut Block) -> Self {
        Self { inbox: PerLane::splat(Receiver::default()), done: 0 }
    }

    fn run(&mut self, block: &mut Block, shared: &Shared, lease: &Lease) {
        loop {
            let done = self.done;
            let [found, address, len] = block.once(&mut self.inbox, |inbox| {
                while !lease.is_over() {
                    if shared.asked.get() > done
                        && let Some(Job { address, len }) = inbox.try_receive(&shared.job)
                    {
                        return [1, address, len];
                    }
                }
                [0; 3]
            });
            // Returning is all that a hand-off, a pause or a stop needs.
            if found == 0 {
                return;
            }
            self.done += 1;
            // SAFETY: the job vouches for the array, each element has one lane, and all reach the barrier.
            unsafe {
                for i in (raw::lane()..len as usize).step_by(block.lanes()) {
                    *(address as *mut f32).add(i) += 1.0;
                }
                raw::barrier();
                if raw::lane() == 0 {
                    shared.answered.set(self.done);
                }
            }
        }
    }
}
