//! Values that differ between lanes.

use core::marker::PhantomData;

use bytemuck::Pod;

use super::loops;
use super::state::{self, State, Store};
use crate::hardware;
use crate::primitives::{Chunk, MOST_LANES, WARP};

/// A lane's identity. It exists only inside the closures that lanes run apart, so a handler's own
/// control flow cannot depend on it.
#[derive(Clone, Copy)]
#[doc(alias = "thread", alias = "threadIdx")]
pub struct Lane<'a> {
    index: u32,
    closure: PhantomData<&'a ()>,
}

impl Lane<'_> {
    /// Reads the lane's number from the hardware.
    #[inline(always)]
    pub(crate) fn current() -> Self {
        Self { index: hardware::lane() as u32, closure: PhantomData }
    }

    /// Its number in the block.
    #[inline(always)]
    pub fn index(self) -> usize {
        // SAFETY: no block is larger.
        unsafe { core::hint::assert_unchecked(self.index < MOST_LANES as u32) };
        self.index as usize
    }

    /// Its number in its warp, below 32.
    #[inline(always)]
    pub fn in_warp(self) -> usize {
        self.index() % WARP
    }

    /// Its share of the indices below `count`, when its warp shares them out: its number in the warp, and every 32nd after.
    /// [`Warp::stride`](crate::Warp::stride) has an example.
    ///
    /// # Panics
    ///
    /// If `count` is above 2³¹.
    #[inline(always)]
    #[track_caller]
    pub fn stride(self, count: usize) -> impl Iterator<Item = usize> + use<> {
        loops::strided(self.in_warp(), count, WARP)
    }
}

/// One `T` for each lane, held in registers. As a field of a service, every lane's is kept.
#[derive(Clone, Copy)]
#[doc(alias = "registers")]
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
        // SAFETY: the store has `PER_LANE` bytes for each lane, which is the size of a `T`.
        unsafe { copy_by_units::<T>((&raw const self.0).cast_mut(), store, |own, slot| (own, slot)) }
    }

    #[inline(always)]
    unsafe fn restore(store: &mut Store) -> Self {
        let mut value = T::zeroed();
        // SAFETY: `save` filled these slots of the store, each lane its own.
        unsafe { copy_by_units(&raw mut value, store, |own, slot| (slot, own)) };
        Self(value)
    }
}

/// Copies between a lane's value and its slots, from the first of what `direction` gives to the second.
///
/// It goes by the widest units that the value is aligned to, with the lanes' copies of a unit side by side.
/// So a warp's accesses are contiguous, and the value stays in registers. Both must be valid.
#[inline(always)]
unsafe fn copy_by_units<T>(own: *mut T, store: &mut Store, direction: impl Fn(*mut u8, *mut u8) -> (*mut u8, *mut u8)) {
    let unit = align_of::<T>();
    let (slots, lanes) = store.lane_slots::<T>();
    let mut done = 0;
    while done < size_of::<T>() {
        // SAFETY: the unit lies within the value and within its slots, since a size is a multiple of its alignment, which is 16 at most.
        unsafe {
            match direction(own.cast::<u8>().add(done), slots.add(done * lanes + hardware::lane() * unit)) {
                (from, to) if unit == 16 => to.cast::<Chunk>().write(from.cast::<Chunk>().read()),
                (from, to) if unit == 8 => to.cast::<u64>().write(from.cast::<u64>().read()),
                (from, to) if unit == 4 => to.cast::<u32>().write(from.cast::<u32>().read()),
                (from, to) => to.copy_from_nonoverlapping(from, unit),
            }
        }
        done += unit;
    }
}
