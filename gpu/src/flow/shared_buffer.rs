//! Buffers that the service keeps and every block can read.
//!
//! Each block has state of its own, so such a field holds only a number. The buffer's address is in the control block.

use core::marker::PhantomData;
use core::slice;

use bytemuck::Pod;
use dwell_shared::control_block::MAX_SHARED_BUFFERS;
use dwell_shared::packet::Span;
use dwell_shared::task_queue::DeviceAtom;

use crate::collectives::array::{Kept, Slice};
use crate::collectives::block::Block;
use crate::collectives::state::{self, State, Store};
use crate::context::{self, SchedulerRole};
use crate::hardware::{self, OnDevice};

/// A buffer that the service owns and all its blocks can read, such as a model's weights.
///
/// A [`Kept`] belongs to the one block whose state holds it. A handler puts one in here, and children then read it too.
///
/// ```
/// use dwell_gpu::{Block, Kept, SharedBuffer, State};
///
/// #[derive(State)]
/// pub struct Table {
///     values: SharedBuffer<f32>,
/// }
///
/// #[dwell_gpu::service(workers = 4)]
/// impl Table {
///     fn init(block: &mut Block) -> Self {
///         Self { values: block.shared_buffer() }
///     }
///
///     /// Takes new values, and gives the old ones back.
///     pub fn load(&mut self, block: &mut Block, values: Kept<f32>) -> Kept<f32> {
///         self.values.replace(block, values)
///     }
///
///     #[keyed]
///     pub fn get(&mut self, key: u64) -> f32 {
///         self.values.read()[key as usize]
///     }
/// }
/// ```
#[doc(alias = "weights", alias = "constant memory")]
pub struct SharedBuffer<T> {
    number: u32,
    element: PhantomData<*mut T>,
}

// SAFETY: a shared handle only reads.
unsafe impl<T: Sync> Sync for SharedBuffer<T> {}

impl Block {
    /// Makes an empty [`SharedBuffer`]. Every block's `init` must make the same ones, in the same order.
    ///
    /// # Panics
    ///
    /// Outside `init`, after 256 of them, or in a service with neither workers nor flows.
    #[inline(always)]
    #[track_caller]
    pub fn shared_buffer<T: Pod>(&mut self) -> SharedBuffer<T> {
        const { assert!(size_of::<T>() > 0, "the element of a buffer needs a size") };
        let number = self.shared_buffers;
        assert!(number < MAX_SHARED_BUFFERS as u32, "only `init` can make shared buffers, and 256 at most");
        assert!(
            context::control_block().is_some(),
            "a service with one block has no use for a `SharedBuffer`; use `Kept`"
        );
        self.shared_buffers += 1;
        SharedBuffer { number, element: PhantomData }
    }
}

impl<T: Pod> SharedBuffer<T> {
    #[inline(always)]
    fn entry(&self) -> OnDevice {
        // SAFETY: `Block::shared_buffer` has checked that the service has a control block.
        unsafe { context::control_block().unwrap_unchecked() }.shared_buffer(self.number)
    }

    /// Its address and its elements. Blocks whose `init`s differ can have two types for one buffer, so the table counts bytes.
    #[inline(always)]
    #[track_caller]
    fn span(&self) -> Span {
        let [address, bytes] = self.entry().read_pair();
        assert!(
            address.is_multiple_of(align_of::<T>() as u64),
            "the blocks' `init`s have made different shared buffers"
        );
        Span { address, len: bytes / size_of::<T>() as u64 }
    }

    /// Whether it has no elements.
    #[inline(always)]
    #[track_caller]
    pub fn is_empty(&self) -> bool {
        self.span().len == 0
    }

    /// Its elements. That takes a read of device memory, so do it before a loop.
    ///
    /// # Panics
    ///
    /// If it is empty.
    #[inline(always)]
    #[track_caller]
    pub fn read(&self) -> Slice<'_, T> {
        let Span { address, len } = self.span();
        assert!(len > 0, "the `SharedBuffer` is empty; a handler fills it with `replace`");
        // SAFETY: the service owns the buffer, and `replace` leaves it alone while this block or any child can use it.
        Slice(unsafe { slice::from_raw_parts(hardware::in_buffer(address).cast(), len as usize) })
    }

    /// Whether [`replace`](Self::replace) would panic: a flow, a keyed request or a team method is under way, whose children
    /// may be reading, or this is not the supervisor's block.
    #[inline(always)]
    pub fn is_in_use(&self, block: &mut Block) -> bool {
        // SAFETY: the service has a control block and so a schedule, which the supervisor leaves as it is during a handler.
        let schedule = || unsafe { SchedulerRole::assume() }.schedule();
        block.worker().is_some()
            || !schedule().live.get().is_empty()
            || schedule().busy.get() | schedule().waiting_count.get() != 0
    }

    /// Puts in a new buffer, and gives the old one. Children that start later see the new one.
    ///
    /// # Panics
    ///
    /// If it [is in use](Self::is_in_use).
    #[inline(always)]
    #[track_caller]
    pub fn replace(&mut self, block: &mut Block, buffer: Kept<T>) -> Kept<T> {
        let _inside = hardware::collective();
        assert!(block.worker().is_none(), "a child cannot replace a `SharedBuffer`; only a handler can");
        assert!(
            !self.is_in_use(block),
            "a flow is under way, so the `SharedBuffer` cannot be replaced; ask `is_in_use` first"
        );
        let old = self.span();
        block.sync();
        if hardware::lane() == 0 {
            self.entry().store_pair([buffer.span.address, buffer.span.len * size_of::<T>() as u64]);
            // The barrier below orders this before any later task, and a worker acquires each task.
            hardware::device_fence();
        }
        block.sync();
        // SAFETY: no block can reach the old buffer any more.
        unsafe { Kept::new(old) }
    }
}

// SAFETY: the handle is saved as a `Pod`, and the control block outlives every lease.
unsafe impl<T: Pod> State for SharedBuffer<T> {
    const LAYOUT: u64 = state::layout::<T>("shared buffer", 1);
    const UNIFORM: usize = u32::UNIFORM;

    #[inline(always)]
    unsafe fn save(&self, store: &mut Store) {
        // SAFETY: the store has the room that `UNIFORM` declares, which is that of the number.
        unsafe { self.number.save(store) }
    }

    #[inline(always)]
    unsafe fn restore(store: &mut Store) -> Self {
        // SAFETY: `save` wrote the number at this place in the store.
        Self { number: unsafe { State::restore(store) }, element: PhantomData }
    }
}
