//! State that survives a hand-off.

use bytemuck::Pod;
use dwell_shared::hash::Hash;
use dwell_shared::interface::StateField;
use dwell_shared::manifest::MAX_ALIGN;

use crate::hardware;

/// What a service can keep between calls. Derive it for the service's struct.
///
/// A field is `Pod`, an [`OnChip`](crate::OnChip) array, a [`PerLane`](crate::PerLane) value, a
/// [`Kept`](crate::Kept) or [shared](crate::SharedBuffer) buffer, [`Stages`](crate::Stages), or a struct that derives `State`.
/// References and function pointers would not survive a hand-off or an upgrade.
///
/// # Safety
///
/// `restore` must read what `save` wrote, within the sizes that the constants give.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a service's state",
    label = "would not survive a hand-off",
    note = "use a `Pod` value, `OnChip`, `PerLane`, `Kept`, or a struct with `#[derive(dwell_gpu::State)]`"
)]
pub unsafe trait State: Sized {
    /// A hash of the layout. An upgrade must keep it.
    #[doc(hidden)]
    const LAYOUT: u64;
    /// The doc comment of a struct that derives this.
    #[doc(hidden)]
    const DOC: &'static str = "";
    /// The fields of a struct that derives this.
    #[doc(hidden)]
    const FIELDS: &'static [StateField] = &[];
    /// Whether the first four bytes that it saves are an offset on chip, or 0.
    #[doc(hidden)]
    const HAS_OFFSET: bool = false;
    /// On-chip bytes to reserve.
    #[doc(hidden)]
    const ON_CHIP: usize = 0;
    /// Bytes saved once for the block.
    #[doc(hidden)]
    const UNIFORM: usize = 0;
    /// Bytes saved for each lane.
    #[doc(hidden)]
    const PER_LANE: usize = 0;

    /// `store` must have room for this value.
    #[doc(hidden)]
    unsafe fn save(&self, store: &mut Store);

    /// `store` must be at a saved value of this layout.
    #[doc(hidden)]
    unsafe fn restore(store: &mut Store) -> Self;
}

/// A place in the device memory that keeps a service's fields between leases.
pub struct Store {
    next: *mut u8,
    lanes: usize,
}

impl Store {
    #[inline(always)]
    pub(crate) fn new(start: *mut u8, lanes: usize) -> Self {
        Self { next: start, lanes }
    }

    #[inline(always)]
    fn take<T>(&mut self, count: usize) -> *mut T {
        let start = self.next;
        self.next = start.wrapping_add(padded::<T>(count));
        start.cast()
    }

    /// The room of the next per-lane field, and the number of lanes.
    #[inline(always)]
    pub(crate) fn lane_slots<T>(&mut self) -> (*mut u8, usize) {
        (self.take::<T>(self.lanes).cast(), self.lanes)
    }
}

/// The bytes that `count` values take when whatever follows must be aligned.
#[inline(always)]
pub(crate) const fn padded<T>(count: usize) -> usize {
    const { assert!(align_of::<T>() <= MAX_ALIGN, "state may be aligned to 16 bytes at most") };
    (size_of::<T>() * count).next_multiple_of(MAX_ALIGN)
}

/// The layout hash of a field of `kind` that holds `count` values.
pub(crate) const fn layout<T>(kind: &str, count: usize) -> u64 {
    Hash::NEW.text(kind).number(size_of::<T>() as u64).number(align_of::<T>() as u64).number(count as u64).0
}

// SAFETY: both functions take one padded slot, and any bytes are a `Pod`.
#[diagnostic::do_not_recommend]
unsafe impl<T: Pod> State for T {
    const LAYOUT: u64 = layout::<T>("value", 1);
    const UNIFORM: usize = padded::<T>(1);

    #[inline(always)]
    unsafe fn save(&self, store: &mut Store) {
        let slot = store.take::<T>(1);
        if hardware::lane() == 0 {
            // SAFETY: the store has the room that `UNIFORM` declares, and only the first lane writes it.
            unsafe { slot.write(*self) };
        }
    }

    #[inline(always)]
    unsafe fn restore(store: &mut Store) -> Self {
        // SAFETY: `save` wrote the value at this place in the store.
        unsafe { store.take::<T>(1).read() }
    }
}
