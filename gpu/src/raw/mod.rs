//! The plumbing alone, for a kernel with a loop of its own.
//!
//! `#[service(raw = Shared)]` replaces the supervisor by the service's own `run`. The host starts,
//! pauses, upgrades and stops it like any other, and its fields and on-chip arrays survive hand-offs.
//! Host and device talk through one zeroed `Shared` in mapped memory, made of [`Flag`]s and [`Ring`]s.
//!
//! ```
//! use dwell_gpu::raw::{Flag, Lease};
//! use dwell_gpu::{Block, State};
//!
//! #[derive(bytemuck::Zeroable)]
//! pub struct Shared {
//!     asked: Flag,
//!     answered: Flag,
//! }
//!
//! #[derive(State)]
//! pub struct Mirror;
//!
//! #[dwell_gpu::service(lanes = 32, raw = Shared)]
//! impl Mirror {
//!     fn init(_: &mut Block) -> Self {
//!         Self
//!     }
//!
//!     fn run(&mut self, block: &mut Block, shared: &Shared, lease: &Lease) {
//!         block.once((), |()| {
//!             while !lease.is_over() {
//!                 shared.answered.set(shared.asked.get());
//!             }
//!         });
//!     }
//! }
//! ```
//!
//! Shared memory changes under the lanes, so two that read it can see different values. Read it on
//! one lane, inside [`Block::once`](crate::Block::once) or under a test of [`lane`].

mod children;
mod flag;
pub(crate) mod kernel;
mod ring;

pub use children::Launched;
pub use flag::Flag;
pub use kernel::{Kernel, Lease};
pub use ring::{Mailbox, Receiver, Ring, Sender};

use crate::hardware;

/// This lane's number in its block.
///
/// # Safety
///
/// Lanes that branch on it must still reach the same collectives in the same order, with the same
/// handles. Of a field that is not per lane, the first lane's copy is the one that a hand-off keeps.
#[inline(always)]
#[doc(alias = "threadIdx")]
pub unsafe fn lane() -> usize {
    hardware::lane()
}

/// Waits for every lane of the block, and orders their memory accesses.
///
/// # Safety
///
/// Every lane must call it, outside the closures of collectives.
#[inline(always)]
#[doc(alias = "syncthreads", alias = "__syncthreads")]
pub unsafe fn barrier() {
    hardware::barrier();
}
