//! Values that differ between lanes.

use core::marker::PhantomData;

use bytemuck::Pod;

use crate::state::{self, State, Store};
use crate::{WARP, hardware};

/// A lane's identity. It exists only inside the closures that lanes run apart, so a handler's own
/// control flow cannot depend on it.
#[derive(Clone, Copy)]
pub struct Lane<'a>(PhantomData<&'a ()>);

impl Lane<'_> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(PhantomData)
    }

    /// Its number in the block.
    #[inline(always)]
    pub fn index(self) -> usize {
        hardware::lane()
    }

    /// Its number in its warp, below 32.
    #[inline(always)]
    pub fn in_warp(self) -> usize {
        self.index() % WARP
    }
}

/// One `T` for each lane, held in registers. As a field of a service, every lane's is kept.
#[derive(Clone, Copy)]
pub struct PerLane<T>(pub(crate) T);

impl<T: Pod> PerLane<T> {
    /// The same value in every lane.
    #[inline(always)]
    pub fn splat(value: T) -> Self {
        Self(value)
    }

    /// This lane's value.
    #[inline(always)]
    pub fn get(&self, _lane: Lane<'_>) -> T {
        self.0
    }
}

// SAFETY: both functions take a slot for each lane, and any bytes are a `Pod`. Lanes come in 32s,
// so the slots need no padding.
unsafe impl<T: Pod> State for PerLane<T> {
    const LAYOUT: u64 = state::layout::<T>("per lane", 1);
    const PER_LANE: usize = size_of::<T>();

    #[inline(always)]
    unsafe fn save(&self, store: &mut Store) {
        // SAFETY: the caller vouches for the room.
        unsafe { store.lane_slot::<T>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn restore(store: &mut Store) -> Self {
        // SAFETY: the caller vouches for the slot.
        Self(unsafe { store.lane_slot::<T>().read() })
    }
}
