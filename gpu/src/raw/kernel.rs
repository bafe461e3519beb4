//! How a loop of one's own takes part in leases.

use bytemuck::Zeroable;
use dwell_shared::mailbox::{LeaseParams, MAX_CLIENTS, RUN, RingPair};
use dwell_shared::manifest::{Field, Kind};

use crate::collectives::block::Block;
use crate::context::on_chip::field;
use crate::context::{self, EndpointRole, MailboxRef};
use crate::flow::completion::RunsChildren;
use crate::hardware;
use crate::hardware::atomic::{AtomicU64, Ordering::Relaxed};
use crate::service::Service;

/// Nanoseconds between two looks at the host's command, each of which is a trip over the bus.
const LOOK_EVERY: u64 = 200_000;

/// A service with a loop of its own. `#[service(raw = Shared)]` implements it.
///
/// # Safety
///
/// The manifest must give this shared type, and no methods.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a raw kernel", note = "use `#[service(raw = Shared)]`")]
pub unsafe trait Kernel: Service + RunsChildren {
    /// What it shares with the host: up to 1 MiB, which starts as zeros.
    type Shared: Zeroable + Sync;
}

/// Tells `run` when to return. dwell calls `run` again in the next lease.
pub struct Lease {
    /// When this lane next looks at the command. Each lane has its own `Lease`.
    look_at: AtomicU64,
}

impl Lease {
    /// Whether the lease has run out, or the host wants the kernel off the device. Ask often, and
    /// return soon after a yes: blocking driver calls, pauses and stops all wait for that.
    ///
    /// Lanes can get different answers, so ask on one.
    #[inline(always)]
    pub fn is_over(&self) -> bool {
        let now = hardware::now();
        let look_at = self.look_at.load(Relaxed);
        // The first answer is no, so that even the shortest lease makes progress.
        hardware::idle(0);
        if now < look_at || look_at == 0 {
            self.look_at.store(look_at.max(1), Relaxed);
            return false;
        }
        let deadline = context::deadline();
        let over = now >= deadline || context::mailbox().command().read() != RUN;
        if !over {
            self.look_at.store((now + LOOK_EVERY).min(deadline), Relaxed);
        }
        over
    }
}

/// Describes the shared type.
///
/// # Panics
///
/// If `T` is too large, which stops the build.
pub const fn shared_field<T>(ty: &'static str) -> Field {
    assert!(size_of::<T>() <= size_of::<[RingPair; MAX_CLIENTS]>(), "a raw kernel shares 1 MiB at most; use a buffer");
    assert!(align_of::<T>() <= align_of::<RingPair>(), "a shared type may be aligned to 128 bytes at most");
    Field { name: "shared", ty, kind: Kind::Value, size: size_of::<T>(), align: align_of::<T>() }
}

/// Runs a raw kernel's loop.
///
/// # Safety
///
/// `K` must be the running service, and every lane of its first block must call this with its lease.
#[inline(always)]
pub unsafe fn serve_raw<K: Kernel>(
    endpoint: EndpointRole,
    block: &mut Block,
    lease: &LeaseParams,
    run: impl FnOnce(&mut Block, &K::Shared, &Lease),
) {
    // SAFETY: the lease has a mailbox, whose space for rings starts as zeros, fits the type, and is used as nothing else.
    let shared = unsafe { &*MailboxRef::new(lease.mailbox).ring_space().cast() };
    if hardware::lane() == 0 {
        // A panic from here on is not one of `init`.
        field!(endpoint.request(), method).set(0);
    }
    hardware::barrier();
    run(block, shared, &Lease { look_at: AtomicU64::new(0) });
    block.sync();
    if hardware::lane() == 0 {
        endpoint.left_at().set(hardware::now());
    }
    hardware::barrier();
}
