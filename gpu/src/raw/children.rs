//! Children of a raw kernel. They use the slots of its first flow, which it does not otherwise have.

use core::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::Kernel;
use crate::flow::{self, Arguments, Lookout, Running};
use crate::{Block, Child, WARP, hardware};

/// A raw kernel's child. It is `Pod`, so the kernel can keep it across hand-offs. All zeros is none.
#[repr(transparent)]
pub struct Launched<R> {
    /// Its slot plus one.
    slot: u32,
    result: PhantomData<fn() -> R>,
}

impl<R> Clone for Launched<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Launched<R> {}
// SAFETY: it is a `u32`.
unsafe impl<R> Zeroable for Launched<R> {}
// SAFETY: as above.
unsafe impl<R: 'static> Pod for Launched<R> {}

impl<R: Pod> Launched<R> {
    /// Launches a child, which sees the block's earlier writes. Panics if eight are unjoined.
    ///
    /// # Safety
    ///
    /// Only `K`'s `run` may call this. What the arguments name must outlive the child, which must have
    /// been joined before an upgrade.
    #[inline(always)]
    pub unsafe fn new<K: Kernel, A: Arguments, const ANYWHERE: bool>(
        block: &mut Block,
        child: Child<K, A, R, ANYWHERE>,
    ) -> Self {
        let mut slot = 0;
        hardware::barrier();
        if hardware::lane() == 0 {
            // SAFETY: in a raw kernel, nothing else uses the records. Every cell is held, so a free one is found.
            let running = core::mem::ManuallyDrop::new(unsafe { child.try_launch::<true>(0) });
            slot = running.slot().map_or(0, |slot| slot + 1);
        }
        Self { slot: block.broadcast(&crate::PerLane(slot), 0), result: PhantomData }
    }

    /// Whether there is a child that has not been joined.
    #[inline(always)]
    pub fn is_some(self) -> bool {
        self.slot != 0
    }

    /// Looks once. If the child has finished, this gives its result and becomes none, and the block sees its writes.
    ///
    /// # Safety
    ///
    /// Only `K`'s `run` may call this, on what `new` gave and not on a copy that has been joined.
    #[inline(always)]
    pub unsafe fn try_join<K: Kernel>(&mut self, block: &mut Block) -> Option<R> {
        let (slot, mut result) = (self.slot.checked_sub(1)?, None);
        if hardware::lane() < WARP {
            // SAFETY: as in `new`.
            unsafe {
                Lookout::new().look::<K>();
                hardware::warp_barrier();
                if hardware::lane() == 0 {
                    flow::launch_waiting::<K>();
                    result = core::mem::ManuallyDrop::new(Running::<R>::new(slot)).try_take();
                }
            }
        }
        if block.broadcast(&crate::PerLane(u32::from(result.is_some())), 0) == 0 {
            return None;
        }
        self.slot = 0;
        Some(block.broadcast(&crate::PerLane(result.unwrap_or_else(R::zeroed)), 0))
    }
}
