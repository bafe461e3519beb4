//! A loop of one's own.

use bytemuck::Zeroable;
use dwell_gpu::raw::{self, Flag, Lease, Mailbox, Receiver, Ring, Sender};
use dwell_gpu::{Block, State};

/// Makes the kernel panic.
pub const POISON: [u8; 7] = [0xff; 7];

#[derive(Zeroable)]
pub struct Shared {
    pub requests: Ring<[u8; 7], 5>,
    /// How many requests there have been, and the sum of their bytes.
    pub replies: Mailbox<[u64; 2]>,
    pub asked: Flag,
    pub answered: Flag,
}

#[derive(State)]
pub struct Adder {
    inbox: Receiver,
    outbox: Sender,
    totals: [u64; 2],
    answered: u64,
}

#[dwell_gpu::service(lanes = 64, raw = Shared)]
impl Adder {
    fn init(_: &mut Block) -> Self {
        Self { inbox: Receiver::default(), outbox: Sender::default(), totals: [0; 2], answered: 0 }
    }

    fn run(&mut self, _: &mut Block, shared: &Shared, lease: &Lease) {
        // SAFETY: no collective follows, and only the first lane's fields matter.
        while unsafe { raw::lane() } == 0 && !lease.is_over() {
            if self.answered < self.totals[0] {
                self.answered += u64::from(self.outbox.try_send(&shared.replies, self.totals).is_ok());
            } else if let Some(bytes) = self.inbox.try_receive(&shared.requests) {
                assert!(bytes.iter().any(|&byte| byte != POISON[0]), "poisoned");
                self.totals =
                    [self.totals[0] + 1, self.totals[1] + bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>()];
            } else {
                shared.answered.set(shared.asked.get());
            }
        }
    }
}
