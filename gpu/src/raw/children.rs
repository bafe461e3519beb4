//! Children of a raw kernel. They use the slots of its first flow, which it does not otherwise have.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;

use bytemuck::{Pod, Zeroable};

use super::kernel::Kernel;
use crate::collectives::{block::Block, per_lane::PerLane};
use crate::context::SchedulerRole;
use crate::flow::arguments::Arguments;
use crate::flow::child::{Child, Running};
use crate::flow::completion::CompletionWatch;
use crate::flow::ids::{ChildSlot, FlowId};
use crate::flow::{launch, state::SchedulerWarp};
use crate::hardware;
use crate::primitives::WARP;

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
// SAFETY: it is a `u32`, and the functions that trust its value are `unsafe`.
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
            // SAFETY: `K` is running, has children, and has no scheduler but this. The other lanes wait in the broadcast.
            let running = unsafe { child.try_launch::<true>(SchedulerRole::assume(), FlowId::FIRST) };
            // A slot stays held until its child is joined, so either one is free or the launch has panicked.
            slot = ManuallyDrop::new(running).slot().map_or(0, |slot| slot.number() + 1);
        }
        Self { slot: block.broadcast(&PerLane(slot), 0), result: PhantomData }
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
        // SAFETY: `new` took the number from a slot.
        let slot = unsafe { ChildSlot::from_number(self.slot.checked_sub(1)?) };
        let mut result = None;
        if hardware::lane() < WARP {
            // SAFETY: `K` is running, has children, and has no scheduler but this. The other warps wait in the broadcast.
            let warp = unsafe { SchedulerWarp::assume() };
            // SAFETY: `K` is the running service.
            unsafe { CompletionWatch::new(warp).poll::<K>() };
            hardware::warp_barrier();
            if warp.is_first_lane {
                // SAFETY: `K` is the running service, and the slot is still held for this child.
                unsafe {
                    launch::launch_waiting::<K>(warp.role);
                    result = ManuallyDrop::new(Running::<R>::new(warp.role, slot)).try_take();
                }
            }
        }
        if block.broadcast(&PerLane(u32::from(result.is_some())), 0) == 0 {
            return None;
        }
        self.slot = 0;
        Some(block.broadcast(&PerLane(result.unwrap_or_else(R::zeroed)), 0))
    }
}
